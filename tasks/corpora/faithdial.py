"""FaithDial (Dziri et al., 2022): Wizard of Wikipedia's replies, edited to keep to their gold."""

from collections.abc import Iterator
from typing import Any

from parlai.utils.misc import warn_once

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

from ..episodes import Episode, Utterance, digest, history
from .download import read_json
from .published import Corpus, Split


def _read(split: Split) -> Iterator[Episode]:
    warn_once("FaithDial gives each turn its gold sentence alone, so it cannot score selection.")
    for dialogue in split.among(read_json(split.path), _name):
        turns: list[Utterance] = []
        for turn in dialogue["utterances"]:
            sentence = tidy(turn["knowledge"] or "")
            pool = (Piece(sentence),) if sentence else ()
            turns += history(turn["history"], pool)[len(turns) :]
            turns.append(Utterance(tidy(turn["response"]), True, pool, gold=pool))
        yield Episode(_name(dialogue), turns)


def _name(dialogue: dict[str, Any]) -> str:
    turns = dialogue["utterances"]
    return digest("\n".join(text for t in turns for text in (*t["history"], t["response"])))[:12]


CORPUS = Corpus(
    "FaithDial",
    "data/ in https://huggingface.co/datasets/McGill-NLP/FaithDial",
    {"train": ("train.json",), "valid": ("valid.json",), "test": ("test.json",)},
    _read,
    unit="dialogue",
)
