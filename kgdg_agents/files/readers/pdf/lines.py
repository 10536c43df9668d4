"""The printed lines of a PDF's page."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from kgdg_agents.files.readers.code import is_monospace
from kgdg_agents.files.text import printable, raised, tidy

# The narrowest space between words, as a share of the font's size.
_SPACE = 0.13
# Holds the place of a character that is not read, as a gap would look like a column's edge.
UNSEEN = "\0"
_BOLD = re.compile(r"bold|black|demi|medi(?!um)|(cm|sf)(ss)?bx|cmb\d", re.I)


@dataclass(slots=True)
class Word:
    text: str
    left: float
    right: float
    base: float
    # It is part of the word before, in another font or size.
    is_joined: bool
    size: float
    font: str
    is_monospace: bool = False


class TextSpan(NamedTuple):
    left: float
    right: float
    text: str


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
    # A table is bold if its first row is.
    is_bold: bool = False
    is_monospace: bool = False
    # Its words in the columns that they have in a monospace font.
    spaced: str = ""
    words: Sequence[TextSpan] = ()
    # A cell keeps its line breaks.
    rows: Sequence[list[str]] = ()
    # How far down its page it stands, from 0 to 1.
    height: float = 0.5


def words_of(page: dict[str, Any], monospace: Collection[str]) -> list[Word]:
    """Without what is struck out, and the marks of footnotes."""
    words = [Word(*word) for word in page["words"]]
    # PDFium may list an accent far from its letter.
    words = [w for w in words if w.is_joined or not unicodedata.combining(w.text[-1]) or w.text[1:]]
    for word in words:
        word.is_monospace = word.font in monospace
    for last, word in pairwise(words):
        rise = (last.base - word.base) / max(last.size, 1)
        # PDFium puts a space wherever the baseline moves, and keeps one that has no width.
        narrowest = _SPACE if abs(rise) > 0.1 else _SPACE / 4
        word.is_joined |= abs(word.left - last.right) < narrowest * last.size
        is_small = word.size < 0.85 * last.size and abs(word.left - last.right) < last.size
        if is_small and 0.2 < rise < 0.8 and word.text.isdecimal():
            # After a full stop it is a footnote's mark, which would hide the sentence's end.
            word.text = UNSEEN if last.text[-1] in ".,;:!?" else raised(word.text)
    for word in _struck(words, page["rules"]):
        word.text = UNSEEN
    return words


def monospace_fonts(pages: Sequence[dict[str, Any]]) -> set[str]:
    """A font shows it by its name, or by words whose letters all have one width."""
    widths: dict[str, dict[str, float]] = defaultdict(dict)
    for page in pages:
        for text, left, right, _, _, size, font in page.get("words", ()):
            if size and text.isascii() and text.lower() != text.upper():
                widths[font][text] = (right - left) / size / len(text)
    even = set(filter(is_monospace, widths))
    for font, found in widths.items():
        usual = median(found.values())
        alike = [text for text, width in found.items() if abs(width / max(usual, 0.4) - 1) < 0.01]
        if len(alike) > 0.8 * len(found) and len(set(map(len, alike))) > 2:
            even.add(font)
    return even


def _struck(words: Sequence[Word], rules: Sequence[Sequence[float]]) -> Iterator[Word]:
    by_middle = defaultdict(list)
    for word in words if rules else ():
        by_middle[round(word.base - 0.3 * word.size)].append(word)
    for left, top, right, _ in rules:
        crossed = [
            word
            for step in range(-2, 3)
            for word in by_middle[round(top) + step]
            if left < (word.left + word.right) / 2 < right
            if abs(word.base - 0.3 * word.size - top) < 0.15 * word.size
        ]
        if sum(len(word.text) for word in crossed) > 1:
            width = max(word.right for word in crossed) - min(word.left for word in crossed)
            if abs(right - left - width) < crossed[0].size:  # A chart's grid runs on.
                yield from crossed


def lines_of(words: Sequence[Word]) -> list[list[Word]]:
    """In the order in which they were drawn."""
    lines: list[list[Word]] = []
    for last, word in zip([None, *words], words, strict=False):
        # A subscript is far from the superscript before it, but near the line's start.
        near = (last, lines[-1][0]) if last else ()
        is_level = any(abs(word.base - x.base) < 0.7 * max(word.size, x.size) for x in near)
        if not (last and is_level and word.right > last.left):
            lines.append([])
        lines[-1].append(word)
    return lines


def is_bold(words: Sequence[Word]) -> bool:
    return all(map(_BOLD.search, {word.font for word in _worded(words) or words}))


def _worded(words: Sequence[Word]) -> list[Word]:
    """Those with a letter or a digit, since bare signs often come from another font."""
    return [word for word in words if word.text[0].isalnum() or any(map(str.isalnum, word.text))]


def printed(words: Sequence[Word], page: int, page_height: float) -> Printed:
    lengths: dict[float, int] = defaultdict(int)
    for word in words:
        lengths[word.size] += len(word.text)
    size = max(lengths, key=lengths.__getitem__)
    usual = next(word for word in words if word.size == size)
    letter = max(1, (usual.right - usual.left) / len(usual.text))
    spaced, spans = words[0].text, [TextSpan(words[0].left, words[0].right, words[0].text)]
    for last, word in pairwise(words):
        space = word.left - last.right
        if word.is_joined and space < 2 * _SPACE * size:
            spans[-1] = TextSpan(spans[-1].left, word.right, spans[-1].text + word.text)
        else:
            spans.append(TextSpan(word.left, word.right, word.text))
        spaced += " " * min(80, round(space / letter)) + word.text
    if not spaced.isprintable():
        spans = [TextSpan(left, right, printable(text)) for left, right, text in spans]
    worded, top = _worded(words), usual.base - 0.8 * size
    return Printed(
        page,
        tidy(" ".join(span.text for span in spans)),
        spans[0].left,
        spans[-1].right,
        top,
        top + size,
        size,
        is_bold=is_bold(words),
        is_monospace=(all if worded else any)(word.is_monospace for word in worded or words),
        spaced=printable(spaced),
        words=spans,
        height=usual.base / max(page_height, 1),
    )
