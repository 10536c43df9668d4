"""A PDF's blocks. It has only lines, so their fonts and places must say what each is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from spellchecker import SpellChecker

from kgdg_agents.files.blocks import BOLD_LEVEL, Block, Spot
from kgdg_agents.files.readers.outline import LEADERS, may_be_bold_heading
from kgdg_agents.files.readers.pdf.lines import Printed
from kgdg_agents.files.readers.pdf.pages import printed_pages
from kgdg_agents.files.readers.plain import LIST_MARKER, Line, line_blocks, opens_block
from kgdg_agents.files.rows import looks_headed, table_blocks
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.files.text import Notes, tidy

_LABEL = re.compile(r"[A-Za-z]+ (\d{1,2}|[A-Z]|[IVX]+)")
_OPEN_ADDRESS = re.compile(r"(https?:(//)?|www\.|(://|[\s(]\.?/)\S*/|://\S*-)$")
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_BROKEN_WORD = re.compile(r"([^\W_]+(?:-[^\W_]+)*)[-\u00ad\u2010]$")
# Word draws its bullets from a symbol font's private characters.
_BULLET = re.compile(r"[\uf000-\uf0ff•◦▪●‣]\s*|[\u2013\u2217·]\s+")
_MOST_LINES_BETWEEN_ENTRIES = 4
_MOST_BLOCKS_OF_A_COVER = 6
_MOST_WORDS_OF_A_HEADING = 30
# A heading's font is larger than the text's by at least this.
_LARGER = 1.12
_MARGIN = 0.15
_ONLY_A_NUMBER = re.compile(
    r"[-\u2013\u2014\s]*(page )?(\d{1,4}|[ivx]{1,6})( ?(of|/) ?\d+)?[-\u2013\u2014\s]*", re.I
)
_PAGE_NUMBER = re.compile(r"(?:^|(?<=page ))\d{1,4}\b|(?<= )\d{1,4}(?=( ?(of|/) ?\d+)?$)", re.I)
_SAME_OPENING = 20


def read_pdf(path: Path, notes: Notes) -> list[Block]:
    pages = printed_pages(path, notes)
    notes.pages[path] = len(pages)
    sizes: Counter[float] = Counter()
    for line in (line for page in pages for line in page if not line.rows):
        sizes[line.size] += len(line.text) * (1 if line.is_monospace else 10)
    body = max(sizes, key=sizes.__getitem__, default=0)
    dropped = set(map(id, _furniture(pages, body)))
    lines = [line for page in pages for line in page if id(line) not in dropped]
    blocks = _with_labels_joined(_Typesetting(lines, body).blocks())
    if len(pages) > 2:
        _settle_cover(blocks)
    _mark_contents(blocks)
    return blocks


def _with_labels_joined(blocks: Iterable[Block]) -> list[Block]:
    """A label such as "Chapter 3" is often printed over its title."""
    joined: list[Block] = []
    for block in blocks:
        if joined and 0 < block.level <= joined[-1].level and _LABEL.fullmatch(joined[-1].text):
            block.lines[:0] = joined.pop().lines
        joined.append(block)
    return joined


def _settle_cover(blocks: Sequence[Block]) -> None:
    """A cover prints the author and the date large too, but they head nothing."""
    first = [block for block in blocks if block.spot == blocks[0].spot]
    headings = [block for block in first if block.level]
    is_bare = all(b.level or (b.is_prose and not has_stop(b.text)) for b in first)
    if headings and is_bare and len(first) <= _MOST_BLOCKS_OF_A_COVER:
        title = min(headings, key=lambda block: block.level)
        for block in headings:
            if block is not title:
                block.kind, block.level = "paragraph", 0


def _mark_contents(blocks: Sequence[Block]) -> None:
    """A few lines between entries of the contents are entries too, which lack their dots."""
    dotted = [index for index, block in enumerate(blocks) if block.kind == "contents"]
    for start, end in pairwise(dotted):
        between = blocks[start + 1 : end]
        if sum(len(block.lines) for block in between) <= _MOST_LINES_BETWEEN_ENTRIES:
            for block in between:
                block.kind, block.level = "contents", 0


class _Typesetting:
    """What is usual in this document, against which each line is judged."""

    def __init__(self, lines: Sequence[Printed], body: float) -> None:
        self._lines, self._body = lines, body
        text = [line for line in lines if line.size == body]
        wrapped = [(a, b) for a, b in pairwise(text) if b.text[0].islower() and a.text[-1] != "."]
        steps = Counter(round(b.top - a.top) for a, b in wrapped)
        usual = [step for step, _ in steps.most_common() if 0.9 * body < step < 2.5 * body]
        self._leading = usual[0] if usual else 1.2 * body
        self._has_code = not all(line.is_monospace or line.rows for line in lines)
        larger = {round(line.size) for line in lines if self._is_large(line)}
        self._levels = {size: n for n, size in enumerate(sorted(larger, reverse=True), 1)}
        whole = re.sub(r"\b\w+[-\u00ad\u2010]\n\w+", " ", "\n".join(line.text for line in lines))
        self._words = set(_WORD.findall(whole.lower()))
        self._rights: dict[tuple[int, int], float] = defaultdict(float)
        for line in text:
            self._rights[_column(line)] = max(self._rights[_column(line)], line.right)

    def blocks(self) -> Iterator[Block]:
        runs: list[list[Printed]] = []
        for line in self._lines:
            if runs and self._goes_on(runs[-1], line):
                runs[-1].append(line)
            else:
                runs.append([line])
        for before, run in zip([None, *runs], runs, strict=False):
            first = run[0]
            if first.rows:
                yield from self._table(run)
            elif self._is_code(first):
                yield _code(run)
            else:
                block = self._prose(run)
                if before and not block.level and self._is_close(before[-1], first):
                    is_set_in = first.left > before[-1].left + 1
                    block.gap = "\n\n" if is_set_in or self._is_large(before[-1]) else "\n"
                yield block

    def _prose(self, run: Sequence[Printed]) -> Block:
        first, lines = run[0], self._rejoined((_spot(line), line.text) for line in run)
        text = " ".join(text for _, text in lines)
        if LEADERS.search(text):
            return Block("contents", lines)
        if self._is_large(first) and len(text.split()) <= _MOST_WORDS_OF_A_HEADING:
            return Block(
                "heading", lines, level=min(self._levels[round(first.size)], BOLD_LEVEL - 1)
            )
        is_bold = all(line.is_bold for line in run) and (
            may_be_bold_heading(text) or text[-1] == "?"
        )
        if is_bold and not _BULLET.match(text):
            return Block("heading", lines, level=BOLD_LEVEL)
        spot, opening = lines[0]
        if bullet := _BULLET.match(opening):
            opening = f"- {opening[bullet.end() :]}"
        block = next(line_blocks([Line(spot, opening, 0, 0)]), None)
        if not block or block.level:
            return Block("paragraph", lines)
        block.lines += lines[1:]
        # Rounded, as the bullets of a list differ slightly. Far to the right is another column.
        block.depth = round(first.left / self._body) if first.left < 250 else 0
        return block

    def _table(self, parts: Sequence[Printed]) -> Iterator[Block]:
        header = parts[0].rows[0]
        rows = [
            (_spot(part), list(map(self._cell, row)))
            for part in parts
            for row in part.rows
            if row is header or row != header
        ]
        return table_blocks(rows, parts[0].is_bold or looks_headed([cells for _, cells in rows]))

    def _cell(self, text: str) -> str:
        lines = self._rejoined((0, tidy(line)) for line in text.split("\n"))
        return " ".join(text for _, text in lines)

    def _rejoined(self, printed: Iterable[tuple[Spot, str]]) -> list[tuple[Spot, str]]:
        lines: list[tuple[Spot, str]] = []
        for spot, text in printed:
            if lines and _OPEN_ADDRESS.search(lines[-1][1][-200:]) and _goes_on_address(text):
                end, _, text = text.partition(" ")
                lines[-1] = (lines[-1][0], lines[-1][1] + end)
            elif lines and (broken := _BROKEN_WORD.search(lines[-1][1][-50:])):
                end, _, text = text.partition(" ")
                start, before = lines[-1]
                lines[-1] = (start, before[:-1] + "-" * self._keeps_hyphen(broken[1], end) + end)
            if text:
                lines.append((spot, text))
        return lines

    def _keeps_hyphen(self, start: str, end: str) -> bool:
        """The document's other words, or else English, tell "well-known" from "exam-ple"."""
        rest = _WORD.match(end)
        if not (rest and start.isalpha()) or (end[0].isupper() and not start.isupper()):
            return True
        start, end = start.lower(), rest[0].lower()
        if start + end in self._words:
            return False
        if f"{start}-{end}" in self._words or "-" in end:
            return True
        if min(len(start), len(end)) < 3 or start + end in _english():
            return False
        return all(part in self._words or part in _english() for part in (start, end))

    def _goes_on(self, run: Sequence[Printed], line: Printed) -> bool:
        last = run[-1]
        if last.rows or line.rows:  # A table that the page broke.
            widths = {len(table.rows[0]) if table.rows else 0 for table in (last, line)}
            is_another = line.is_bold and line.rows[:1] != run[0].rows[:1]
            return len(widths) == 1 and line.page == last.page + 1 and not is_another
        is_close, turns = self._is_close(last, line), line.page != last.page or line.top < last.top
        if self._is_code(run[0]):
            return self._is_code(line)
        if abs(line.size - last.size) > 0.1 * last.size or LEADERS.search(last.text):
            return False
        if self._is_large(last):
            return is_close and not LIST_MARKER.match(line.text) and not line.text[0].isdigit()
        is_full = self._is_full(last, line)
        if self._is_code(line) and (last.text.endswith(":") or not (is_full and is_close)):
            return False
        if _BULLET.match(line.text) or not (is_close or turns):
            return False
        is_open = not has_stop(last.text) and not last.text.endswith(":")
        if opens_block(line.text) and not (
            is_open and is_full and line.text[0].isdigit() and not opens_block(run[0].text)
        ):
            return False
        if line.is_bold != all(x.is_bold for x in run[-2:]) and not (is_open and is_full):
            return False
        is_broken = _BROKEN_WORD.search(last.text[-2:])
        if is_broken or (is_open and line.text[0].islower() and not last.text.islower()):
            return True
        hangs = len(run) == 1 and (_BULLET.match(last.text) or opens_block(last.text))
        is_set_in = not turns and not hangs and line.left > last.left + line.size / 2
        return is_full and (is_open or not is_set_in)

    def _is_close(self, last: Printed, line: Printed) -> bool:
        leading = max(self._leading * last.size / max(self._body, 1), 1.2 * last.size)
        return line.page == last.page and 0 <= line.top - last.top <= 1.15 * leading + 0.5

    def _is_full(self, last: Printed, line: Printed) -> bool:
        """Whether the next line's first word had no room on it."""
        word = (line.right - line.left) * (len(line.text.split()[0]) + 2) / len(line.text)
        page, place = _column(last)
        right = max(self._rights.get((page, place + step), 0) for step in (-1, 0, 1))
        return last.right + word > right and last.right - last.left > 10 * last.size

    def _is_code(self, line: Printed) -> bool:
        return line.is_monospace and self._has_code and not self._is_large(line)

    def _is_large(self, line: Printed) -> bool:
        return line.size > self._body * _LARGER and any(map(str.isalpha, line.text))


