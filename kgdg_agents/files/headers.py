"""Finds the line on which a table starts, and its separator."""

import csv
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from kgdg_agents.files.fields import Schema

SEPARATORS = ",;\t|"
_LINES_ABOVE_A_HEADER = 30


def find_header(
    path: Path, lines: list[str], schema: Schema, keys: Collection[str] = ("text",)
) -> tuple[int, str] | None:
    """The earliest line and separator that name the most fields, with one of `keys` among them."""
    counts = {}
    for index, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        for separator in ("\t" if path.suffix.lower() == ".tsv" else "") + SEPARATORS:
            fields = {schema.field_of(name) for name in line.split(separator)} - {None}
            if not fields.isdisjoint(keys):
                counts[index, separator] = len(fields)
    return max(counts, key=counts.__getitem__, default=None)


def first_full_line(path: Path, lines: list[str], schema: Schema) -> tuple[int, str]:
    """Where the table starts, and its separator. A title has fewer cells than most rows."""
    best = (0, 0, ",")
    for separator in ("\t" if path.suffix.lower() == ".tsv" else "") + SEPARATORS:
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
    named = find_header(path, lines, schema)
    return named if named and (not best[0] or named[0] <= best[1]) else best[1:]


def widest_line(lines: list[str]) -> tuple[int, str]:
    """The first line with several cells, and the separator that gives it the most."""
    for index, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        widths = {s: sum(bool(cell.strip()) for cell in line.split(s)) for s in SEPARATORS}
        if line[0] in SEPARATORS and line[1:2].isalpha():  # Row labels have no heading.
            return index, line[0]
        if max(widths.values()) > 1:
            return index, max(widths, key=widths.__getitem__)
    return 0, ","
