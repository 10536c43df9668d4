"""Puts the rows of one dialogue in order, by their numbers or times."""

import math
import re
from contextlib import suppress
from datetime import datetime, timezone
from itertools import pairwise
from typing import Any

from kgdg_agents.files.text import Notes, Place

from .transcripts import Record

# With dots, the day comes first. With slashes, it may or may not.
_DOTTED_DATE = re.compile(r"^(\d\d)\.(\d\d)\.(\d{4})")


def in_order(rows: list[Record], notes: Notes) -> list[Record]:
    """A sorted sheet still has its turn numbers. A question and its answer may share one."""
    if not any("turn" in cells for _, cells in rows):
        _doubt_order(rows, notes)
        return rows
    numbered = [(_turn_number(*row), row) for row in rows]
    if _number(rows[0][1]["turn"]) is None and numbered[0][0] > numbered[-1][0]:
        numbered.reverse()  # Newest first, so rows of one minute are backwards too.
    numbered.sort(key=lambda pair: pair[0])
    for (number, (first, _)), (following, (place, _)) in pairwise(numbered):
        if number == following and any(first.line < p.line < place.line for p, _ in rows):
            raise place.at("turn").error(
                f"line {first.line} has the same dialogue_id and turn. Give each dialogue its own."
            )
    return [row for _, row in numbered]


def _doubt_order(rows: list[Record], notes: Notes) -> None:
    given = [_position(cells["time"]) for _, cells in rows if "time" in cells]
    times = [time for time in given if time is not None]
    if len(times) < len(given):
        notes.add(rows[0][0], "the times are not read, so the rows must be in order, oldest first.")
    elif times != sorted(times):
        notes.add(
            rows[0][0],
            "the rows are read in the order of the file, but their times are out of order. "
            "To order them by time, name that column with --kgdg-fields turn=NAME.",
        )


def _turn_number(place: Place, cells: dict[str, Any]) -> float:
    if (position := _position(cells.get("turn", ""))) is None:
        raise place.at("turn").error(
            f"{cells.get('turn', '')!r} is not a number, nor a time such as 2024-02-01 10:05. "
            "Give every turn one, or sort the rows oldest first and remove the column."
        )
    return position


def _position(value: Any) -> float | None:
    if (number := _number(value)) is not None:
        return number
    with suppress(ValueError):
        text = _DOTTED_DATE.sub(r"\3-\2-\1", str(value).strip()).replace("Z", "+00:00")
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
    return None


def _number(value: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    return None
