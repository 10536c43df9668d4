"""CSV and TSV files, with the line on which each row starts."""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.fields import Schema
from kgdg_agents.files.rows import faq_columns, is_data, is_units, stands_out
from kgdg_agents.files.text import Notes, Place, read_text, tidy

_SEPARATORS = ",;\t|"
_LINES_ABOVE_A_HEADER = 30
_PADDING = _SEPARATORS + ' "\n'
_FENCE = re.compile(r"```(csv|tsv)?\n")
_LIST = re.compile(r"""\[\s*(["'{].*|[\d\s,]*\])""", re.DOTALL)
PYTHON_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ONLY_STRINGS = re.compile(rf"\[\s*(?:{PYTHON_STRING}\s*)+\]")
_QUOTING = 'Put a cell that holds a separator or a quote mark in "quotes", with inner ones doubled.'

_Rows = Iterator[tuple[Place, list[str]]]
_Records = Iterator[tuple[Place, dict[str, str]]]


def table_rows(path: Path, role: str, schema: Schema, notes: Notes) -> _Records:
    """Each row's cells that are not blank, by field. The header must name a `text` column."""
    if not _named_header(path, _lines(path, role), schema):
        raise InputError(
            f"{path} has no header with a `text` column. Add a first row that names the columns, "
            f"out of {', '.join(schema.names)}."
        )
    place, header, rows = open_table(path, role, schema, ["text"], notes)
    layout = schema.layout(header, place, notes)
    for place, cells in rows:
        yield place, {field: cells[i] for field, i in layout.items() if i < len(cells) and cells[i]}


def open_table(
    path: Path, role: str, schema: Schema, keys: Collection[str], notes: Notes
) -> tuple[Place, list[str], _Rows]:
    """Its header is the line that names one of the fields `keys`, or else the first with cells."""
    lines = _lines(path, role)
    wide = (
        (index, max(_SEPARATORS, key=line.count))
        for index, line in enumerate(lines)
        if any(separator in line.strip(_PADDING) for separator in _SEPARATORS)
    )
    start, separator = _named_header(path, lines, schema, keys) or next(wide, (0, ","))
    _note_lines_above(path, lines[:start], notes)
    rows = _rows(path, lines, start, separator)
    place, header = next(rows, (Place(path), []))
    return place, header, _checked(rows, header, separator, notes)


def table_records(path: Path, role: str, schema: Schema, notes: Notes) -> _Records:
    """Each row's cells under their own headings."""
    return _records(*open_table(path, role, schema, ["text"], notes))


class Sheet(NamedTuple):
    """A table with a header has records. One without has only cells."""

    title: str
    records: Iterable[tuple[Place, dict[str, str]]] = ()
    cells: Sequence[tuple[Place, list[str]]] = ()


def read_sheet(path: Path, role: str, schema: Schema, notes: Notes) -> Sheet:
    """A table of any columns, which may have a title above it and may lack a header."""
    # A table that was copied from a chat comes in a code fence.
    lines = ["\n" if _FENCE.fullmatch(line) else line for line in _lines(path, role)]
    found = (_named_header(path, lines, schema), _first_full_line(path, lines))
    start, separator = min(filter(None, found), key=lambda line: line[0], default=(0, ","))
    above = [n for n in range(start) if _has_text(lines[n])]
    title = ""
    if above:
        parts = re.split(f"{re.escape(separator)}{{2,}}", lines[above[0]].strip(_PADDING + "#"))
        title, lines[above[0]] = tidy(", ".join(parts)), "\n"
    _note_lines_above(path, lines[:start], notes)
    rows = list(_rows(path, lines, start, separator))
    limits.check_pieces(len(rows) - 1)
    if not rows:
        return Sheet(title)
    (place, header), below = rows[0], [cells for _, cells in rows[1:]]
    if not any(map(schema.field_of, header)):
        if is_data(header, below) or not below:
            notes.add(place, "the table has no header. Add a first row that names the columns.")
            return Sheet(title, cells=rows)
        if not (stands_out(header, below) or faq_columns(header, below)):
            notes.add(place, f"{', '.join(header)!r:.80} is taken as the names of the columns.")
    body, names = _checked(iter(rows[1:]), header, separator, notes), header
    if below and is_units(below[0], below[1:]):
        pairs = zip(header, chain(next(body)[1], repeat("")), strict=False)
        names = [f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in pairs]
    return Sheet(title, _records(place, names, body))


