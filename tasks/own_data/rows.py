"""Records of one turn each, as the rows of a table are."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from kgdg_agents.files.text import Notes, Place

from .transcripts import Reader, Record, Transcript, text_of


def from_rows(rows: list[Record], advice: str, reader: Reader) -> Iterator[Transcript]:
    """`advice` is for rows that turn out to make no dialogues."""
    remedy = (
        f"Give a `dialogue_id` column, with the same value on all rows of one dialogue. {advice}"
    )
    for name, dialogue in _by_dialogue(rows, remedy, reader.notes).items():
        transcript = Transcript(dialogue[0][0], name)
        for place, cells in in_order(dialogue):
            topic = text_of(cells, "topic", place)
            if topic and transcript.topic and topic != transcript.topic:
                note = "a dialogue has several topics. Its first is used."
                reader.notes.add(place.at("topic"), note)
            transcript.topic = transcript.topic or topic
            transcript.turns.append(reader.turn(cells, place))
        yield transcript


def _by_dialogue(rows: list[Record], remedy: str, notes: Notes) -> dict[str, list[Record]]:
    given = [str(cells["dialogue_id"]) for _, cells in rows if "dialogue_id" in cells]
    # Merged cells leave an id on a dialogue's first row alone. Otherwise a gap is a mistake.
    fills_down = len(set(given)) == len(given)
    dialogues: dict[str, list[Record]] = {}
    previous = ""
    for place, cells in rows:
        name = text_of(cells, "dialogue_id", place) or (previous if fills_down else "")
        if not name:
            raise place.at("dialogue_id").error(f"the row belongs to no dialogue. {remedy}")
        if name != previous and name in dialogues and "turn" not in cells:
            notes.add(place, "rows with one dialogue_id lie apart. They are read as one dialogue.")
        dialogues.setdefault(name, []).append((place, cells))
        previous = name
    if len(dialogues) == len(rows):
        place = rows[0][0].at("dialogue_id")
        raise place.error(f"no two rows share one, so it must name a message. {remedy}")
    return dialogues


def in_order(rows: list[Record]) -> list[Record]:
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
    with suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float(cells.get("turn", ""))):
            return number
    raise place.at("turn").error(
        f"{cells.get('turn', '')!r} is not a number. "
        "Number every turn, or remove the column to keep the order of the rows."
    )
