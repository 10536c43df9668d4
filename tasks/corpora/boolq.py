"""BoolQ (Clark et al., 2019): yes or no, with no mark of the sentence that tells."""

from collections.abc import Iterator

from ..episodes import Episode, digest
from .download import read_json_lines
from .passages import Passage
from .published import Corpus, Split
from .questions import exchange

_REPLIES = {True: "Yes.", False: "No."}


def _read(split: Split) -> Iterator[Episode]:
    for asked in split.among(read_json_lines(split.path), lambda asked: asked["title"]):
        question, title = asked["question"], asked["title"]
        pool = Passage(asked["passage"], title).pieces
        name = digest(f"{question}\n{asked['passage']}")[:12]
        yield Episode(name, exchange(question, pool, [_REPLIES[asked["answer"]]]), title)


CORPUS = Corpus(
    "BoolQ",
    "https://github.com/google-research-datasets/boolean-questions",
    {"train": ("train.jsonl",), "valid": ("dev.jsonl",)},
    _read,
    unit="article",
)
