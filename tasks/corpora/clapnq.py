"""CLAPNQ (Rosenthal et al., 2024): whole-sentence answers, with the sentences that they join."""

from collections.abc import Iterator
from itertools import chain

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode
from .download import read_json_lines
from .published import Corpus, Split
from .questions import exchange


def _read(split: Split) -> Iterator[Episode]:
    unanswerable = split.path.with_name(split.path.name.replace("_answerable", "_unanswerable"))
    questions = chain(read_json_lines(split.path), read_json_lines(split.companion(unanswerable)))
    # In the files' order, a short evaluation would meet no unanswerable question.
    in_order = sorted(questions, key=lambda asked: str(asked["id"]))
    for asked in split.among(in_order, lambda asked: asked["passages"][0]["title"]):
        (passage,) = asked["passages"]
        title = tidy(passage["title"])
        pool = tuple(Piece(tidy(text), title) for text in passage["sentences"] if text.strip())
        # The second round revised the answers of the first.
        answers = sorted(asked["output"], key=lambda answer: -answer["meta"]["round"])
        answers = [answer for answer in answers if answer["answer"].strip()]
        marked = {tidy(text) for answer in answers for text in answer["selected_sentences"]}
        evidence = [piece for piece in pool if piece.text in marked]
        turns = exchange(asked["input"], pool, [answer["answer"] for answer in answers], evidence)
        yield Episode(str(asked["id"]), turns, title)


CORPUS = Corpus(
    "CLAPNQ",
    "annotated_data/ in https://github.com/primeqa/clapnq",
    {"train": ("**/clapnq_train_answerable.jsonl",), "valid": ("**/clapnq_dev_answerable.jsonl",)},
    _read,
    unit="article",
    companions="the unanswerable file beside each",
)
