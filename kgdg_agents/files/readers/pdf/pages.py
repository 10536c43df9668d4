"""The lines and tables of each page of a PDF, in reading order, and what could not be read."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from kgdg_agents.files.readers.pdf.file import DAMAGED, BoundedPage, opened_pages
from kgdg_agents.files.readers.pdf.lines import (
    SPACE,
    Printed,
    goes_on,
    has_unknown_letters,
    is_level,
    printed_line,
    readable_part,
)
from kgdg_agents.files.readers.pdf.tables import ruled_tables, with_aligned_tables
from kgdg_agents.files.text import RECOGNISE_IT, Notes, Place, UnreadableError

_SCANNED = f"the page is scanned, and is not read. {RECOGNISE_IT}"
_BROKEN = "the page is damaged, and its text may be lost. Download or export the PDF again."
_SIDEWAYS = "text that is printed sideways is not read. Rotate the page."
_GARBLED = f"the page has a font whose letters cannot be read. {RECOGNISE_IT}"
_LONGEST_STAMP = 200


def printed_pages(path: Path, role: str, notes: Notes) -> list[list[Printed]]:
    pages: list[list[Printed]] = []
    faults: dict[int, str] = {}
    with opened_pages(path, role) as opened:
        for page in opened:
            is_garbled = has_unknown_letters(page)
            lines = [line for line in _printed(page) if line.text or line.rows]
            pages.append(_in_reading_order(list(with_aligned_tables(lines))))
            if fault := _fault(page, pages[-1]) or _GARBLED * is_garbled:
                faults[page.page_number] = fault
    if not any(lines and faults.get(n) != _SCANNED for n, lines in enumerate(pages, 1)):
        if _BROKEN in faults.values():
            raise UnreadableError(path, DAMAGED)
        if _SIDEWAYS in faults.values():
            raise UnreadableError(path, "the PDF is printed sideways. Rotate its pages.")
        if _GARBLED in faults.values():
            raise UnreadableError(
                path, f"the PDF's fonts cannot be read as letters. {RECOGNISE_IT}"
            )
        if faults:
            problem = f"the PDF is scanned: its pages hold no readable text. {RECOGNISE_IT}"
            raise UnreadableError(path, problem)
    for number, fault in faults.items():
        notes.add(Place(path, field=f"page {number}"), fault)
    return pages


def _fault(page: BoundedPage, lines: Sequence[Printed]) -> str:
    if page.is_damaged:
        return _BROKEN
    if sum(not is_level(char) for char in page.chars) > _LONGEST_STAMP * bool(lines):
        return _SIDEWAYS
    words = sum(len(line.words) + sum(map(len, line.rows)) for line in lines)
    covered = sum(image["width"] * image["height"] for image in page.images)
    # A scan may bear a stamp or a page number as text, and letters may be drawn as outlines.
    is_stamped = words < 10 and covered > 0.8 * page.width * page.height
    has_ink = page.images or page.curves
    return _SCANNED if is_stamped or (has_ink and not words) else ""


def _printed(page: BoundedPage) -> Iterator[Printed]:
    """In the order in which they were drawn."""
    readable = readable_part(page)
    tables = list(ruled_tables(readable))
    waiting = list(tables)
    words = readable.extract_words(x_tolerance_ratio=SPACE, use_text_flow=True, return_chars=True)
    line: list[Any] = []
    for word in words:
        table = next((table for table in tables if _holds(table, word)), None)
        if line and (table or not goes_on(line[-1], word)):
            yield printed_line(page, line)
            line = []
        if not table:
            line.append(word)
        elif table in waiting:
            waiting.remove(table)
            yield table
    if line:
        yield printed_line(page, line)


def _holds(table: Printed, word: Any) -> bool:
    x, y = (word["x0"] + word["x1"]) / 2, (word["top"] + word["bottom"]) / 2
    return bool(table.left <= x <= table.right and table.top <= y <= table.bottom)


def _in_reading_order(drawn: list[Printed]) -> list[Printed]:
    """Columns are drawn in their order. On a page without any, a box may be drawn last."""
    down = sorted(drawn, key=lambda line: line.top)
    has_columns = any(
        (a.right < b.left or b.right < a.left) and b.top < a.bottom for a, b in pairwise(down)
    )
    return drawn if has_columns else down
