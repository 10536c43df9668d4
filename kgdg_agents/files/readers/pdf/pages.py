"""The lines and tables of each page of a PDF, in reading order, and what could not be read."""

import marshal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from kgdg_agents.files import limits
from kgdg_agents.files.readers.pdf.lines import (
    UNSEEN,
    Printed,
    Word,
    lines_of,
    monospace_fonts,
    printed,
    words_of,
)
from kgdg_agents.files.readers.pdf.tables import GUTTER, ruled_tables, with_aligned_tables
from kgdg_agents.files.text import RECOGNISE_IT, Notes, Place, read_bytes

_REFUSALS = {
    "encrypted": "the PDF is encrypted. Save a copy without its password.",
    "damaged": "the PDF is damaged. Download or export it again.",
    "failed": "the PDF takes too much memory or time to read. Export it again, or in parts.",
}
_SCANNED = f"the page is scanned, and is not read. {RECOGNISE_IT}"
_DAMAGED = "a part of the PDF is damaged, and text may be lost. Download or export it again."
_SIDEWAYS = "text that stands at an angle to the rest is not read."
_GARBLED = f"the page has a font whose letters cannot be read. {RECOGNISE_IT}"
_LONGEST_STAMP, _MOST_SECONDS = 200, 600
_FEWEST_WORDS_OF_A_COLUMN = _FEWEST_LINES_OF_A_COLUMN = 3


def printed_pages(path: Path, notes: Notes) -> list[list[Printed]]:
    pages: list[list[Printed]] = []
    faults: dict[int, str] = {}
    found = _extracted(path)
    monospace = monospace_fonts(found["pages"])
    for number, page in enumerate(found["pages"], 1):
        if page.get("is_too_long"):
            raise Place(path).error(
                f"page {number} has over {limits.MOST_CHARACTERS_OF_A_PAGE:,} characters and "
                "figures. Remove it from the PDF."
            )
        pages.append([] if page["is_blank"] else _lines(page, number, monospace))
        if fault := _DAMAGED * bool(found["fault"]) if page["is_blank"] else _fault(page):
            faults[number] = fault
    if found["fault"] and not any(pages):
        raise Place(path).error(_REFUSALS[found["fault"]])
    if found["fault"] and _DAMAGED not in faults.values():
        notes.add(Place(path), _DAMAGED)
    if faults and not any(lines and faults.get(n) != _SCANNED for n, lines in enumerate(pages, 1)):
        ((commonest, _),) = Counter(faults.values()).most_common(1)
        raise Place(path).error(commonest.replace("the page", "the PDF"))
    for number, fault in faults.items():
        notes.add(Place(path, field=f"page {number}"), fault)
    return pages


def _extracted(path: Path) -> Any:
    program = str(Path(__file__).with_name("extract.py"))
    try:
        output = subprocess.run(
            [sys.executable, program, str(limits.MOST_CHARACTERS_OF_A_PAGE)],
            input=read_bytes(path),
            capture_output=True,
            timeout=_MOST_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        raise Place(path).error(_REFUSALS["failed"]) from error
    # Python's `sitecustomize` may print something first.
    return marshal.loads(output.stdout.partition(b"\0")[2])


def _fault(page: dict[str, Any]) -> str:
    letters = "".join(word[0] for word in page["words"])
    if 5 * letters.count(UNSEEN) > len(letters):  # Beyond the odd symbol that has no name.
        return _GARBLED
    if page["sideways"] > _LONGEST_STAMP:
        return _SIDEWAYS
    # A scan may bear a stamp or a page number as text, and letters may be drawn as outlines.
    is_stamped = len(page["words"]) < 10 and page["pictured"] > 0.8
    return _SCANNED if is_stamped or (not letters and (page["pictured"] or page["rules"])) else ""


def _lines(page: dict[str, Any], number: int, monospace: set[str]) -> list[Printed]:
    drawn: list[Printed] = []
    for part in ruled_tables(words_of(page, monospace), page["rules"], number):
        if isinstance(part, Printed):
            drawn.append(part)
        else:
            lines = (printed(line, number, page["height"]) for line in _by_column(lines_of(part)))
            drawn += with_aligned_tables([line for line in lines if line.text])
    # Columns are drawn in their order. On a page without any, a box may be drawn last.
    down = sorted(drawn, key=lambda line: line.top)
    has_columns = any(
        (a.right < b.left or b.right < a.left) and b.top < a.bottom for a, b in pairwise(down)
    )
    return drawn if has_columns else down


def _by_column(lines: list[list[Word]]) -> Iterator[list[Word]]:
    """Some programs draw a line of each column in turn. Those are put back under one another."""
    edge = _edge_of_a_column(lines)
    if edge is None:
        yield from lines
        return
    beside: list[list[Word]] = []
    for line in lines:
        left = [word for word in line if word.left < edge]
        if left and left[-1].right > edge:  # It runs across both columns.
            yield from _by_column(beside)
            beside, left = [], line
        yield from [left] * bool(left)
        beside += [line[len(left) :]] * (len(left) < len(line))
    yield from _by_column(beside)


def _edge_of_a_column(lines: Sequence[Sequence[Word]]) -> float | None:
    """Unlike a table's cells, the lines of columns are full, and go on with one another's text."""
    parts: list[list[Word]] = []
    for line in lines:
        for last, word in zip([None, *line], line, strict=False):
            if not last or word.left - last.right > GUTTER * word.size:
                parts.append([])
            parts[-1].append(word)
    by_edge: dict[int, list[tuple[list[Word], list[Word]]]] = {}
    for a, b in pairwise(parts):
        if a[-1].right < b[0].left and abs(a[0].base - b[0].base) < 2 * a[0].size:
            by_edge.setdefault(round(b[0].left), []).append((a, b))
    for edge, pairs in sorted(by_edge.items()):
        sides = list(zip(*pairs, strict=True))
        widths = [max(part[-1].right - part[0].left for part in side) for side in sides]
        if min(widths) > 0.75 * max(widths) and all(map(_is_running_text, sides, widths)):
            return edge - 1
    return None


def _is_running_text(lines: Sequence[Sequence[Word]], width: float) -> bool:
    full = [
        line
        for line in lines
        if len(line) >= _FEWEST_WORDS_OF_A_COLUMN and line[-1].right - line[0].left > 0.8 * width
        if not line[0].is_monospace
    ]
    goes_on = 3 * sum(line[0].text[0].islower() for line in full) > len(full)
    has_sentences = any(word.text.endswith(".") for line in lines for word in line)
    return len(full) >= max(_FEWEST_LINES_OF_A_COLUMN, len(lines) / 2) and goes_on and has_sentences
