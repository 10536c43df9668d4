"""Opens a PDF, and gives the printed lines and ruled tables of its pages."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pdfplumber
import pypdf
from pypdf.errors import LimitReachedError
from pypdf.generic import IndirectObject, StreamObject

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.code import is_monospace
from kgdg_agents.files.text import Notes, Place, UnreadableError, read_bytes, tidy

_BOLD = re.compile(r"bold|black|demi|medi(?!um)|(cm|sf)(ss)?bx|cmb\d", re.I)
# How pdfminer spells a glyph whose font does not say which character it is.
_UNKNOWN_GLYPH = re.compile(r"\(cid:\d+\)|[\x00-\x08\ud800-\udfff]")
# The narrowest space between words, as a share of the font's size.
_SPACE = 0.13

# They warn of every flaw that they get past.
for _library in ("pdfminer", "pypdf"):
    logging.getLogger(_library).setLevel(logging.ERROR)


@dataclass
class Printed:
    """A line, or a whole table. Measures are in points, from the page's top left."""

    page: int
    text: str
    left: float
    right: float
    top: float
    bottom: float
    size: float = 0
    is_bold: bool = False
    is_monospace: bool = False
    # Its words in the columns that they have in a monospace font.
    spaced: str = ""
    rows: Sequence[list[str]] = ()
    # How far down its page it stands, from 0 to 1.
    height: float = 0


def printed_pages(path: Path, role: str, notes: Notes) -> list[list[Printed]]:
    data = read_bytes(path, role)
    pages, unread, size = [], [], 0
    try:
        _check(data, path)
        with pdfplumber.open(io.BytesIO(data)) as pdf:
            for page in pdf.pages:
                pages.append(list(_printed(page)))
                if _is_picture(page, pages[-1]):
                    unread.append(page.page_number)
                # Pages may share one stream, which was counted once.
                size += len(page.chars)
                limits.check_expanded(size)
                page.close()
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in the libraries.
        raise UnreadableError(path, "the PDF is damaged. Download or export it again.") from error
    remedy = "Run it through text recognition (OCR)."
    if unread and not any(pages[n] for n in range(len(pages)) if n + 1 not in unread):
        raise UnreadableError(
            path, f"the PDF is scanned: its pages hold no readable text. {remedy}"
        )
    for number in unread:
        notes.add(
            Place(path, field=f"page {number}"), f"the page is scanned, and is not read. {remedy}"
        )
    return pages


def _check(data: bytes, path: Path) -> None:
    """pdfminer unpacks a stream of any size. pypdf stops, so it goes first."""
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise UnreadableError(path, "the PDF is encrypted. Save a copy without its password.")
        size = 0
        for generation, numbers in list(reader.xref.items()):
            for number in list(numbers):
                found = IndirectObject(number, generation, reader).get_object()
                if isinstance(found, StreamObject) and found.get("/Subtype") != "/Image":
                    size += len(found.get_data())
                    limits.check_expanded(size)
    except LimitReachedError as error:
        raise limits.expands_too_far() from error


def _is_picture(page: Any, lines: Sequence[Printed]) -> bool:
    """A scan may bear a stamp or a page number as text."""
    if page.chars and not lines:
        return True
    covered = sum(image["width"] * image["height"] for image in page.images)
    words = sum(len(line.text.split()) + len(line.rows) for line in lines)
    return bool(page.images and not words) or (
        words < 5 and covered > 0.8 * page.width * page.height
    )


def _printed(page: Any) -> Iterator[Printed]:
    """In the order in which they were drawn, which follows a page's columns."""
    tables = list(_tables(page))
    waiting = list(tables)
    words = page.extract_words(x_tolerance_ratio=_SPACE, use_text_flow=True, return_chars=True)
    line: list[Any] = []
    for word in words:
        word["text"] = _UNKNOWN_GLYPH.sub("", word["text"])
        if not (word["upright"] and word["text"]):
            continue
        table = next((table for table in tables if _holds(table, word)), None)
        if line and (table or not _goes_on(line[-1], word)):
            yield _line(page, line)
            line = []
        if not table:
            line.append(word)
        elif table in waiting:
            waiting.remove(table)
            yield table
    if line:
        yield _line(page, line)


def _tables(page: Any) -> Iterator[Printed]:
    # Finding tables among a drawing's many strokes takes minutes.
    if not 0 < len(page.edges) <= 5000:
        return
    for table in page.find_tables():
        cells = table.extract(x_tolerance_ratio=_SPACE)
        rows = [[tidy(_UNKNOWN_GLYPH.sub("", cell or "")) for cell in row] for row in cells]
        if sum(sum(map(bool, row)) > 1 for row in rows) > 1:
            left, top, right, bottom = table.bbox
            yield Printed(page.page_number, "", left, right, top, bottom, rows=rows, height=0.5)


def _holds(table: Printed, word: Any) -> bool:
    x, y = (word["x0"] + word["x1"]) / 2, (word["top"] + word["bottom"]) / 2
    return bool(table.left <= x <= table.right and table.top <= y <= table.bottom)


def _goes_on(last: Any, word: Any) -> bool:
    shared = min(last["bottom"], word["bottom"]) - max(last["top"], word["top"])
    return bool(shared > 0.3 * min(last["height"], word["height"]) and word["x1"] > last["x0"])


def _line(page: Any, words: Sequence[Any]) -> Printed:
    chars = [char for word in words for char in word["chars"]]
    size = Counter(round(char["size"], 1) for char in chars).most_common(1)[0][0]
    usual = next(char for char in chars if round(char["size"], 1) == size)
    fonts = {str(c["fontname"]) for c in chars if c["text"].isalnum()} or {str(usual["fontname"])}
    # A subset's name starts with six random letters.
    fonts = {font.rpartition("+")[2] for font in fonts}
    text = spaced = words[0]["text"]
    for last, word in pairwise(words):
        space = word["x0"] - last["x1"]
        text += " " * (space > _SPACE * size) + word["text"]
        spaced += " " * min(80, round(space / max(usual["width"], 1))) + word["text"]
    return Printed(
        page.page_number,
        tidy(text),
        words[0]["x0"],
        words[-1]["x1"],
        usual["top"],
        usual["bottom"],
        size,
        is_bold=all(map(_BOLD.search, fonts)),
        is_monospace=all(map(is_monospace, fonts)),
        spaced=spaced,
        height=(usual["top"] - page.bbox[1]) / page.height,
    )
