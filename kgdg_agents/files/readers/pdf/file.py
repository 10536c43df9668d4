"""Opens a PDF within the limits, or says why it cannot be read."""

import io
import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pdfplumber
import pypdf
from pdfminer.converter import PDFPageAggregator
from pdfminer.layout import LTPage
from pdfminer.pdfinterp import PDFPageInterpreter
from pdfminer.pdftypes import LITERALS_FLATE_DECODE, PDFStream, stream_value
from pdfplumber.page import Page
from pypdf.errors import LimitReachedError
from pypdf.generic import IndirectObject, StreamObject

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.text import UnreadableError, read_bytes

DAMAGED = "the PDF is damaged. Download or export it again."
# More make a drawing. Keeping them all takes much memory, and finding tables there takes minutes.
MOST_STROKES = 5000
# What it counts as to draw a stream at all, as a tiny one can be drawn millions of times.
_BYTES_OF_A_CALL = 200

# They warn of every flaw that they get past.
for _library in ("pdfminer", "pypdf"):
    logging.getLogger(_library).setLevel(logging.ERROR)


class BoundedPage(Page):
    """Counts what it draws. Pages share streams, and a stream may draw others many times."""

    bytes_drawn = 0
    is_damaged = False

    @cached_property
    def layout(self) -> LTPage:
        canvas = _Canvas(self)
        _Interpreter(self.pdf.rsrcmgr, canvas).process_page(self.page_obj)
        return canvas.get_result()


@contextmanager
def opened_pages(path: Path, role: str) -> Iterator[Iterator[BoundedPage]]:
    data = read_bytes(path, role)
    try:
        count = _checked_page_count(data, path)
        with pdfplumber.open(io.BytesIO(data)) as pdf:
            if len(pdf.pages) < count:
                raise UnreadableError(path, DAMAGED)
            yield _bounded(pdf)
    except InputError:
        raise
    except LimitReachedError as error:
        raise limits.expands_too_far() from error
    except Exception as error:  # A damaged file can fail anywhere in the libraries.
        raise UnreadableError(path, DAMAGED) from error


def _checked_page_count(data: bytes, path: Path) -> int:
    """pdfminer unpacks a stream of any size. pypdf stops, so it goes first."""
    encrypted = UnreadableError(path, "the PDF is encrypted. Save a copy without its password.")
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
    except NotImplementedError as error:  # It takes a certificate or a plug-in.
        raise encrypted from error
    if reader.is_encrypted and not reader.decrypt(""):
        raise encrypted
    size = 0
    for generation, numbers in list(reader.xref.items()):
        for number in list(numbers):
            found = IndirectObject(number, generation, reader).get_object()
            if isinstance(found, StreamObject) and found.get("/Subtype") != "/Image":
                size += len(found.get_data())
                limits.check_expanded(size)
    return len(reader.pages)


def _bounded(pdf: pdfplumber.PDF) -> Iterator[BoundedPage]:
    bytes_drawn = 0
    for plain in pdf.pages:
        page = BoundedPage(pdf, plain.page_obj, plain.page_number)
        page.bytes_drawn = bytes_drawn
        yield page
        bytes_drawn = page.bytes_drawn
        page.close()


class _Canvas(PDFPageAggregator):
    def __init__(self, page: BoundedPage) -> None:
        super().__init__(page.pdf.rsrcmgr, page.page_number)
        self.page, self._marks, self._strokes = page, 0, 0

    def render_char(self, *args: Any, **kwargs: Any) -> float:
        self._count_mark()
        return super().render_char(*args, **kwargs)

    def begin_figure(self, *args: Any, **kwargs: Any) -> None:
        self._count_mark()
        super().begin_figure(*args, **kwargs)

    def paint_path(self, *args: Any, **kwargs: Any) -> None:
        self._strokes += 1
        if self._strokes <= MOST_STROKES:
            super().paint_path(*args, **kwargs)

    def _count_mark(self) -> None:
        self._marks += 1
        limits.check_page(self._marks, self.page.page_number)


class _Interpreter(PDFPageInterpreter):
    device: _Canvas

    def execute(self, streams: Sequence[object]) -> None:
        page = self.device.page
        for stream in map(stream_value, streams):
            if getattr(stream.get("Subtype"), "name", "") == "Image":  # Its size is unchecked.
                page.is_damaged = True
                return
            page.is_damaged |= _is_broken(stream)
            page.bytes_drawn += len(stream.get_data()) + _BYTES_OF_A_CALL
            limits.check_expanded(page.bytes_drawn)
        super().execute(streams)


def _is_broken(stream: PDFStream) -> bool:
    """pdfminer takes a stream that is missing, or that it cannot unpack, for an empty one."""
    if stream.objid is None or stream.genno is None:
        return True
    packed, filters = stream.get_rawdata(), stream.get_filters()
    if not (packed and filters and filters[0][0] in LITERALS_FLATE_DECODE):
        return False
    if stream.decipher:
        packed = stream.decipher(stream.objid, stream.genno, packed, stream.attrs)
    try:
        zlib.decompress(packed)
    except zlib.error:
        return True
    return False