@cache
def _english() -> SpellChecker:
    return SpellChecker()


def _goes_on_address(text: str) -> bool:
    """An address or a path may be broken after a slash, but it may also end in one."""
    return bool(re.match(r"[^\s(]*[/=_.][^\s.,)]|[^\s(]+/|[^\s(]+\)", text))


def _column(line: Printed) -> tuple[int, int]:
    return line.page, round(line.left / 60)


def _spot(line: Printed) -> Spot:
    return f", page {line.page}"


def _code(run: Sequence[Printed]) -> Block:
    left = min(line.left for line in run)
    lines: list[tuple[Spot, str]] = []
    for last, line in zip([run[0], *run], run, strict=False):
        if line.page == last.page and line.top - last.top > 1.95 * line.size:
            lines.append((_spot(line), ""))
        width = max(1, (line.right - line.left) / len(line.spaced))
        lines.append((_spot(line), " " * min(80, round((line.left - left) / width)) + line.spaced))
    return Block("code", lines)


def _furniture(pages: Sequence[Sequence[Printed]], body: float) -> Iterator[Printed]:
    """Running headers and footers, and page numbers."""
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
            is_small = line.size < body * _LARGER or counts[line.text] == len(pages) > 2
            if is_small and (runs or _ONLY_A_NUMBER.fullmatch(line.text)):
                yield line


def _signs(line: Printed) -> set[str | int]:
    """What running headers share: their words, or a number that keeps step with the page."""
    steps = {int(number[0]) - line.page for number in _PAGE_NUMBER.finditer(line.text)}
    # A shared opening counts only in capitals, since ordinary sentences may open alike.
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
