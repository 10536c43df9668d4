"""A table's rows, each with the names of its columns. All formats share this."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kgdg_agents.dialogue import Gap
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block, Spot
from kgdg_agents.files.sentences import has_stop

_QUESTION = re.compile(r"(?<![a-z])(questions?|faqs?)(?![a-z])|^q$")
_ANSWER = re.compile(r"(?<![a-z])(answers?|responses?|reply|replies)(?![a-z])|^a$")
_YEAR = re.compile(r"(19|20)\d\d([/-]\d\d(\d\d)?)?")
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_SENTENCE = re.compile(r"\s\S+\s.*[.!]$")
_ROWS_TO_JUDGE_BY = 50


def row_text(cells: Iterable[tuple[str, str]]) -> str:
    named = (f"{name.removesuffix(':')}: {cell}" if name else cell for name, cell in cells if cell)
    return "; ".join(named)


def as_question(text: str) -> str:
    return text if has_stop(text) else f"{text}?"


def table_blocks(rows: Sequence[tuple[Spot, Sequence[str]]], has_header: bool) -> Iterator[Block]:
    header: Sequence[str] = ()
    if len(rows) > 1 and len(rows[0][1]) == 1 < len(rows[1][1]):  # A title across the table.
        yield Block("paragraph", [(rows[0][0], rows[0][1][0])])
        rows = rows[1:]
    if has_header and len(rows) > 1:
        header, rows = rows[0][1], rows[1:]
    faq = faq_columns(header, [cells for _, cells in rows])
    size = 0
    for index, (spot, cells) in enumerate(rows):
        named = [(header[i] if i < len(header) else "", cell) for i, cell in enumerate(cells)]
        if len(cells) == 1 < len(header):  # It runs across the table.
            named = [("", cells[0])]
        elif len(cells) == 2 and all(cells) and not (header or faq):
            named = [(cells[0], cells[1])]
        gap: Gap = "\n" if index else "\n\n"
        if faq and max(faq) < len(cells) and all(cells[i] for i in faq):
            question = as_question(cells[faq[0]])
            yield Block("paragraph", [(spot, f"{question} {cells[faq[1]]}")], question=question)
            named = [(name, c) for i, (name, c) in enumerate(named) if i not in faq]
            named, gap = [(name, c) for name, c in named if not c.isdecimal()], "\n"
        if text := row_text(named):
            size += len(text)
            limits.check_expanded(size)
            yield Block("row", [(spot, text)], gap)


def faq_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> tuple[int, int] | None:
    """Where the questions and their answers are, by the columns' names or by cells that ask."""
    columns = _columns(rows)
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold().strip() for name in header]
    wordy = [i for i, cells in enumerate(columns) if not all(map(_NUMBER.fullmatch, cells))]
    asking = [i for i in wordy if _mostly(cell.endswith("?") for cell in columns[i])]
    named = [i for i in wordy if i < len(names) and _QUESTION.search(names[i])]
    if not (asking or named):
        return None
    question = next((i for i in named if i in asking), (asking or named)[0])
    answers = [i for i, name in enumerate(names) if _ANSWER.search(name) and i != question]
    answers.sort(key=lambda i: i not in wordy)
    if answers:
        return question, answers[0]
    # Several columns after the question compare answers, so each row keeps its columns' names.
    return (question, question + 1) if asking and question + 2 == len(columns) else None


def looks_headed(rows: Sequence[Sequence[str]]) -> bool:
    """For a table that marks no header. Two columns are more often a label and its value."""
    first, *below = [row for row in rows if len(row) > 1] or [[]]
    if stands_out(first, below):
        return True
    is_pairs = len(first) <= 2 and not faq_columns(first, below)
    return not (is_pairs or is_data(first, below))


def is_data(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether a table's first row is like those under it, and so names no columns."""
    columns = list(zip(first, _columns(rows) or [[]] * len(first), strict=False))
    if stands_out(first, rows):
        return False
    return any(cell and _is_like(cell, below) for cell, below in columns)


def stands_out(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has a word over a column of numbers, as only a header does."""
    return any(
        cell and not any(map(str.isdigit, cell)) and _mostly(map(_NUMBER.fullmatch, below))
        for cell, below in zip(first, _columns(rows), strict=False)
    )


def is_units(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether the row under a header has no label, and only words over columns of numbers."""
    given = [pair for pair in zip(first, _columns(rows), strict=False) if pair[0]]
    return bool(given and not first[0]) and all(
        not _NUMBER.fullmatch(cell) and _mostly(map(_NUMBER.fullmatch, below))
        for cell, below in given
    )


def _is_like(cell: str, below: Sequence[str]) -> bool:
    if _YEAR.fullmatch(cell):
        return _mostly(map(_YEAR.fullmatch, below))
    if cell.endswith("?"):
        return _mostly(other.endswith("?") for other in below)
    unit = f" {cell.split()[-1]}"
    shares_unit = " " in cell and len(below) > 1 and all(other.endswith(unit) for other in below)
    return bool(shares_unit or _NUMBER.fullmatch(cell) or _SENTENCE.search(cell))


def _columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    rows = rows[:_ROWS_TO_JUDGE_BY]
    width = max(map(len, rows), default=0)
    return [[row[i] for row in rows if i < len(row) and row[i]] for i in range(width)]


def _mostly(findings: Iterable[object]) -> bool:
    found = list(map(bool, findings))
    return 2 * sum(found) > len(found)
