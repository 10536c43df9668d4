"""A study's items, and the key that says which system wrote which reply."""

import hashlib
import json
import random
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from string import ascii_uppercase

from pydantic import TypeAdapter, ValidationError

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.text import tidy
from kgdg_agents.research.contests import Contest, System
from kgdg_agents.research.runs import Case, SystemReply

_FORMAT = 1
CRITERIA = {
    "scores": {
        "fluency": "The reply reads as natural, correct language.",
        "coherence": "It follows from the conversation.",
        "informativeness": "It gives useful information that the knowledge supports.",
    },
    "votes": {
        "fluency": "Which reply reads most naturally?",
        "knowledge_relevance": "Which best draws on the knowledge?",
        "knowledge_fitness": "Whose choice of knowledge best suits the conversation?",
    },
}
# What a rater can be asked to read for one item.
_MOST_KNOWLEDGE_CHARACTERS = 3000
_MOST_TURNS = 8
# No vowels and no digits: an id is never a word, a number or a date.
_ID_LETTERS = "bcdfghjkmnpqrstv"


@dataclass(frozen=True)
class Choice:
    text: str
    # Systems that gave the same reply share it, and its ratings.
    systems: list[str]


@dataclass(frozen=True)
class Item:
    """One row of the sheet: a reply to score, or replies to vote on."""

    example_id: str
    conversation: str
    knowledge: str
    choices: list[Choice]


@dataclass(frozen=True)
class Study:
    kind: str
    systems: list[str]
    # By id, in the sheet's order.
    items: dict[str, Item]

    def key(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=1) + "\n"


def read_key(path: Path) -> Study:
    place, fields = next(json_values(path, "study's key"))
    remedy = "Give the key.json that `kgdg study export` wrote."
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise place.error(f"this is no study's key. {remedy}")
    if fields["format"] > _FORMAT:
        raise place.error(f"format {fields['format']} is newer than this kgdg-agents. Upgrade it.")
    try:
        study = TypeAdapter(Study).validate_python(fields)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise place.at(field).error(f"the key is damaged. {remedy}") from error
    if study.kind not in CRITERIA:
        raise place.at("kind").error(f"the key is damaged. {remedy}")
    return study


def choose_systems(contest: Contest, names: Sequence[str]) -> list[System]:
    offered = {
        system.label: system
        for system in contest.systems
        if system.is_on_all_data
        and any(given.text is not None for given in system.runs[0].replies.values())
    }
    usual = [n for n, s in offered.items() if not s.paper or s.experiment in ("main", "baseline")]
    if not offered:
        raise InputError("These runs wrote no replies. Evaluate without --skip-generation.")
    if set(names) - offered.keys() or not (names or usual):
        raise InputError(f"--systems must be among: {'; '.join(offered)}. Quote each name.")
    return [offered[name] for name in dict.fromkeys(names or usual)]


def design_study(
    contest: Contest, systems: Sequence[System], kind: str, examples: int, seed: int
) -> Study:
    if kind == "votes" and not 2 <= len(systems) <= len(ascii_uppercase):
        raise InputError("A vote is among 2 to 26 systems. Give more runs, or name some --systems.")
    rng, items = random.Random(seed), list[Item]()
    for name in contest.shuffled_ids(seed)[:examples]:
        case, given = contest.cases[name], [system.runs[0].replies[name] for system in systems]
        writers: dict[str, list[str]] = {}
        for system, reply in zip(systems, given, strict=True):
            writers.setdefault(_evenly_styled(reply.text or ""), []).append(system.label)
        choices = [Choice(text, labels) for text, labels in writers.items()]
        rng.shuffle(choices)
        rows = [choices] if kind == "votes" else [[choice] for choice in choices]
        items += [Item(name, _conversation(case), _knowledge(case, given), row) for row in rows]
    # Ids follow from the whole study, so that a sheet cannot be read with another's key.
    whole = hashlib.sha256(ascii([kind, items]).encode()).hexdigest()
    ids = (hashlib.sha256(f"{whole}{row}".encode()).hexdigest()[:10] for row in range(len(items)))
    names = ["".join(_ID_LETTERS[int(digit, 16)] for digit in digits) for digits in ids]
    return Study(kind, [system.label for system in systems], dict(zip(names, items, strict=True)))


def _evenly_styled(text: str) -> str:
    """Lower case and spaced punctuation would tell raters which system they are reading."""
    text = re.sub(r" (?=[.,!?;:](?: |$)|n't\b|'(?:s|m|d|re|ve|ll)\b)", "", tidy(text))
    return re.sub(r"(?:^|(?<=[.!?] ))\w|\bi\b(?!\.\w)", lambda letter: letter[0].upper(), text)


def _conversation(case: Case) -> str:
    turns = case.context.turns[-_MOST_TURNS:]
    lines = [f"{'Bot' if turn.by_bot else 'Partner'}: {turn.text}" for turn in turns]
    topic = [f"Topic: {case.context.topic}"] if case.context.topic else []
    return "\n".join([*topic, *(lines or ["The bot speaks first."])])


def _knowledge(case: Case, replies: Sequence[SystemReply]) -> str:
    """The same for every reply, and never marked with who cited what."""
    pool: Sequence[Piece] = case.context.pool
    if sum(len(piece.text) for piece in pool) > _MOST_KNOWLEDGE_CHARACTERS:
        cited = [case.answer.gold, *(reply.evidence for reply in replies)]
        texts = {piece.text for pieces in cited for piece in pieces or ()}
        pool = [piece for piece in pool if piece.text in texts]
    return "\n".join(dict.fromkeys(f"• {piece.text}" for piece in pool))
