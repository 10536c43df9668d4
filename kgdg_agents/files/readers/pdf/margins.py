"""What a PDF prints around its text: headers, footers, page numbers and footnotes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile

from kgdg_agents.files.readers.pdf.lines import Printed

# A heading's font is larger than the text's by at least this.
LARGER = 1.12
_MARGIN = 0.15
_ONLY_A_NUMBER = re.compile(
    r"[-\u2013\u2014\s]*(page )?(\d{1,4}|[ivx]{1,6})( ?(of|/) ?\d+)?[-\u2013\u2014\s]*", re.I
)
_PAGE_NUMBER = re.compile(r"(?:^|(?<=page ))\d{1,4}\b|(?<= )\d{1,4}(?=( ?(of|/) ?\d+)?$)", re.I)
_FOOTNOTE = re.compile(r"\d|[*†‡]")
_SAME_OPENING = 20


def running_text(pages: Sequence[Sequence[Printed]], body: float) -> Iterator[Printed]:
    """`body` is the size of the text. Footnotes wait for a heading, so as to part no sentence."""
    dropped = set(map(id, _furniture(pages, body)))
    waiting: list[Printed] = []
    for page in pages:
        lines = [line for line in page if id(line) not in dropped]
        footnotes = _footnotes(lines, body)
        for line in lines[: len(lines) - len(footnotes)]:
            if line.size > body * LARGER:
                yield from waiting
                waiting = []
            yield line
        waiting += footnotes
    yield from waiting


def _footnotes(lines: Sequence[Printed], body: float) -> list[Printed]:
    small = list(takewhile(lambda x: 0 < x.size < 0.95 * body and x.height > 0.3, lines[::-1]))
    return list(dropwhile(lambda line: not _FOOTNOTE.match(line.text), small[::-1]))


def _furniture(pages: Sequence[Sequence[Printed]], body: float) -> Iterator[Printed]:
    rows: dict[int, list[Printed]] = defaultdict(list)
    for page in pages:
        for line in _in_margins(page):
            rows[round(line.top / 3)].append(line)
    for row in rows.values():
        signs = [_signs(line) for line in row]
        counts = Counter(sign for found in signs for sign in found)
        # A header that names the chapter changes, but keeps its place.
        runs = 2 * sum(any(counts[sign] > 1 for sign in found) for found in signs) > len(row)
        for line in row:
            is_small = line.size < body * LARGER or counts[line.text] == len(pages) > 2
            if is_small and (runs or _ONLY_A_NUMBER.fullmatch(line.text)):
                yield line


def _signs(line: Printed) -> set[str | int]:
    """What it would share with its like: its words, or a number that keeps step with the page."""
    steps = {int(number[0]) - line.page for number in _PAGE_NUMBER.finditer(line.text)}
    # Only a header that is in capitals is known by its start: "Delivery to this area costs" is not.
    return {line.text, *steps, *[line.text[:_SAME_OPENING]] * line.text.isupper()}


def _in_margins(page: Sequence[Printed]) -> Iterator[Printed]:
    """The few lines at the top and the bottom that a space sets apart from the rest."""
    down = sorted(page, key=lambda line: line.top)
    for lines in (down, down[::-1]):
        for count, (line, inner) in enumerate(zip(lines[:4], [*lines[1:5], None], strict=False), 1):
            if line.height > _MARGIN if lines is down else line.height < 1 - _MARGIN:
                break
            if not inner or max(inner.top - line.bottom, line.top - inner.bottom) > 0.8 * line.size:
                yield from lines[:count]
                break
