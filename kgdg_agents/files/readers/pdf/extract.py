"""A program that gives the words and rules of each page of a PDF, as PDFium finds them.

It has a process of its own because PDFium is not thread-safe, and because a small PDF can unpack
or draw itself to any size. It reads the PDF from standard input, and writes a NUL and
then its pages, marshalled: JSON spends a tenth of the time on spelling out numbers.
"""

import ctypes
import marshal
import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, groupby, pairwise
from typing import Any

import pypdfium2
from pypdfium2 import raw

_MOST_MEMORY = 2**30
# More make a drawing, in which no table is looked for.
_MOST_STROKES = 5000
# PDFium writes the hyphen at the end of a line as \x02, and no line break after it.
_WORD = re.compile(r"[^\s\x02]+\x02?|\x02")
_UNKNOWN = "\0"


def main(most_characters: int) -> Any:
    with suppress(ImportError, ValueError):  # Windows and macOS have no such limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    data = sys.stdin.buffer.read()
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        return {"fault": "encrypted" if is_locked else "damaged", "pages": []}
    is_sound = raw.FPDF_GetSecurityHandlerRevision(document.raw) >= 0 or _checksums_hold(data)
    pages: list[dict[str, Any]] = []
    for index in range(len(document)):
        try:
            page = document[index]
        except pypdfium2.PdfiumError:
            pages.append({"is_blank": True})
            is_sound = False
            continue
        text = page.get_textpage()
        if text.count_chars() > most_characters:
            pages.append({"is_too_long": True})
            break
        pages.append(_page(page, text))
        page.close()
    return {"fault": "" if is_sound else "damaged", "pages": pages}