def _named_header(
    path: Path, lines: list[str], schema: Schema, keys: Collection[str] = ("text",)
) -> tuple[int, str] | None:
    """The earliest line and separator that name the most fields, with one of `keys` among them."""
    counts = {}
    for index, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        for separator in _separators(path):
            fields = {schema.field_of(name) for name in line.split(separator)} - {None}
            if not fields.isdisjoint(keys):
                counts[index, separator] = len(fields)
    return max(counts, key=counts.__getitem__, default=None)


def _first_full_line(path: Path, lines: list[str]) -> tuple[int, str] | None:
    """Where the table starts, and its separator. A title has fewer cells than most rows."""
    best = (0, 0, ",")
    for separator in _separators(path):
        heads = (line[: csv.field_size_limit()] for line in lines[:_LINES_ABOVE_A_HEADER])
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for line in heads
        ]
        # Up to the last cell that is filled: row labels have no heading.
        widths = [
            max((n for n, cell in enumerate(row, 1) if cell.strip()), default=0) for row in rows
        ]
        if usual := Counter(width for width in widths if width > 1).most_common(1):
            width, count = usual[0]
            start = next(index for index, found in enumerate(widths) if found >= width)
            # Cells may hold another separator, but the line above them then has none.
            if count > best[0] and (not best[0] or start <= best[1] or count > 2 * best[0] > 2):
                best = (count, start, separator)
    return best[1:] if best[0] else None


def _separators(path: Path) -> str:
    return "\t" * (path.suffix.lower() == ".tsv") + _SEPARATORS


def _records(place: Place, header: list[str], rows: _Rows) -> _Records:
    for name, count in Counter(header).items():
        if name and count > 1:
            raise place.error(f"`{name}` is given twice. Keep one.")
    for place, cells in rows:
        record = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        is_labelled = not header[0] and not cells[0].isdecimal()
        yield place, {"name": cells[0]} | record if is_labelled else record


def _lines(path: Path, role: str) -> list[str]:
    # Joining exports with `cat` leaves their byte-order marks at the start of a line.
    return [line.lstrip("\ufeff").rstrip(" ") + "\n" for line in read_text(path, role).split("\n")]


def _note_lines_above(path: Path, lines: list[str], notes: Notes) -> None:
    for number, line in enumerate(lines, 1):
        if _has_text(line):
            notes.add(Place(path, number), "a line above the header is not read.")


def _has_text(line: str) -> bool:
    return bool(line.strip(_PADDING)) and not line.lower().startswith("sep=")


def _checked(rows: _Rows, header: list[str], separator: str, notes: Notes) -> _Rows:
    named = {index for index, name in enumerate(header) if name}
    for place, cells in rows:
        if cells == header:  # Several exports, joined.
            continue
        # pandas writes its index as a first column with no name.
        if any(cell and index not in named for index, cell in enumerate(cells) if index):
            raise place.error(f"the row has a cell under no heading. {_QUOTING}")
        if separator == "," and len(cells) <= max(named, default=0):
            notes.add(place, f"the row has fewer cells than the header. {_QUOTING}")
        yield place, cells


def cell_value(cell: str, place: Place) -> Any:
    """A cell's text, or the list that JSON or Python wrote into it."""
    if not _LIST.fullmatch(cell):
        return cell
    if _ONLY_STRINGS.fullmatch(cell):  # NumPy writes no commas, and Python would join the strings.
        cell = f"[{','.join(re.findall(PYTHON_STRING, cell))}]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    raise place.error('the cell starts as a list, but is none. Write ["One.", "Two."].')


def _rows(path: Path, lines: list[str], start: int, separator: str) -> _Rows:
    body = lines[start:]
    if separator == "\t" and len({line.count("\t") for line in body if line.strip()}) == 1:
        # Each line is a whole row, so a quote mark in it can be just a quote mark.
        body = ["\t".join(map(_quoted, line[:-1].split("\t"))) for line in body]
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    place = Place(path, start + 1)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                if cells[0] and any(f"\n{cells[0]}{separator}" in cell for cell in cells):
                    raise place.error(f"a quote mark takes in the rows that follow. {_QUOTING}")
                yield place, cells
            place = Place(path, start + reader.line_num + 1)
    except csv.Error as error:
        remedy = "Keep a long document in a file of its own." if "limit" in str(error) else _QUOTING
        raise place.error(f"the row cannot be read ({error}). {remedy}") from error


def _quoted(cell: str) -> str:
    is_quoted = re.fullmatch(r'"(?:[^"]|"")*"', cell.strip())
    return cell.strip() if is_quoted else '"' + cell.replace('"', '""') + '"'
