"""Dialogues as a file gives them, before it is settled who the bot is."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kgdg_agents.files.fields import Schema, as_text
from kgdg_agents.files.knowledge import Knowledge, read_knowledge
from kgdg_agents.files.text import Notes, Place

from .names import Names

ROLE = "dialogue file"
Record = tuple[Place, dict[str, Any]]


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


@dataclass(frozen=True, slots=True)
class Reader:
    """Reads the parts that all shapes have."""

    names: Names
    notes: Notes
    # Names that are known to be speakers, wherever a text has them.
    speakers: frozenset[str] = frozenset()

    def fields(self, schema: Schema, record: Mapping[str, Any], place: Place) -> dict[str, Any]:
        self.names.see(record)
        return schema.read(record, place, self.notes)

    def knowledge(self, fields: Mapping[str, Any], place: Place) -> Knowledge | None:
        if "knowledge" not in fields:
            return None
        return read_knowledge(fields["knowledge"], place.at("knowledge"), self.notes)

    def turn(self, fields: Mapping[str, Any], place: Place) -> TranscriptTurn:
        value = fields.get("text", "")
        if isinstance(value, list):  # Chat APIs give `content` as parts.
            parts = (part.get("text", part) if isinstance(part, dict) else part for part in value)
            value = "\n".join(as_text(part, place.at("text")) for part in parts)
        if not as_text(value, place.at("text")):
            raise place.at("text").error("the turn has no text. Fill it in, or remove the turn.")
        weight = str(fields.get("weight", 1)).strip().casefold()  # A table gives it as text.
        is_history = bool(re.fullmatch(r"0(\.0*)?|false", weight))
        if not (is_history or re.fullmatch(r"1(\.0*)?|true", weight)):
            self.notes.add(place.at("weight"), "a weight other than 0 is read as 1.")
        return TranscriptTurn(
            place,
            str(value),  # Line breaks stay for now, since a system message is read as a document.
            text_of(fields, "speaker", place).casefold(),
            self.knowledge(fields, place),
            fields.get("gold"),
            is_history=is_history,
        )


def text_of(fields: Mapping[str, Any], name: str, place: Place) -> str:
    return as_text(fields[name], place.at(name)) if name in fields else ""
