"""Puts the turns of a dialogue in order, by their numbers or times."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from itertools import pairwise
from typing import Any

from dateutil import parser

from kgdg_agents.files.fields import plain_name

from .names import to_ignore
from .transcripts import Reader, Record, Transcript, TranscriptTurn

_TIME_NAMES = ("time", "timestamp", "datetime", "createdat", "created", "sentat", "ts", "date")
_MAKING = {"create", "created", "creation", "sent", "posted", "timestamp"}
_DATE_AND_CLOCK = re.compile(r"\d{4}.*\d:\d\d")
_DAY_OR_MONTH = re.compile(r"(?<![\d:.-])(\d\d?)([/.-])\d\d?\2(\d{4}|(?<!-)\d\d)\b")
_DAY, _EPOCH = 24 * 3600, datetime(1970, 1, 1)
# Fewer seconds since 1970 are no date: a time of day, a count, or how long a reply took.
_EARLIEST_DATE = 1e8

_Unit = list[TranscriptTurn]


def by_number(rows: list[Record]) -> list[Record]:
    """A sorted sheet still has its turn numbers. A question and its answer may share one."""
    if not any("turn" in cells for _, cells in rows):
        return rows
    for place, cells in rows:
        cells["position"] = _seconds(str(cells.get("turn", "")), None)
        if cells["position"] is None:
            raise place.at("turn").error(
                f"{cells.get('turn', '')!r} is not a number, nor a time such as 2024-02-01 10:05. "
                "Give every turn one, or name a column of other times with --kgdg-fields time=NAME."
            )
    if _number(rows[0][1]["turn"]) is None and rows[0][1]["position"] > rows[-1][1]["position"]:
        rows = rows[::-1]  # Newest first, so rows of one minute are backwards too.
    rows = sorted(rows, key=lambda row: row[1]["position"])
    for (first, cells), (place, following) in pairwise(rows):
        is_shared = cells["position"] == following["position"]
        if is_shared and any(first.line < p.line < place.line for p, _ in rows):
            raise place.at("turn").error(
                f"line {first.line} has the same dialogue_id and turn. Give each dialogue its own."
            )
    return rows


def sort_by_time(transcripts: Sequence[Transcript], reader: Reader) -> None:
    """Where the times show that the order is wrong, but not what is right, this refuses."""
    dialogues = [units for transcript in transcripts if len(units := transcript.units()) > 1]
    names, is_known = _time_fields(dialogues, reader)
    if not names:
        return
    name = names[-1]
    texts = [[_time_of(unit, names) for unit in units] for units in dialogues]
    distinct = {text for own in texts for text in own if text}
    # Whether the day comes first is the same all through a file.
    ways = (True, False) if any(map(_DAY_OR_MONTH.search, distinct)) else (None,)
    readings = [{t: s for t in distinct if (s := _seconds(t, way)) is not None} for way in ways]
    readings = [each for each in readings if len(each) == max(map(len, readings))]
    if len(readings[0]) < len(distinct) and is_known:
        reader.use(name, transcripts[0].place, f"`{name}` is read only where it holds a time.")
    reader.use(names[0])
    reader.use(name)
    times = [[[reading.get(text) for text in own] for own in texts] for reading in readings]
    steps = [[_steps(*pair) for pair in zip(dialogues, own, strict=True)] for own in times]
    if any(all(step >= 0 for own in each for step in own) for each in steps):
        return
    is_backwards = all(step <= 0 for own in steps[0] for step in own)
    sortable = (transcript for transcript in transcripts if len(transcript.units()) > 1)
    for index, (transcript, units) in enumerate(zip(sortable, dialogues, strict=True)):
        is_tied = is_backwards and all(unit[-1].position is None for unit in units)
        if not (is_tied or any(step < 0 for each in steps for step in each[index])):
            continue
        first, *others = (_order(units, own[index], is_backwards) for own in times)
        if not (is_known and first and all(order == first for order in others)):
            raise transcript.place.error(
                f"by `{name}`, the turns are out of order, but it does not settle their order. "
                "Sort them oldest first, or give each a time such as 2024-02-01 10:05 and name "
                f"that field with --kgdg-fields turn=NAME or time=NAME. {to_ignore(name)}"
            )
        transcript.turns = [turn for position in first for turn in units[position]]
        reader.use(name, transcript.place, f"the turns are sorted by `{name}`.")


def _time_fields(dialogues: list[list[_Unit]], reader: Reader) -> tuple[list[str], bool]:
    """The field that changes within dialogues, and whether it is sure to say when turns came."""
    steps = [pair for units in dialogues for pair in pairwise(u[-1].unread or {} for u in units)]
    changing = {n: v for a, b in steps for n, v in b.items() if n in a and a[n] != v}
    spelled = {plain_name(reader.names.ours(name)): name for pair in steps for name in pair[0]}
    known = [spelled[name] for name in _TIME_NAMES if spelled.get(name) in changing]
    if known and plain_name(known[0]) in ("time", "date") and spelled.keys() >= {"time", "date"}:
        # Spreadsheets have the day in one column, and the time of day in another.
        clock = _seconds(str(steps[0][0].get(spelled["time"])), None)
        if clock is not None and clock < _DAY:
            return [spelled["date"], spelled["time"]], True
    dated = [name for name, value in changing.items() if _DATE_AND_CLOCK.search(str(value)[:40])]
    made = [name for name in changing if reader.names.words(name) & _MAKING]
    known += [name for name in made if name in dated or (_number(changing[name]) or 0) > 1e9]
    return (known or dated)[:1], bool(known)


def _time_of(unit: _Unit, names: list[str]) -> str:
    unread = unit[-1].unread or {}
    return " ".join(str(unread[name]) for name in names) if unread.keys() >= set(names) else ""


def _steps(units: list[_Unit], times: list[float | None]) -> list[float]:
    """Seconds from turn to turn. A turn's number outranks its time, and clocks pass midnight."""
    timed = [(u[-1].position, t) for u, t in zip(units, times, strict=True) if t is not None]
    return [
        end - start
        for (position, start), (following, end) in pairwise(timed)
        if position == following and not (start < _DAY and start - end > _DAY / 2)
    ]


def _order(units: list[_Unit], times: list[float | None], is_backwards: bool) -> list[int]:
    """Empty if a date is missing, or if turns share a day and have no time of day."""
    dates = [time for time in times if time and time > _EARLIEST_DATE]
    if len(dates) < len(units) or (
        len(set(dates)) < len(dates) and not any(t % _DAY for t in dates)
    ):
        return []
    indices = range(len(units))[:: -1 if is_backwards else 1]
    return sorted(indices, key=lambda index: (units[index][-1].position or 0, dates[index]))


def _seconds(text: str, is_day_first: bool | None) -> float | None:
    """A number as it stands, or a time. With dots, the day always comes first."""
    if (number := _number(text)) is not None:
        return number
    date = _DAY_OR_MONTH.search(text)
    is_day_first = True if date and date[2] == "." else is_day_first
    with suppress(ValueError, OverflowError):
        try:
            time = datetime.fromisoformat(text.replace("Z", "+00:00"))
        except ValueError:
            time = parser.parse(
                text, default=_EPOCH, dayfirst=bool(date and is_day_first), tzinfos=_offset
            )
        # The parser swaps a day and a month that do not fit.
        if date and (is_day_first is None or int(date[1]) != (time.month, time.day)[is_day_first]):
            return None
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
    return None


def _offset(zone: str | None, offset: int | None) -> int:
    """A zone that is only named is the same for both speakers."""
    return offset or 0


def _number(value: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    return None
