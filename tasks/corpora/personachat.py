"""PERSONA-CHAT (Zhang et al., 2018) and its ConvAI2 edition (Dinan et al., 2019)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdg_agents.agents.messages import PERSONA, SILENCE, clean
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place, read_text

from ..episodes import Episode, Utterance
from . import download

# What the partner said, the reply, and the candidates for it.
_Exchange = tuple[str, str, Sequence[str]]
_SPACE_BEFORE_A_MARK = re.compile(r" +(?=[,.!?;:])")
_CAPITAL = re.compile(r"(?:^|(?<=[.!?] ))[a-z]|\bi\b")
_LAYOUT = (
    "personachat_self_original.json has a list under `train` and under `valid`. Each dialogue has "
    "`personality`, and `utterances` with `history` and `candidates`. "
    "For dialogues of your own, use -t kgdg:file."
)


def read(datapath: str, fold: str, edition: str, personas: str) -> list[Episode]:
    name = f"{'personachat/' if edition == 'personachat' else ''}{fold}_self_{personas}.txt"
    path = download.corpus_file(datapath, edition, name)
    dialogues: list[tuple[list[str], list[_Exchange]]] = []
    for number, line in enumerate(read_text(path, "corpus file").split("\n"), 1):
        position, _, rest = line.partition(" ")
        if position == "1":
            dialogues.append(([], []))
        if dialogues and rest.startswith(PERSONA):
            dialogues[-1][0].append(rest.removeprefix(PERSONA))
        elif dialogues and "\t" in rest:
            said, reply, _, candidates, *_ = *rest.split("\t"), "", ""
            dialogues[-1][1].append((said, reply, candidates.split("|") if candidates else ()))
        elif line.strip():
            raise Place(path, number).error("neither a persona nor a turn. Download it again.")
    return [_episode(f"{fold}-{n}", *dialogue) for n, dialogue in enumerate(dialogues, 1)]


def read_json(path: Path, folds: Any, fold: str) -> list[Episode]:
    """`folds` is what the file holds."""
    if not (isinstance(folds, dict) and isinstance(folds.get(fold), list) and folds[fold]):
        raise InputError(f"{path} has no `{fold}` dialogues. {_LAYOUT}")
    episodes = []
    for number, dialogue in enumerate(folds[fold], 1):
        try:
            exchanges = [
                (_texts(u["history"])[-1], _texts(u["candidates"])[-1], u["candidates"])
                for u in dialogue["utterances"]
            ]
            persona = _texts(dialogue["personality"])
        except (LookupError, TypeError) as error:
            raise InputError(f"{path}, `{fold}` dialogue {number} is amiss. {_LAYOUT}") from error
        episodes.append(_episode(f"{fold}-{number}", persona, exchanges))
    return episodes


def in_ordinary_case(episode: Episode) -> Episode:
    """Sentences get their capitals and their marks close up. Names stay in lower case."""
    pool = tuple(Piece(_ordinary(piece.text)) for turn in episode.turns[:1] for piece in turn.pool)
    turns = [
        replace(t, text=_ordinary(t.text), pool=pool, candidates=[*map(_ordinary, t.candidates)])
        for t in episode.turns
    ]
    return replace(episode, turns=turns)


def _ordinary(text: str) -> str:
    closed = _CAPITAL.sub(lambda found: found[0].upper(), _SPACE_BEFORE_A_MARK.sub("", text))
    return closed + "." * closed[-1:].isalnum()


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError(value)
    return value


def _episode(name: str, persona: Sequence[str], exchanges: Sequence[_Exchange]) -> Episode:
    pool = tuple(Piece(clean(line)) for line in persona)
    turns = []
    for said, reply, candidates in exchanges:
        if said.replace(" ", "") != SILENCE:  # The JSON edition spells it with spaces.
            turns.append(Utterance(clean(said), False, pool))
        turns.append(Utterance(clean(reply), True, pool, candidates=tuple(map(clean, candidates))))
    return Episode(name, turns)
