"""CMU_DoG (Zhou, Prabhumoye and Black, 2018), with each speaker as the bot in turn."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from kgdg_agents.agents.messages import clean, section_pieces
from kgdg_agents.dialogue import Piece

from ..episodes import Episode, Utterance
from .download import corpus_file, read_json

_SECTIONS = 4


class _Film:
    def __init__(self, page: dict[str, Any]) -> None:
        self.title = clean(page["0"]["movieName"])
        self.sections: list[tuple[Piece, ...]] = [
            section_pieces(page[str(index)]) for index in range(_SECTIONS)
        ]
        self.passages = [" ".join(piece.text for piece in pieces) for pieces in self.sections]


def read(datapath: str, fold: str, split: str) -> list[Episode]:
    def load(name: str) -> dict[str, Any]:
        return read_json(corpus_file(datapath, "cmu_dog", f"{name}.json"))

    films = {int(index): _Film(page) for index, page in load("wiki_data").items()}
    conversations = load(f"conversations/{fold}{'_deduped' if split == 'clean' else ''}")
    seen = load("conversations/train") if split == "papers" and fold != "train" else {}
    first_reply = 3 if split == "papers" else 1
    # ParlAI stores them in the order of a folder listing, which differs between machines.
    return [
        episode
        for name, talk in sorted(conversations.items())
        if name not in seen
        for episode in _sides(name, talk["history"], films[talk["wikiDocumentIdx"]], first_reply)
    ]


def _sides(
    name: str, history: list[dict[str, Any]], film: _Film, first_reply: int
) -> Iterator[Episode]:
    runs = [list(run) for _, run in groupby(history, key=lambda said: said["uid"])]
    # The next section can appear in the middle of a run.
    merged = [(clean(" ".join(said["text"] for said in run)), run[-1]["docIdx"]) for run in runs]
    for side in (1, 0):
        turns = [
            Utterance(text, i % 2 == side, film.sections[shown], gold_passage=film.passages[shown])
            for i, (text, shown) in enumerate(merged)
        ]
        yield Episode(name, turns, film.title, first_reply)
