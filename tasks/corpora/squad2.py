"""SQuAD 2.0 (Rajpurkar, Jia and Liang, 2018): each question is a dialogue of its own."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

from ..episodes import Episode
from .download import built_folder, read_json
from .passages import Passage
from .published import Corpus, Split
from .questions import exchange


def _read(split: Split) -> Iterator[Episode]:
    for article in split.among(read_json(split.path)["data"], lambda article: article["title"]):
        title = unquote(article["title"]).replace("_", " ")
        for paragraph in article["paragraphs"]:
            passage = Passage(paragraph["context"], title)
            for asked in paragraph["qas"]:
                answers = {(a["answer_start"], a["text"]): None for a in asked["answers"]}
                evidence = [p for at, text in answers for p in passage.at(at, at + len(text))]
                texts = [text for _, text in answers]
                turns = exchange(asked["question"], passage.pieces, texts, evidence)
                yield Episode(asked["id"], turns, title)


CORPUS = Corpus(
    "SQuAD 2.0",
    "https://rajpurkar.github.io/SQuAD-explorer/",
    {"train": ("train-v2.0.json", "train.json"), "valid": ("dev-v2.0.json", "dev.json")},
    _read,
    unit="article",
    fetch=partial(built_folder, task="squad2"),
)
