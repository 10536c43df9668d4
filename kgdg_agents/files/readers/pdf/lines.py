"""The printed lines of a PDF's page."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from kgdg_agents.files.readers.code import is_monospace
from kgdg_agents.files.text import raised, tidy

# The narrowest space between words, as a share of the font's size.
SPACE = 0.13
# Holds the place of a character that is not read, as a gap would look like a column's edge.
UNSEEN = "\0"
_NARROW = set("fijlrt")
_BOLD = re.compile(r"bold|black|demi|medi(?!um)|(cm|sf)(ss)?bx|cmb\d", re.I)
# How pdfminer spells a glyph whose font does not say which character it is.
_UNKNOWN_GLYPH = re.compile(r"\(cid:\d+\)|[\x00-\x08\ud800-\udfff]")


class Span(NamedTuple):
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
    # Of a table, it is the first row that counts.
    is_bold: bool = False
    is_monospace: bool = False
    # Its words in the columns that they have in a monospace font.
    spaced: str = ""
    words: Sequence[Span] = ()
    # A cell keeps its line breaks.
    rows: Sequence[list[str]] = ()
    # How far down its page it stands, from 0 to 1.
    height: float = 0.5


def is_level(char: Any) -> bool:
    """A watermark is aslant, and a label in the margin stands on end."""
    across, up = char["matrix"][:2]
    return bool(char["upright"] and abs(up) < 0.1 * abs(across))


def has_unknown_letters(page: Any) -> bool:
    """Beyond the odd symbol, which most fonts leave unnamed."""
    return 5 * sum(bool(_UNKNOWN_GLYPH.match(c["text"])) for c in page.chars) > len(page.chars)


def readable_part(page: Any) -> Any:
    """The page without its watermark, what is struck out, and the marks of its footnotes."""
    chars = [char for char in page.chars if is_level(char)]
    for char in chars:
        # Typesetters print the hyphen of an option as a minus, which no shell takes.
        char["text"] = _UNKNOWN_GLYPH.sub(UNSEEN, char["text"]).replace("\u2212", "-")
    _mark_monospace(chars)
    _mark_superscripts(chars)
    for char in _struck(page, chars):
        char["text"] = char["text"] if char["text"].isspace() else UNSEEN
    kept = set(map(id, chars))
    return page.filter(lambda part: part["object_type"] != "char" or id(part) in kept)


def _mark_monospace(chars: Sequence[Any]) -> None:
    """A font shows it by its name, or by narrow letters that are as wide as the rest."""
    widths: dict[str, dict[str, float]] = defaultdict(dict)
    for char in chars:
        if char["text"].isascii() and char["text"].isalpha() and char["size"]:
            widths[str(char["fontname"])][char["text"]] = char["width"] / char["size"]
    even = {
        font
        for font, found in widths.items()
        if found.keys() & _NARROW and found.keys() - _NARROW
        if min(found.values()) > max(0.4, 0.98 * max(found.values()))
    }
    for char in chars:
        char["is_monospace"] = str(char["fontname"]) in even or is_monospace(_font(char))


def _mark_superscripts(chars: Sequence[Any]) -> None:
    for index, (base, char) in enumerate(pairwise(chars), 1):
        if char["size"] < 0.85 * base["size"] and 0 <= char["x0"] - base["x0"] < 2 * base["size"]:
            while index < len(chars) and _is_raised_digit(chars[index], base):
                digit = chars[index]
                # After a full stop it is a footnote's mark, which would hide the sentence's end.
                digit["text"] = UNSEEN if base["text"] in set(".,;:!?") else raised(digit["text"])
                index += 1


def _is_raised_digit(char: Any, base: Any) -> bool:
    rise = (base["bottom"] - char["bottom"]) / max(base["size"], 1)
    return bool(char["text"].isdecimal() and 0.2 < rise < 0.8 and char["x0"] >= base["x0"])


def _struck(page: Any, chars: Sequence[Any]) -> Iterator[Any]:
    by_middle = defaultdict(list)
    for char in chars:
        by_middle[round(_middle(char))].append(char)
    for stroke in (*page.lines, *page.rects):
        if stroke["height"] > 1.5:
            continue
        middle = (stroke["top"] + stroke["bottom"]) / 2
        crossed = [
            char
            for step in range(-2, 3)
            for char in by_middle[round(middle) + step]
            if stroke["x0"] < (char["x0"] + char["x1"]) / 2 < stroke["x1"]
            if abs(middle - _middle(char)) < 0.15 * char["size"]
        ]
        if len(crossed) > 1:
            width = max(char["x1"] for char in crossed) - min(char["x0"] for char in crossed)
            if stroke["width"] < width + crossed[0]["size"]:  # A chart's grid runs on.
                yield from crossed


def _middle(char: Any) -> float:
    """Of a small letter. It is taken from the baseline, as fonts differ in their boxes."""
    return float(char["bottom"] - (char["matrix"][5] - char["y0"]) - 0.3 * char["size"])


def goes_on(last: Any, word: Any) -> bool:
    shared = min(last["bottom"], word["bottom"]) - max(last["top"], word["top"])
    return bool(shared > 0.3 * min(last["height"], word["height"]) and word["x1"] > last["x0"])


def is_bold(chars: Sequence[Any]) -> bool:
    return all(_BOLD.search(_font(char)) for char in _letters(chars))


def _is_in_monospace(chars: Sequence[Any]) -> bool:
    """TeX takes some of code's signs from other fonts, so a line of signs needs only one."""
    letters = [char["is_monospace"] for char in chars if char["text"].isalnum()]
    return all(letters) if letters else any(char["is_monospace"] for char in chars)


def _letters(chars: Sequence[Any]) -> Sequence[Any]:
    """Signs are often taken from another font."""
    return [char for char in chars if char["text"].isalnum()] or chars


def _font(char: Any) -> str:
    # A subset's name starts with six random letters.
    return str(char["fontname"]).rpartition("+")[2]


def printed_line(page: Any, words: Sequence[Any]) -> Printed:
    chars = [char for word in words for char in word["chars"]]
    size = Counter(round(char["size"], 1) for char in chars).most_common(1)[0][0]
    usual = next(char for char in chars if round(char["size"], 1) == size)
    spaced = words[0]["text"]
    spans = [Span(words[0]["x0"], words[0]["x1"], spaced)]
    for last, word in pairwise(words):
        space = word["x0"] - last["x1"]
        if space > SPACE * size:
            spans.append(Span(word["x0"], word["x1"], word["text"]))
        else:
            spans[-1] = Span(spans[-1].left, word["x1"], spans[-1].text + word["text"])
        spaced += " " * min(80, round(space / max(usual["width"], 1))) + word["text"]
    spans = [span._replace(text=span.text.replace(UNSEEN, "")) for span in spans]
    return Printed(
        page.page_number,
        tidy(" ".join(span.text for span in spans)),
        spans[0].left,
        spans[-1].right,
        usual["top"],
        usual["bottom"],
        size,
        is_bold=is_bold(chars),
        is_monospace=_is_in_monospace(chars),
        spaced=spaced.replace(UNSEEN, ""),
        words=spans,
        height=(usual["top"] - page.bbox[1]) / page.height,
    )
