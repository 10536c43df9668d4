"""Reads a file by the shape of its records: a whole dialogue, an exchange or a turn."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Place

from .advice import SAMPLE_SIZE, found_and_flag, unknown_shape
from .columns import table_rows
from .exchanges import from_exchanges, is_exchange
from .rows import from_rows
from .scripts import is_script
from .splits import fold_named
from .table_shapes import from_table
from .transcripts import ROLE, Reader, Record, Transcript
from .whole_dialogues import from_dialogue

_WRAPPERS = {"data", "dialogues", "dialogs", "examples", "records", "tasks"}

_Value = tuple[Place, Any]


def read_transcripts(path: Path, reader: Reader) -> list[Transcript]:
    if path.suffix.lower() in JSON_SUFFIXES:
        return list(_from_json(path, reader))
    if path.suffix.lower() in TABLE_SUFFIXES:
        return list(from_table(path, reader))
    raise InputError(f"{path} is not a .jsonl, .json, .csv or .tsv file. Save it as one of these.")


def _from_json(path: Path, reader: Reader) -> Iterator[Transcript]:
    values = json_values(path, ROLE)
    first = list(islice(values, 2))
    whole = first[0][1]
    is_lone = len(first) == 1 and isinstance(whole, dict)
    if is_lone and (rows := table_rows(whole, Place(path), reader.names)):
        places = (Place(path, 0, f"row {number}") for number in count(1))
        yield from _from_values(zip(places, rows, strict=False), reader)
        return
    if not is_lone or _schema_of(whole, reader):
        yield from _from_values(chain(first, values), reader)
        return
    lists = {key: value for key, value in whole.items() if isinstance(value, list) and value}
    if wrapped := [key for key in lists if fold_named(key) or key.lower() in _WRAPPERS]:
        for key in lists:
            if key not in wrapped:
                reader.notes.add(Place(path), f"`{key}` is not read.")
                continue
            items = ((Place(path, 0, f"{key}, item {n}"), v) for n, v in enumerate(lists[key], 1))
            for transcript in _from_values(items, reader):
                transcript.fold = fold_named(key)
                yield transcript
    elif _is_keyed_by_id(whole):
        for key, value in whole.items():
            for transcript in _from_values([(Place(path, 0, key), value)], reader):
                transcript.id = transcript.id or key
                yield transcript
    else:
        yield from _from_values(first, reader)


def _is_keyed_by_id(whole: dict[str, Any]) -> bool:
    kinds = {type(value) for value in whole.values()}
    # A lone list under a word is more likely the turns under a name of their own.
    has_ids = any(char.isdigit() for key in whole for char in key) or len(whole) > 2
    return kinds == {dict} or (kinds == {list} and has_ids)


def _schema_of(record: dict[str, Any], reader: Reader) -> Schema | None:
    names = reader.names
    turns = names.other_dialogue.glance(record).get("turns")
    if isinstance(turns, list):
        return names.other_dialogue
    if is_exchange(names.exchange.glance(record)):
        return names.exchange
    if is_script(turns):
        return names.other_dialogue
    row = names.row.glance(record)
    if "text" in row and row.keys() & {"dialogue_id", "speaker"}:
        return names.row
    return None if turns is None else names.other_dialogue


def _from_values(values: Iterable[_Value], reader: Reader) -> Iterator[Transcript]:
    names, values = reader.names, iter(values)
    start = list(islice(values, SAMPLE_SIZE))
    sample = [value for _, value in start if isinstance(value, dict)]
    exchanges: list[Record] = []
    rows: list[Record] = []
    for place, value in chain(start, values):
        schema = _schema_of(value, reader) if isinstance(value, dict) else names.other_dialogue
        if schema is None:
            alike = [record for record in sample if record.keys() == value.keys()]
            raise place.at("turns").error(unknown_shape(alike or [value], names))
        if schema is names.other_dialogue:
            yield from from_dialogue(value, place, reader)
        else:
            records = exchanges if schema is names.exchange else rows
            records.append((place, reader.fields(schema, value, place)))
    yield from from_exchanges(exchanges, reader)
    if rows:
        yield from from_rows(rows, found_and_flag(sample, names), reader)
