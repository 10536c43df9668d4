"""A PDF's blocks. It has only lines, so their fonts and places must say what each is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from kgdg_agents.files.blocks import BOLD_LEVEL, Block, Spot
from kgdg_agents.files.outline import LEADERS, may_be_bold_heading
from kgdg_agents.files.pdf_pages import Printed, printed_pages
from kgdg_agents.files.plain import LIST_MARKER, Line, line_blocks, opens_block
from kgdg_agents.files.rows import looks_headed, table_blocks
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.files.text import Notes

_PAGE_NUMBER = re.compile(r"\W*(page )?(\d+|[ivx]{1,6})( ?(of|/) ?\d+)?\W*", re.I)
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_BROKEN_WORD = re.compile(r"([^\W\d_]+)[-\u00ad\u2010]$")
# Word draws its bullets from a symbol font's private characters.
_BULLET = re.compile(r"[\uf000-\uf0ff•◦▪●‣]\s*|[\u2013\u2217·]\s+")
_MARGIN = 0.15
_LARGER = 1.12
_MOST_WORDS_OF_A_HEADING = 30


def read_pdf(path: Path, role: str, notes: Notes) -> list[Block]:
    pages = printed_pages(path, role, notes)
    sizes: Counter[float] = Counter()
    for line in (line for page in pages for line in page if not line.rows):
        sizes[line.size] += len(line.text) * (1 if line.is_monospace else 10)
    body = max(sizes, key=sizes.__getitem__, default=0)
    lines = list(_without_furniture(pages, body))
    return list(_Typesetting(lines, body).blocks())


def _without_furniture(pages: Sequence[Sequence[Printed]], body: float) -> Iterator[Printed]:
    """Without page numbers, and the headers and footers that run from page to page."""
    rows: dict[int, list[Printed]] = defaultdict(list)
    for page in pages:
        for line in _in_margins(page):
            rows[round(line.top / 3)].append(line)
    dropped: set[int] = set()
    for row in rows.values():
        names = [re.sub(r"[\d\W]+|\b[ivx]+\b", "", line.text) for line in row]
        counts = Counter(names)
        # A header that names the chapter changes, but keeps its place.
        runs = 2 * sum(counts[name] > 1 for name in names) > len(row)
        for line in row:
            is_small = line.size < body * _LARGER or counts[names[0]] == len(pages) > 2
            if is_small and (runs or _PAGE_NUMBER.fullmatch(line.text)):
                dropped.add(id(line))
    return (line for page in pages for line in page if id(line) not in dropped)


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


class _Typesetting:
    """What is usual in this document, against which each line is judged."""

    def __init__(self, lines: Sequence[Printed], body: float) -> None:
        self._lines, self._body = lines, body
        text = [line for line in lines if line.size == body]
        steps = Counter(round(b.top - a.top) for a, b in pairwise(text) if not has_stop(a.text))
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
                yield from _table(run)
            elif self._is_code(first):
                yield _code(run)
            else:
                block = self._prose(run)
                if before and not block.level and self._is_close(before[-1], first):
                    is_set_in = first.left > before[-1].left + 1
                    block.gap = "\n\n" if is_set_in or self._is_large(before[-1]) else "\n"
                yield block

    def _prose(self, run: Sequence[Printed]) -> Block:
        first, lines = run[0], self._rejoined(run)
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
        # In steps, as bullets of one list differ by a hair. Another column starts anew.
        block.depth = round(first.left / self._body) if first.left < 250 else 0
        return block

    def _rejoined(self, run: Sequence[Printed]) -> list[tuple[Spot, str]]:
        lines: list[tuple[Spot, str]] = []
        for line in run:
            text = line.text
            if lines and (broken := _BROKEN_WORD.search(lines[-1][1][-50:])):
                end, _, text = text.partition(" ")
                spot, before = lines[-1]
                lines[-1] = (spot, before[:-1] + "-" * self._keeps_hyphen(broken[1], end) + end)
            if text:
                lines.append((_spot(line), text))
        return lines

    def _keeps_hyphen(self, start: str, end: str) -> bool:
        """The document's other words tell "well-known" from "exam-ple"."""
        rest = _WORD.match(end)
        if not rest or (end[0].isupper() and not start.isupper()):
            return True
        start, end = start.lower(), rest[0].lower()
        if start + end in self._words:
            return False
        return f"{start}-{end}" in self._words or "-" in end or self._words >= {start, end}

    def _goes_on(self, run: Sequence[Printed], line: Printed) -> bool:
        last = run[-1]
        if last.rows or line.rows:  # A table that the page broke.
            widths = {len(table.rows[0]) if table.rows else 0 for table in (last, line)}
            return len(widths) == 1 and line.page == last.page + 1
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
        if is_open and line.text[0].islower() and not last.text.islower():
            return True
        if line.is_bold != all(x.is_bold for x in run[-2:]) and not (is_open and is_full):
            return False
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


def _column(line: Printed) -> tuple[int, int]:
    return line.page, round(line.left / 60)


def _spot(line: Printed) -> Spot:
    return f", page {line.page}"


def _code(run: Sequence[Printed]) -> Block:
    left = min(line.left for line in run)
    lines: list[tuple[Spot, str]] = []
    for last, line in zip([run[0], *run], run, strict=False):
        if line.page == last.page and line.top - last.top > 1.7 * line.size:
            lines.append((_spot(line), ""))
        width = max(1, (line.right - line.left) / len(line.spaced))
        lines.append((_spot(line), " " * min(80, round((line.left - left) / width)) + line.spaced))
    return Block("code", lines)


def _table(parts: Sequence[Printed]) -> Iterator[Block]:
    header = parts[0].rows[0]
    rows = [
        (_spot(part), row) for part in parts for row in part.rows if row is header or row != header
    ]
    return table_blocks(rows, looks_headed([cells for _, cells in rows]))
