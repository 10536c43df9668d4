"""A PDF's tables: those with ruled cells, and those that only line up in columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from kgdg_agents.files.readers.outline import LEADERS
from kgdg_agents.files.readers.pdf.file import MOST_STROKES
from kgdg_agents.files.readers.pdf.lines import SPACE, UNSEEN, Printed, Span, is_bold

# What stands apart before an item, a heading or a question.
_MARKER = re.compile(r"\W|\(?\w{1,3}[.)]|\d{1,2}(\.\d{1,2})*\.?|[QA]\d*:|o")
# The narrowest space between columns, and the widest between rows, as shares of the font's size.
_GUTTER, _ROW_SPACE = 0.85, 4
_MOST_COLUMNS = 50


def ruled_tables(page: Any) -> Iterator[Printed]:
    if not 0 < len(page.edges) < MOST_STROKES:
        return
    for table in page.find_tables():
        cells = table.extract(x_tolerance_ratio=SPACE)
        rows = [[(cell or "").replace(UNSEEN, "").strip() for cell in row] for row in cells]
        if sum(sum(map(bool, row)) > 1 for row in rows) > 1:
            _repeat_merged_cells(table.rows, rows)
            left, top, right, bottom = table.bbox
            head = page.within_bbox(table.rows[0].bbox, strict=False).chars
            yield Printed(
                page.page_number, "", left, right, top, bottom, is_bold=is_bold(head), rows=rows
            )


def _repeat_merged_cells(boxes: Sequence[Any], rows: list[list[str]]) -> None:
    tops = [row.bbox[1] for row in boxes]
    for index, row in enumerate(boxes):
        for column, box in enumerate(row.cells):
            below = index + 1
            while box and below < len(rows) and tops[below] < box[3] - 1:
                rows[below][column] = rows[below][column] or rows[index][column]
                below += 1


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
    return len(cells) > 1 and not (is_item or line.is_monospace)


def _cells(line: Printed, columns: Sequence[Span]) -> list[Span]:
    cells = list(line.words[:1])
    for word in line.words[1:]:
        space = (word.left - cells[-1].right) / max(line.size, 1)
        opens_column = any(abs(word.left - column.left) < 1 for column in columns)
        if space > _GUTTER or (opens_column and space > _GUTTER / 2):
            cells.append(word)
        else:
            cells[-1] = Span(cells[-1].left, word.right, f"{cells[-1].text} {word.text}")
    return cells


class _Cell(NamedTuple):
    span: Span
    line: Printed


class _Grid:
    """Cells are drawn one after the other, so a step back to the left starts a new row."""

    def __init__(self) -> None:
        self._columns: list[Span] = []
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

    def _follows(self, line: Printed, spans: Sequence[Span]) -> bool:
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
        if is_code or _is_contents(texts):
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


def _is_contents(rows: Sequence[Sequence[str]]) -> bool:
    """Titles and their pages, with no dots between them and no header above."""
    pages = [row[-1] for row in rows]
    if len(rows[0]) > 3 or not all(page.isdecimal() and len(page) < 5 for page in pages):
        return False
    return all(int(page) <= int(later) for page, later in pairwise(pages))


def _overlap(one: Span, other: Span) -> bool:
    return one.left <= other.right and other.left <= one.right


def _united(spans: Sequence[Span]) -> list[Span]:
    united: list[Span] = []
    for span in sorted(spans):
        if united and _overlap(united[-1], span):
            united[-1] = Span(united[-1].left, max(united[-1].right, span.right), "")
        else:
            united.append(span)
    return united
