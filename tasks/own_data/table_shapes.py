"""Tells whether a table's rows are turns, exchanges or whole dialogues."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema
from kgdg_agents.files.tables import cell_value, open_table
from kgdg_agents.files.text import Notes, Place

from .advice import SAMPLE_SIZE, found_and_flag, unknown_shape
from .exchanges import from_exchanges, is_exchange
from .rows import from_rows
from .scripts import is_script
from .transcripts import ROLE, Reader, Record, Transcript
from .whole_dialogues import from_fields

_MAY_BE_LISTS = {"knowledge", "gold", "turns", "history", "question", "reply", "candidates"}
_SAID = {"question", "reply"}


def from_table(path: Path, reader: Reader) -> Iterator[Transcript]:
    names = reader.names
    sample = _sample(path, names.row, ["text"])
    if not sample[0]:
        raise InputError(f"The {ROLE} {path} is empty. Check that it is the right file.")
    columns = names.row.glance(sample[0])
    if not {"text", "dialogue_id"} <= columns.keys():
        keys = ["reply", "candidates"]
        if is_exchange(names.exchange.glance(_sample(path, names.exchange, keys)[0])):
            return from_exchanges(_records(path, names.exchange, keys, reader), reader)
        cells = map(names.other_dialogue.glance, _sample(path, names.other_dialogue, ["turns"]))
        if any(_holds_turns(fields.get("turns", "")) for fields in cells):
            records = _records(path, names.other_dialogue, ["turns"], reader)
            return (each for at, fields in records for each in from_fields(fields, at, reader))
    if "text" not in columns:
        raise Place(path).error(unknown_shape(sample, names))
    rows = _records(path, names.row, ["text"], reader)
    return from_rows(rows, found_and_flag(sample, names), reader)


def _holds_turns(cell: str) -> bool:
    return is_script(cell) or cell.startswith("[")


def _sample(path: Path, schema: Schema, keys: list[str]) -> list[dict[str, str]]:
    """The first rows under the header that names one of `keys`. There is at least a blank one."""
    _, header, rows = open_table(path, ROLE, schema, keys, Notes())
    start: list[list[str]] = []
    with suppress(InputError):  # The header may be the wrong one. If not, reading will say so.
        start.extend(cells for _, cells in islice(rows, SAMPLE_SIZE))
    return [dict(zip(header, chain(cells, repeat("")), strict=False)) for cells in start or [[]]]


def _records(path: Path, schema: Schema, keys: list[str], reader: Reader) -> list[Record]:
    place, header, rows = open_table(path, ROLE, schema, keys, reader.notes)
    reader.names.see(header)
    layout = schema.layout(header, place, reader.notes).items()
    records = [
        (at, {f: _value(f, cells[i], at) for f, i in layout if i < len(cells) and cells[i]})
        for at, cells in rows
    ]
    if not records:
        raise InputError(f"{path} has a header and no rows. Add the dialogues below it.")
    return records


def _value(field: str, cell: str, place: Place) -> Any:
    if field not in _MAY_BE_LISTS:
        return cell
    value = cell_value(cell, place.at(field))
    # An answer may well be a list of numbers.
    is_numbers = isinstance(value, list) and any(isinstance(item, int) for item in value)
    return cell if is_numbers and field in _SAID else value