def _checksums_hold(data: bytes) -> bool:
    """PDFium draws what it can of a damaged stream, and does not say so."""
    for start in re.finditer(rb">>\s*stream\r?\n(?=x[\x01\x5e\x9c\xda])", data):
        packed, stream = (
            data[start.end() : data.find(b"endstream", start.end())],
            zlib.decompressobj(),
        )
        try:
            stream.decompress(packed.rstrip(b"\r\n"), _MOST_MEMORY // 16)
        except zlib.error:
            return False
    return True


def _page(page: Any, text: Any) -> dict[str, Any]:
    """Measures are from the top left, with the page turned so that most of its text is level."""
    parts = list(_drawn(page.raw, pypdfium2.PdfMatrix()))
    # PDFium sorts a line from left to right, which puts a label in the margin into its sentence.
    order = {bytes(part): index for index, (part, _, _) in enumerate(parts)}
    found = sorted(_words(text.raw, text.count_chars()), key=lambda word: order.get(word[0], 0))
    words = [word[1:] for word in found]
    angles = Counter(word[-1] for word in words if word[-1] % 90 == 0)
    angle = max(angles, key=angles.__getitem__, default=0)
    turn = pypdfium2.PdfMatrix().rotate(angle).scale(1, -1)
    left, top, right, bottom = turn.on_rect(*page.get_bbox())
    turn = turn.translate(-left, -top)
    a, b, c, d, e, f = turn.get()
    level = []
    for word, x, y, (x1, y1, x2, y2), *style, own_angle in words:
        if own_angle == angle:
            end = max(a * x1 + c * y1, a * x2 + c * y2)
            level.append((word, a * x + c * y + e, end + e, b * x + d * y + f, *style))
    rules: list[tuple[float, ...]] = []
    pictures = 0.0
    for part, kind, matrix in parts:
        if kind == raw.FPDF_PAGEOBJ_IMAGE:
            pictures += abs(matrix.a * matrix.d - matrix.b * matrix.c)
        elif kind == raw.FPDF_PAGEOBJ_PATH and len(rules) < _MOST_STROKES:
            rules += _strokes(part, matrix.multiply(turn))
    return {
        "words": level,
        "rules": rules if len(rules) < _MOST_STROKES else [],
        "height": bottom - top,
        "pictured": pictures / max(1, (right - left) * (bottom - top)),
        "sideways": sum(len(word[0]) for word in words if word[-1] != angle),
        "is_blank": not parts,
    }


def _words(text: Any, count: int) -> Iterator[tuple[Any, ...]]:
    """Each word, or each part of one that has its own font. A call for each letter is too slow."""
    codes = map(partial(raw.FPDFText_GetUnicode, text), range(count))
    faults = map(partial(raw.FPDFText_HasUnicodeMapError, text), range(count))
    listed = list(map(chr, codes))
    for index in compress(range(count), faults):
        # TeX's bitmap fonts have no name and no map, but their codes are ASCII.
        if _style(text, index)[1] or not " " < listed[index] <= "~":
            listed[index] = _UNKNOWN
    letters = "".join(listed)
    x, y, box = ctypes.c_double(), ctypes.c_double(), raw.FS_RECTF()
    styles: dict[bytes, tuple[float, str, int]] = {}

    def owner(index: int) -> bytes:
        return bytes(raw.FPDFText_GetTextObject(text, index))

    for word in _WORD.finditer(letters):
        indices = range(*word.span())
        parts: list[tuple[bytes, Sequence[int]]] = [(owner(indices[0]), indices)]
        if len(indices) > 1 and parts[0][0] != owner(indices[-1]):
            parts = [(key, list(part)) for key, part in groupby(indices, owner)]
        for key, part in parts:
            first, last = part[0], part[-1]
            if key not in styles:
                styles[key] = _style(text, first)
            raw.FPDFText_GetCharOrigin(text, first, x, y)
            raw.FPDFText_GetLooseCharBox(text, last, box)
            corners = (box.left, box.bottom, box.right, box.top)
            # Typesetters print the hyphen of an option as a minus, which no shell takes.
            spelled = letters[first : last + 1].replace("\x02", "-").replace("\u2212", "-")
            # A character outside Unicode's first plane comes as two UTF-16 surrogates.
            if not spelled.isascii():
                spelled = spelled.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
            is_joined = first > indices[0]
            yield key, spelled or _UNKNOWN, x.value, y.value, corners, is_joined, *styles[key]


def _style(text: Any, index: int) -> tuple[float, str, int]:
    """The size, the font's name, and the angle in steps of ten degrees."""
    matrix, name = raw.FS_MATRIX(), ctypes.create_string_buffer(256)
    raw.FPDFText_GetMatrix(text, index, matrix)
    raw.FPDFText_GetFontInfo(text, index, name, len(name), None)
    size = abs(raw.FPDFText_GetFontSize(text, index)) * math.hypot(matrix.c, matrix.d)
    angle = round(math.degrees(math.atan2(matrix.b, matrix.a)), -1) % 360
    # A subset's name starts with six random letters.
    return round(size, 1), name.value.decode("latin-1").rpartition("+")[2], int(angle)


def _drawn(holder: Any, outer: Any, is_form: bool = False) -> Iterator[tuple[Any, int, Any]]:
    """Texts, paths and pictures in the order of drawing, with what puts each on the page."""
    count = raw.FPDFFormObj_CountObjects if is_form else raw.FPDFPage_CountObjects
    get = raw.FPDFFormObj_GetObject if is_form else raw.FPDFPage_GetObject
    own = raw.FS_MATRIX()
    for part in map(partial(get, holder), range(count(holder))):
        kind = raw.FPDFPageObj_GetType(part)
        if kind == raw.FPDF_PAGEOBJ_TEXT:
            yield part, kind, None
        elif raw.FPDFPageObj_GetMatrix(part, own):
            matrix = pypdfium2.PdfMatrix.from_raw(own).multiply(outer)
            is_inner = kind == raw.FPDF_PAGEOBJ_FORM
            yield from _drawn(part, matrix, True) if is_inner else [(part, kind, matrix)]


def _strokes(path: Any, matrix: Any) -> Iterator[tuple[float, float, float, float]]:
    """Its straight lines that run across or down."""
    x, y, points = ctypes.c_float(), ctypes.c_float(), []
    for index in range(min(raw.FPDFPath_CountSegments(path), _MOST_STROKES)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        points.append((*matrix.on_point(x.value, y.value), raw.FPDFPathSegment_GetType(segment)))
    for (x1, y1, _), (x2, y2, kind) in pairwise(points):
        width, height = abs(x2 - x1), abs(y2 - y1)
        if kind == raw.FPDF_SEGMENT_LINETO and min(width, height) < 0.5 and width + height > 2:
            yield min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


if __name__ == "__main__":
    sys.stdout.buffer.write(b"\0" + marshal.dumps(main(int(sys.argv[1]))))
