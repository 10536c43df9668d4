"""An HTML table as a grid, with its merged cells spelled out."""

from lxml.html import HtmlElement

from kgdg_agents.files import limits
from kgdg_agents.files.readers.html.content import text_of

_ROWS = "tr | thead/tr | tbody/tr | tfoot/tr"
_SIGNS_OF_A_LAYOUT = ("table", "pre", "h1", "h2", "h3", "h4")
# What browsers allow.
_WIDEST_CELL = 1000


def holds_data(element: HtmlElement) -> bool:
    """Whether it is a table of rows, rather than one that only lays out a page."""
    return (
        element.tag == "table"
        and element.get("role") != "presentation"
        and next(element.iterdescendants(*_SIGNS_OF_A_LAYOUT), None) is None
        and any(len(row) > 1 for row in element.xpath(_ROWS))
    )


def grid_of(table: HtmlElement) -> tuple[list[tuple[int, list[str]]], bool]:
    """The rows with their lines, and whether the first is marked as the header."""
    rows = table.xpath(_ROWS)
    grid: list[tuple[int, list[str]]] = []
    # For each column, the text that reaches down from above, and the row at which it ends.
    merged: dict[int, tuple[str, int]] = {}
    size, headers = 0, 0
    for index, row in enumerate(rows):
        own = row.xpath("td | th")
        texts = {column: text for column, (text, end) in merged.items() if end > index}
        column = 0
        for cell in own:
            text = text_of(cell)
            for _ in range(min(_span(cell, "colspan"), _WIDEST_CELL)):
                while column in texts:
                    column += 1
                texts[column], merged[column] = text, (text, index + _span(cell, "rowspan"))
                size += len(text) + limits.BYTES_OF_AN_ELEMENT
                limits.check_expanded(size)
        size += len(merged) * limits.BYTES_OF_AN_ELEMENT
        limits.check_expanded(size)
        cells = [texts.get(column, "") for column in range(max(texts, default=-1) + 1)]
        if not any(cells):
            continue
        if len(own) == 1 and len(set(cells)) == 1:  # It runs across the table.
            cells = cells[:1]
        elif _is_header(own) and (headers == 0 or len(grid) == 1 == headers):
            names = [found for found in grid if len(found[1]) > 1]
            if headers and own[0].tag == "th":  # A header of several rows.
                above = grid.pop()[1] + [""] * len(cells)
                cells = [
                    " ".join(dict.fromkeys(filter(None, pair)))
                    for pair in zip(above, cells, strict=False)
                ]
            headers = headers or int(not names)
        grid.append((row.sourceline or 1, cells))
    return grid, bool(headers)


def _is_header(cells: list[HtmlElement]) -> bool:
    return all(
        cell.tag == "th"
        or cell.getparent().getparent().tag == "thead"
        or text_of(cell) == " ".join(map(text_of, cell.iter("b", "strong")))
        for cell in cells
    )


def _span(cell: HtmlElement, name: str) -> int:
    value = cell.get(name, "").strip()
    return max(1, int(value[:9])) if value.isdecimal() else 1
