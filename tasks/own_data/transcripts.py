"""Dialogues as a file gives them, before it is settled who the bot is."""

import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kgdg_agents.files.fields import Schema, as_text, is_blank, plain_name
from kgdg_agents.files.knowledge import Knowledge, read_knowledge
from kgdg_agents.files.text import Notes, Place

from .names import Names, to_ignore

ROLE = "dialogue file"
Record = tuple[Place, dict[str, Any]]
_YES = {"true", "t", "yes", "y", "good", "positive", "up", "thumbsup", "like", "accepted", "chosen"}
_NO = {"false", "f", "no", "n", "bad", "negative", "down", "thumbsdown", "dislike", "rejected"}


@dataclass(frozen=True, slots=True)
class TranscriptTurn:
    place: Place
    text: str
    speaker: str = ""
    knowledge: Knowledge | None = None
    gold: Any = None
    # None, unless the shape of the record settles it.
    by_bot: bool | None = None
    is_history: bool = False
    candidates: tuple[str, ...] = ()
    other_references: tuple[str, ...] = ()
    answerable: bool | None = None
    # The other fields of its record. None if a later turn stands for that record, or there is none.
    unread: Mapping[str, Any] | None = None
    position: float | None = None
    is_rejected: bool = False
    # What its fingerprint reads, where that is not `text`.
    hashed_text: str | None = None


@dataclass(slots=True)
class Transcript:
    place: Place
    id: str = ""
    topic: str = ""
    knowledge: Knowledge | None = None
    turns: list[TranscriptTurn] = field(default_factory=list)
    # Shared by records that the file says are of one conversation.
    conversation: Hashable = None
    # Given if the file itself says train, valid or test.
    fold: str = ""
    unread: Mapping[str, Any] = field(default_factory=dict)
    # The turns before any is moved or left out. The split rests on these.
    as_filed: tuple[TranscriptTurn, ...] = ()

    def scopes(self) -> "list[Transcript | TranscriptTurn]":
        """All that a field may be about."""
        return [self, *self.turns]

    def units(self) -> list[list[TranscriptTurn]]:
        """The turns of each record, which move or go together."""
        units: list[list[TranscriptTurn]] = [[]]
        for turn in self.turns:
            units[-1].append(turn)
            units += [[]] * (turn.unread is not None)
        return list(filter(None, units))


@dataclass(frozen=True, slots=True)
class Reader:
    """Reads the parts that all shapes have."""

    names: Names
    notes: Notes
    # Names that are known to be speakers, wherever a text has them.
    speakers: frozenset[str] = frozenset()
    # Where each field that no schema knows first stands, and those that had a use after all.
    unknown: dict[str, tuple[Place, Schema]] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    # The lines of scripts that name no speaker, each with the `Word:` that opens it, if any.
    further_lines: list[tuple[Place, str]] = field(default_factory=list)

    def fields(self, schema: Schema, record: Mapping[str, Any], place: Place) -> dict[str, Any]:
        """The fields that have a value, and under "unread" those that the schema does not know."""
        self.names.see(record)
        names = [name for name in record if name.strip() and not self.names.is_ignored(name)]
        known = {names[i]: field for field, i in schema.layout(names, place, Notes()).items()}
        fields: dict[str, Any] = {"unread": {}}
        for name in names:
            if name not in known:
                self.unknown.setdefault(name, (place, schema))
            if not is_blank(record[name]):
                (fields if name in known else fields["unread"])[known.get(name, name)] = record[
                    name
                ]
        return fields

    def use(self, name: str, place: Place | None = None, note: str = "") -> None:
        self.used.add(name)
        if place:
            self.notes.add(place, note)

    def knowledge(self, fields: Mapping[str, Any], place: Place) -> Knowledge | None:
        if "knowledge" not in fields:
            return None
        return read_knowledge(fields["knowledge"], place.at("knowledge"), self.notes)

    def turn(self, fields: Mapping[str, Any], place: Place) -> TranscriptTurn:
        value = said = fields.get("text", "")
        if isinstance(value, list):  # Chat APIs give `content` as parts.
            said = _joined([part for part in value if not is_reasoning(part)], place)
            value = _joined(value, place)
        if not as_text(value, place.at("text")):
            raise place.at("text").error("the turn has no text. Fill it in, or remove the turn.")
        weight = str(fields.get("weight", 1)).casefold()
        weight = "1" if weight == "nan" else weight  # A gap in a table of numbers.
        if verdict(weight) is None:
            raise place.at("weight").error(
                f"{weight!r:.60} is no weight. Give 1 to learn a reply, and 0 not to. "
                + to_ignore(self.names.given.get("weight", "weight"))
            )
        if verdict(weight, is_strict=True) is None:
            self.notes.add(place.at("weight"), "any weight above 0 is read as 1.")
        return TranscriptTurn(
            place,
            str(said),  # Line breaks stay for now, since a system message is read as a document.
            text_of(fields, "speaker", place).casefold(),
            self.knowledge(fields, place),
            fields.get("gold"),
            is_history=not verdict(weight),
            unread=fields.get("unread"),
            position=fields.get("position"),
            hashed_text=None if said == value else value,
        )


def is_reasoning(part: Any) -> bool:
    kinds = ("thinking", "redacted_thinking", "reasoning")
    return isinstance(part, dict) and (part.get("type") in kinds or part.get("thought") is True)


def _joined(parts: list[Any], place: Place) -> str:
    texts = (part.get("text", part) if isinstance(part, dict) else part for part in parts)
    return "\n".join(as_text(text, place.at("text")) for text in texts)


def verdict(value: Any, is_strict: bool = False) -> bool | None:
    """Yes or no, in words or as a number. The strict numbers are -1, 0 and 1."""
    with suppress(ValueError):
        if math.isfinite(number := float(str(value).replace(",", "."))):
            return number > 0 if not is_strict or number in (-1, 0, 1) else None
    word = plain_name(str(value).replace("👍", "up").replace("👎", "down"))
    return word in _YES if word in _YES or word in _NO else None


def text_of(fields: Mapping[str, Any], name: str, place: Place) -> str:
    return as_text(fields[name], place.at(name)) if name in fields else ""
