"""Dialogues as a file gives them, before it is settled who the bot is."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, as_text
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.knowledge import Knowledge, read_knowledge
from kgdg_agents.files.tables import cell_value, table_rows
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place

_NAMES_OF_ID = "conversation_id dialog_id chat_id conv_id session_id episode_id thread_id ticket_id"
_ABOUT = {"knowledge": "document documents persona", "topic": "chosen_topic"}
_SAID = {
    "speaker": "role from author sender who name type",
    "text": "content utterance message value",
    "gold": "gold_knowledge gold_id gold_ids gold_sentence checked_sentence",
}
_DIALOGUE = Schema(
    turns="messages conversations conversation dialogue dialog utterances",
    id=f"dialogue_id {_NAMES_OF_ID}",
    **_ABOUT,
)
_TURN = Schema(**_SAID, knowledge=_ABOUT["knowledge"])
_ROW = Schema(
    dialogue_id=f"{_NAMES_OF_ID} dialogue conversation dialog chat episode id",
    turn="turn_id turn_number turn_index",
    **_SAID,
    **_ABOUT,
)
_ROLE = "dialogue file"


@dataclass(frozen=True, slots=True)
class TranscriptTurn:
    place: Place
    text: str
    speaker: str
    knowledge: Knowledge | None
    gold: Any


@dataclass(slots=True)
class Transcript:
    place: Place
    id: str = ""
    topic: str = ""
    knowledge: Knowledge | None = None
    turns: list[TranscriptTurn] = field(default_factory=list)


def read_transcripts(path: Path, notes: Notes) -> list[Transcript]:
    if path.suffix.lower() in JSON_SUFFIXES:
        return [_from_json(value, place, notes) for place, value in json_values(path, _ROLE)]
    if path.suffix.lower() in TABLE_SUFFIXES:
        return list(_from_table(path, notes))
    raise InputError(f"{path} is not a .jsonl, .json, .csv or .tsv file. Save it as one of these.")


def _from_json(value: Any, place: Place, notes: Notes) -> Transcript:
    fields = _DIALOGUE.read(value, place, notes) if isinstance(value, dict) else {"turns": value}
    if not (isinstance(fields.get("turns"), list) and fields["turns"]):
        raise place.at("turns").error(
            'the dialogue has no list of turns. Write {"turns": [{"text": "Hi"}, ...]}.'
        )
    transcript = Transcript(place, _text(fields, "id", place), _text(fields, "topic", place))
    transcript.knowledge = _knowledge(fields, place, notes)
    for number, turn in enumerate(fields["turns"], 1):
        at_turn = place.at(f"turn {number}")
        if isinstance(turn, list):
            raise at_turn.error("the turn is a list. Give each turn as a text or an object.")
        said = _TURN.read(turn, at_turn, notes) if isinstance(turn, dict) else {"text": turn}
        transcript.turns.append(_turn(said, at_turn, notes))
    return transcript


def _turn(fields: dict[str, Any], place: Place, notes: Notes) -> TranscriptTurn:
    value, speaker = fields.get("text", ""), _text(fields, "speaker", place).casefold()
    if isinstance(value, list):  # Chat APIs give `content` as parts.
        parts = (part.get("text", part) if isinstance(part, dict) else part for part in value)
        value = "\n".join(as_text(part, place.at("text")) for part in parts)
    if not as_text(value, place.at("text")):
        raise place.at("text").error("the turn has no text. Fill it in, or remove the turn.")
    # Line breaks stay for now, since a system message is read as a document.
    text = value if isinstance(value, str) else str(value)
    return TranscriptTurn(
        place, text, speaker, _knowledge(fields, place, notes), fields.get("gold")
    )


def _text(fields: dict[str, Any], name: str, place: Place) -> str:
    return as_text(fields[name], place.at(name)) if name in fields else ""


def _knowledge(fields: dict[str, Any], place: Place, notes: Notes) -> Knowledge | None:
    if "knowledge" not in fields:
        return None
    return read_knowledge(fields["knowledge"], place.at("knowledge"), notes)


_Row = tuple[Place, dict[str, Any]]


def _from_table(path: Path, notes: Notes) -> Iterator[Transcript]:
    rows: list[_Row] = list(table_rows(path, _ROLE, _ROW, notes))
    if not rows:
        raise InputError(f"{path} has a header and no rows. Add one row for each turn.")
    for name, dialogue in _by_dialogue(rows, notes).items():
        transcript = Transcript(dialogue[0][0], name)
        for place, cells in _in_order(dialogue):
            for column in cells.keys() & {"knowledge", "gold"}:
                cells[column] = cell_value(cells[column], place.at(column))
            topic = _text(cells, "topic", place)
            if topic and transcript.topic and topic != transcript.topic:
                notes.add(place.at("topic"), "a dialogue has several topics. Its first is used.")
            transcript.topic = transcript.topic or topic
            transcript.turns.append(_turn(cells, place, notes))
        yield transcript


def _by_dialogue(rows: list[_Row], notes: Notes) -> dict[str, list[_Row]]:
    given = [cells["dialogue_id"] for _, cells in rows if "dialogue_id" in cells]
    # Merged cells leave an id on a dialogue's first row alone. Otherwise a gap is a mistake.
    fills_down = len(set(given)) == len(given)
    dialogues: dict[str, list[_Row]] = {}
    previous = ""
    for place, cells in rows:
        name = _text(cells, "dialogue_id", place) or (previous if fills_down else "")
        if not name:
            raise place.at("dialogue_id").error(
                "the row belongs to no dialogue. Give a `dialogue_id` column, "
                "with the same value on all rows of one dialogue."
            )
        if name != previous and name in dialogues and "turn" not in cells:
            notes.add(place, "rows with one dialogue_id lie apart. They are read as one dialogue.")
        dialogues.setdefault(name, []).append((place, cells))
        previous = name
    if len(dialogues) == len(rows):
        raise (
            rows[0][0]
            .at("dialogue_id")
            .error(
                "no two rows share one, so it must name a message. Give a `dialogue_id` column, "
                "with the same value on all rows of one dialogue."
            )
        )
    return dialogues


def _in_order(rows: list[_Row]) -> list[_Row]:
    """A sorted sheet still has its turn numbers. A question and its answer may share one."""
    if not any("turn" in cells for _, cells in rows):
        return rows
    numbered = sorted(((_turn_number(*row), row) for row in rows), key=lambda pair: pair[0])
    for (number, (first, _)), (following, (place, _)) in pairwise(numbered):
        if number == following and any(first.line < p.line < place.line for p, _ in rows):
            raise place.at("turn").error(
                f"line {first.line} has the same dialogue_id and turn. Give each dialogue its own."
            )
    return [row for _, row in numbered]


def _turn_number(place: Place, cells: dict[str, Any]) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(cells.get("turn", ""))):
            return number
    raise place.at("turn").error(
        f"{cells.get('turn', '')!r} is not a number. "
        "Number every turn, or remove the column to keep the order of the rows."
    )
