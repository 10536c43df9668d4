"""CoQA (Reddy, Chen and Manning, 2019): questions in a row about one passage."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kgdg_agents.files.text import wording

from ..episodes import Episode
from .download import built_folder, read_json
from .passages import Passage
from .published import Corpus, Split
from .questions import exchange


def _read(split: Split) -> Iterator[Episode]:
    for story in split.among(read_json(split.path)["data"], lambda story: story["filename"]):
        passage, turns = Passage(story["story"]), []
        # Only the development set has further answers.
        people = [story["answers"], *story.get("additional_answers", {}).values()]
        for question, *given in zip(story["questions"], *people, strict=True):
            answers = [*filter(_is_known, given)] if _is_known(given[0]) else []
            spans = [(a["span_start"], a["span_end"]) for a in answers if a["span_start"] >= 0]
            evidence = [piece for span in spans for piece in passage.at(*span)]
            texts = [answer["input_text"] for answer in answers]
            turns += exchange(question["input_text"], passage.pieces, texts, evidence)
        yield Episode(story["id"], turns)


def _is_known(answer: dict[str, Any]) -> bool:
    return wording(answer["input_text"]) != "unknown"


CORPUS = Corpus(
    "CoQA",
    "https://stanfordnlp.github.io/coqa/",
    {"train": ("coqa-train-v1.0.json",), "valid": ("coqa-dev-v1.0.json",)},
    _read,
    fetch=partial(built_folder, task="coqa"),
)
