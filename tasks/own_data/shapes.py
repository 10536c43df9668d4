"""Reads a file by the shape of its records: a whole dialogue, an exchange or a turn."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.tables import cell_value, open_table
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place

from .columns import table_rows
from .exchanges import from_exchanges, is_exchange
from .marks import leave_out_internal, mark_rejected, refuse_unread_speakers
from .names import unknown_layout
from .order import sort_by_time
from .rows import from_rows
from .scripts import is_script, refuse_unclear_lines
from .splits import fold_named
from .transcripts import ROLE, Reader, Record, Transcript
from .whole_dialogues import from_dialogue, from_fields

_WRAPPERS = {"data", "dialogues", "dialogs", "examples", "records", "tasks"}
_MAY_BE_LISTS = {"knowledge", "gold", "turns", "history", "question", "reply", "candidates"}
_SAMPLE_SIZE = 50
# An id, an address or a file's name.
_REFERENCE = re.compile(r"[!-~]*[\d_/#][!-~]*|.{1,80}\.(pdf|docx?|md|txt|html?)")
_TITLE = re.compile(r"[^.!?]{,100}\w")

_Value = tuple[Place, Any]


def read_transcripts(path: Path, reader: Reader) -> list[Transcript]:
    if path.suffix.lower() not in JSON_SUFFIXES + TABLE_SUFFIXES:
        raise InputError(
            f"{path} is not a .jsonl, .json, .csv or .tsv file. Save it as one of these."
        )
    reader = replace(reader, unknown={}, used=set(), further_lines=[])
    read = _from_json if path.suffix.lower() in JSON_SUFFIXES else _from_table
    transcripts = list(read(path, reader))
    refuse_unclear_lines(reader)
    _check_knowledge(transcripts, reader.notes)
    for transcript in transcripts:
        transcript.as_filed = tuple(transcript.turns)
    leave_out_internal(transcripts, reader)
    sort_by_time(transcripts, reader)
    mark_rejected(transcripts, reader)
    refuse_unread_speakers(transcripts, reader.names)
    for name, (place, schema) in reader.unknown.items():
        if name not in reader.used:
            reader.notes.add(
                place, f"`{name}` is not read. The fields are {', '.join(schema.names)}."
            )
    return transcripts


def _check_knowledge(transcripts: list[Transcript], notes: Notes) -> None:
    """A field such as `document` may hold only what each document is called."""
    given = (each for transcript in transcripts for each in transcript.scopes())
    texts = {p.text: each.place for each in given if each.knowledge for p in each.knowledge.pieces}
    remedy = "Put the text here, or in --kgdg-knowledge with --kgdg-fields topic=NAME."
    for text, place in islice(texts.items(), 1):
        if all(map(_REFERENCE.fullmatch, texts)):
            raise place.at("knowledge").error(f"{text!r:.60} is a document's name. {remedy}")
        if all(map(_TITLE.fullmatch, texts)):
            notes.add(place.at("knowledge"), f"it has no sentence. Is it only a title? {remedy}")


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
    names = reader.names
    header: dict[str, Any] = {}
    exchanges: list[Record] = []
    rows: list[Record] = []
    for place, value in values:
        schema = _schema_of(value, reader) if isinstance(value, dict) else names.other_dialogue
        if schema is None:
            raise place.at("turns").error(unknown_layout(value))
        if schema is names.other_dialogue:
            yield from from_dialogue(value, place, reader)
        else:
            records = exchanges if schema is names.exchange else rows
            records.append((place, reader.fields(schema, value, place)))
            header |= value
    yield from from_exchanges(exchanges, reader)
    if rows:
        yield from from_rows(rows, header, reader)


def _from_table(path: Path, reader: Reader) -> Iterator[Transcript]:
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
        raise Place(path).error(unknown_layout(sample[0]))
    return from_rows(_records(path, names.row, ["text"], reader), sample[0], reader)


def _holds_turns(cell: str) -> bool:
    return is_script(cell) or cell.startswith("[")


def _sample(path: Path, schema: Schema, keys: list[str]) -> list[dict[str, str]]:
    """The first rows under the header that names one of `keys`. There is at least a blank one."""
    _, header, rows = open_table(path, ROLE, schema, keys, Notes())
    start: list[list[str]] = []
    with suppress(InputError):  # The header may be the wrong one. If not, reading will say so.
        start.extend(cells for _, cells in islice(rows, _SAMPLE_SIZE))
    return [dict(zip(header, chain(cells, repeat("")), strict=False)) for cells in start or [[]]]


def _records(path: Path, schema: Schema, keys: list[str], reader: Reader) -> list[Record]:
    place, header, rows = open_table(path, ROLE, schema, keys, reader.notes)
    schema.layout([name for name in header if not reader.names.is_ignored(name)], place, Notes())
    reader.fields(schema, dict.fromkeys(header), place)  # Notes on a column name the header's line.
    records = []
    for at, cells in rows:
        fields = reader.fields(
            schema, dict(zip(header, chain(cells, repeat("")), strict=False)), at
        )
        records.append((at, {name: _value(name, cell, at) for name, cell in fields.items()}))
    if not records:
        raise InputError(f"{path} has a header and no rows. Add the dialogues below it.")
    return records


def _value(field: str, cell: str, place: Place) -> Any:
    if field not in _MAY_BE_LISTS:
        return cell
    value = cell_value(cell, place.at(field))
    # An answer may well be a list of numbers.
    is_numbers = isinstance(value, list) and any(isinstance(item, int) for item in value)
    return cell if is_numbers and field in ("question", "reply") else value
