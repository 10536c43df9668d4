"""A PDF's tables: those with ruled cells, and those that only line up in columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from kgdg_agents.files.readers.outline import LEADERS
from kgdg_agents.files.readers.pdf.lines import Printed, TextSpan, Word, is_bold, lines_of, printed

# What stands apart before an item, a heading or a question.
_MARKER = re.compile(r"\W|\(?\w{1,3}[.)]|\d{1,2}(\.\d{1,2})*\.?|[QA]\d*:|o")
# The narrowest space between columns, and the widest between rows, as shares of the font's size.
GUTTER, _ROW_SPACE = 0.85, 4
_MOST_COLUMNS = 50
# Rules that are this near, in points, meet.
_SNAP = 3


class _Rule(NamedTuple):
    at: float
    start: float
    end: float


class _Box(NamedTuple):
    top: float
    left: float
    bottom: float
    right: float


def ruled_tables(
    words: list[Word], strokes: Sequence[Sequence[float]], page: int
) -> Iterator[Printed | list[Word]]:
    """The tables, and the runs of words between them."""
    across = _rules([_Rule(y1, x1, x2) for x1, y1, x2, y2 in strokes if x2 - x1 > y2 - y1])
    down = _rules([_Rule(x1, y1, y2) for x1, y1, x2, y2 in strokes if x2 - x1 < y2 - y1])
    across, down = _framed(across, down)
    cells: dict[_Box, list[Word]] = {}
    for word in words if len(across) > 2 and len(down) > 2 else ():
        if box := _box_around(word, across, down):
            cells.setdefault(box, []).append(word)
    frames: list[list[_Box]] = []
    for box in sorted(cells):
        near = [frame for frame in frames if any(_meet(box, other) for other in reversed(frame))]
        frames = [frame for frame in frames if frame not in near]
        frames.append([*(other for frame in near for other in frame), box])
    tables: dict[int, Printed] = {}
    for frame in frames:
        if table := _table({box: cells[box] for box in frame}, page):
            tables |= {id(word): table for box in frame for word in cells[box]}
    given = set()
    for table, run in groupby(words, lambda word: tables.get(id(word))):
        if not table:
            yield list(run)
        elif id(table) not in given:
            given.add(id(table))
            yield table


def _rules(strokes: list[_Rule]) -> list[_Rule]:
    """A rule is often drawn a cell at a time, or as a thin box."""
    at, snapped = float("-inf"), []
    for stroke in sorted(strokes):
        at = at if stroke.at - at < _SNAP else stroke.at
        snapped.append(stroke._replace(at=at))
    rules: list[_Rule] = []
    for rule in sorted(snapped):
        if rules and rules[-1].at == rule.at and rule.start < rules[-1].end + _SNAP:
            rules[-1] = rules[-1]._replace(end=max(rule.end, rules[-1].end))
        else:
            rules.append(rule)
    return rules


def _framed(across: list[_Rule], down: list[_Rule]) -> tuple[list[_Rule], list[_Rule]]:
    """With the outer rules of each grid, which many tables leave out."""
    ends, sides = [], []
    for at, top, bottom in down:
        level = (rule for rule in across if top - _SNAP < rule.at < bottom + _SNAP)
        met = [rule for rule in level if rule.start - _SNAP < at < rule.end + _SNAP]
        if len(met) > 1:
            left, right = max(rule.start for rule in met), min(rule.end for rule in met)
            ends += [_Rule(top, left, right), _Rule(bottom, left, right)]
            if all(abs(rule.start - left) + abs(rule.end - right) < _SNAP for rule in met):
                sides += [_Rule(left, top, bottom), _Rule(right, top, bottom)]
    return _rules([*across, *ends]), _rules([*down, *sides])


def _box_around(word: Word, across: Sequence[_Rule], down: Sequence[_Rule]) -> _Box | None:
    x, y = word.left + 1, word.base - 0.3 * word.size
    sides = [rule for rule in down if rule.start < y < rule.end]
    index = sum(rule.at < x for rule in sides)
    if not 0 < index < len(sides):
        return None
    left, right = sides[index - 1 : index + 1]
    levels = [r.at for r in across if r.start < left.at + _SNAP and r.end > right.at - _SNAP]
    index = sum(level < y for level in levels)
    if not 0 < index < len(levels):
        return None
    return _Box(levels[index - 1], left.at, levels[index], right.at)


def _meet(a: _Box, b: _Box) -> bool:
    is_level = a.top < b.bottom and b.top < a.bottom  # Empty cells may stand between them.
    is_over = a.top <= b.bottom and b.top <= a.bottom and a.left <= b.right and b.left <= a.right
    return is_over or (is_level and (a.top == b.top or a.bottom == b.bottom))


def _table(cells: dict[_Box, list[Word]], page: int) -> Printed | None:
    """A cell that reaches down over several rows stands in each."""
    tops, lefts = sorted({box.top for box in cells}), sorted({box.left for box in cells})
    rows = [[""] * len(lefts) for _ in tops]
    for box, words in cells.items():
        text = "\n".join(printed(line, page, 1).text for line in lines_of(words))
        for top, row in zip(tops, rows, strict=True):
            if box.top <= top < box.bottom:
                row[lefts.index(box.left)] = text
    # The lines of a drawing, which may be hidden, run through the words.
    crossed = sum(word.right > box.right + _SNAP for box, words in cells.items() for word in words)
    if sum(sum(map(bool, row)) > 1 for row in rows) < 2 or crossed > len(rows):
        return None
    head = [word for box, words in cells.items() if box.top == tops[0] for word in words]
    right, bottom = max(box.right for box in cells), max(box.bottom for box in cells)
    return Printed(page, "", lefts[0], right, tops[0], bottom, is_bold=is_bold(head), rows=rows)


def with_aligned_tables(lines: Sequence[Printed]) -> Iterator[Printed]:
    index = 0
    while index < len(lines):
        grid, end = _Grid(), index
        if _may_open_a_table(lines[index]):
            while end < len(lines) and grid.takes(lines[end]):
                end += 1
        table, length = grid.table()
        yield from [table] if table else lines[index : index + length]
        index += length


def _may_open_a_table(line: Printed) -> bool:
    cells = _cells(line, ())
    is_item = len(cells) == 2 and _MARKER.fullmatch(cells[0].text)
    is_header = len(cells) == 2 and line.height < 0.1 and cells[1].text.isdecimal()
    return len(cells) > 1 and not (is_item or is_header or line.is_monospace)


def _cells(line: Printed, columns: Sequence[TextSpan]) -> list[TextSpan]:
    cells = list(line.words[:1])
    for word in line.words[1:]:
        space = (word.left - cells[-1].right) / max(line.size, 1)
        opens_column = space > GUTTER / 2 and any(abs(word.left - c.left) < 1 for c in columns)
        if space > GUTTER or opens_column:
            cells.append(word)
        else:
            cells[-1] = TextSpan(cells[-1].left, word.right, f"{cells[-1].text} {word.text}")
    return cells


class _Cell(NamedTuple):
    span: TextSpan
    line: Printed


class _Grid:
    """Cells are drawn one after the other, so a step back to the left starts a new row."""

    def __init__(self) -> None:
        self._columns: list[TextSpan] = []
        self._rows: list[list[_Cell]] = []

    def takes(self, line: Printed) -> bool:
        spans = _cells(line, self._columns)
        if not spans or LEADERS.search(line.text) or len(self._columns) > _MOST_COLUMNS:
            return False
        columns = _united([*self._columns, *spans])
        if any(sum(_overlap(new, old) for old in self._columns) > 1 for new in columns):
            return False
        if not self._rows:
            self._rows.append([])
        elif not self._follows(line, spans):
            return False
        self._columns = columns
        self._rows[-1] += [_Cell(span, line) for span in spans]
        return True

    def _follows(self, line: Printed, spans: Sequence[TextSpan]) -> bool:
        """Whether the line is in the last row or opens the next one, which is then added."""
        row = self._rows[-1]
        last, bottom = row[-1], max(cell.line.bottom for cell in row)
        if abs(line.size - last.line.size) > 0.15 * line.size:
            return False
        if spans[0].left > last.span.right:
            return row[0].line.top - 6 * line.size < line.top < bottom
        if _overlap(spans[0], last.span) or abs(spans[0].left - last.span.left) < 1:
            return 0 < line.top - last.line.top < 1.6 * line.size
        space = (line.top - bottom) / max(line.size, 1)
        heads_another = len(spans) > 1 and line.is_bold and not last.line.is_bold and space > 1.5
        if len(self._filled(row)) < 2 or heads_another or not -0.1 < space < _ROW_SPACE:
            return False
        self._rows.append([])
        return True

    def table(self) -> tuple[Printed | None, int]:
        """The table, if it is one, and how many lines that settles."""
        rows = self._rows
        if rows and len(self._filled(rows[-1])) < 2:  # It is the text under the table.
            rows = rows[:-1]
        lines = list({id(cell.line): cell.line for row in rows for cell in row}.values())
        self._columns = _united([cell.span for row in rows for cell in row])
        if len(rows) < 2 or not self._is_aligned(rows):
            return None, 1
        filled = [self._filled(row) for row in rows]
        texts = [[row.get(index, "") for index in range(len(self._columns))] for row in filled]
        is_headed = all(cell.line.is_bold for cell in rows[0])
        is_code = not is_headed and 2 * sum(line.is_monospace for line in lines) > len(lines)
        if is_code:
            return None, len(lines)
        left, right = self._columns[0].left, self._columns[-1].right
        top, bottom = min(line.top for line in lines), max(line.bottom for line in lines)
        table = Printed(lines[0].page, "", left, right, top, bottom, is_bold=is_headed, rows=texts)
        return table, len(lines)

    def _filled(self, row: Sequence[_Cell]) -> dict[int, str]:
        texts: dict[int, str] = {}
        for span, _ in row:
            index = next(i for i, column in enumerate(self._columns) if _overlap(column, span))
            texts[index] = "\n".join((texts.get(index, ""), span.text)).strip()
        return texts

    def _is_aligned(self, rows: Sequence[Sequence[_Cell]]) -> bool:
        """The wide spaces of justified text may fall one under the other, but not exactly."""
        edges = Counter(
            edge
            for row in rows
            for edge in {
                (share, round(span.left + share * (span.right - span.left)))
                for span, _ in row
                if not _overlap(span, self._columns[0])
                for share in (0, 0.5, 1)
            }
        )
        return any(
            count > 1 and (share < 1 or len(rows) > 2) for (share, _), count in edges.items()
        )


def _overlap(one: TextSpan, other: TextSpan) -> bool:
    return one.left <= other.right and other.left <= one.right


def _united(spans: Sequence[TextSpan]) -> list[TextSpan]:
    united: list[TextSpan] = []
    for span in sorted(spans):
        if united and _overlap(united[-1], span):
            united[-1] = TextSpan(united[-1].left, max(united[-1].right, span.right), "")
        else:
            united.append(span)
    return united
