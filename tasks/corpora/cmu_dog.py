"""CMU_DoG (Zhou, Prabhumoye and Black, 2018), with each speaker as the bot in turn."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, ClassVar

from kgdg_agents.agents.messages import clean, section_pieces
from kgdg_agents.dialogue import Piece

from ..episodes import Episode, Utterance
from ..teacher import Flags, GroundedTeacher
from .download import corpus_file, read_json

_SECTIONS = 4
# The `papers` split asks for no reply before the fourth turn.
_FIRST_OF_PAPERS = 3


class _Film:
    def __init__(self, page: dict[str, Any], pool: str) -> None:
        self.title = clean(page["0"]["movieName"])
        sections = [section_pieces(page[str(index)]) for index in range(_SECTIONS)]
        self.passages = [" ".join(piece.text for piece in pieces) for pieces in sections]
        document: tuple[Piece, ...] = sum(sections, ())
        self.pools = sections if pool == "section" else [document] * _SECTIONS


class CmuDogTeacher(GroundedTeacher):
    name = "kgdg:cmu_dog"
    flags: ClassVar[Flags] = {
        "cmu_dog_split": {
            "choices": ["clean", "official", "papers"],
            "default": "clean",
            "help": "clean: ParlAI's, with no leak. official: 13%% of test is in train. "
            "papers: those dropped from valid and test, and replies from the fourth turn.",
        },
        "cmu_dog_pool": {
            "choices": ["section", "document"],
            "default": "section",
            "help": "A turn's knowledge: the section on show, or all four sections of the film.",
        },
    }

    def read(self, fold: str) -> list[Episode]:
        def load(name: str) -> dict[str, Any]:
            return read_json(corpus_file(self.opt["datapath"], "cmu_dog", f"{name}.json"))

        split, pool = self.opt["cmu_dog_split"], self.opt["cmu_dog_pool"]
        films = {int(index): _Film(page, pool) for index, page in load("wiki_data").items()}
        conversations = load(f"conversations/{fold}{'_deduped' if split == 'clean' else ''}")
        repeated = set() if fold == "train" else set(load("conversations/train"))
        episodes: list[Episode] = []
        # ParlAI stores them in the order of a folder listing, which differs between machines.
        for name, talk in sorted(conversations.items()):
            if split != "papers" or name not in repeated:
                is_marked = split != "papers" and fold != "train" and name not in repeated
                film = films[talk["wikiDocumentIdx"]]
                first_reply = _FIRST_OF_PAPERS if split == "papers" else 1
                for turns in _sides(talk["history"], film, is_marked):
                    episodes.append(Episode(name, turns, film.title, first_reply))
        return episodes


def _sides(
    history: list[dict[str, Any]], film: _Film, is_marked: bool
) -> Iterator[list[Utterance]]:
    runs = [list(run) for _, run in groupby(history, key=lambda said: said["uid"])]
    # The next section can appear in the middle of a run.
    merged = [(clean(" ".join(said["text"] for said in run)), run[-1]["docIdx"]) for run in runs]
    for side in (1, 0):
        yield [
            Utterance(
                text,
                index % 2 == side,
                film.pools[shown],
                gold_passage=film.passages[shown],
                subset="papers" if is_marked and index >= _FIRST_OF_PAPERS else "",
            )
            for index, (text, shown) in enumerate(merged)
        ]
