"""Groups pieces into passages, the units of search. Pieces are known by their indices."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.files.sentences import has_stop

PASSAGE_WORDS = 120
# Steps and commands are shown whole up to here.
_BLOCK_WORDS = 300
OPTION = re.compile(r"\W?--?[A-Za-z]")


def split(pieces: Sequence[Piece]) -> list[range]:
    """Neighbouring blocks under one heading, up to `PASSAGE_WORDS`. Contents lines are left out."""
    passages: list[range] = []
    for block in _blocks(pieces):
        for part in _even_parts(pieces, block):
            last = passages[-1] if passages and continues(pieces, part.start) else None
            if last and length(pieces, range(last.start, part.stop)) <= PASSAGE_WORDS:
                passages[-1] = range(last.start, part.stop)
            else:
                passages.append(part)
    return [p for p in passages if pieces[p.start].layout.kind != "contents"] or passages


def continues(pieces: Sequence[Piece], at: int) -> bool:
    """Whether a piece carries on from the one before it. An option's entry does not."""
    if not 0 < at < len(pieces):
        return False
    before, piece = pieces[at - 1], pieces[at]
    is_contents = "contents" in (before.layout.kind, piece.layout.kind)
    if piece.layout.question or is_entry(piece) or is_contents:
        return False
    if piece.title == before.title:
        return bool(piece.layout.gap)
    # A FAQ's longer answer goes on under its question, as a title.
    return bool(before.layout.question) and piece.title.endswith(before.layout.question)


def with_whole_blocks(pieces: Sequence[Piece], chosen: Sequence[int]) -> list[int]:
    """Adds the rest of any list or code that they are part of, or that they lead in to.

    Code keeps the paragraph after it, which is where a manual puts its warnings.
    """
    first, last = chosen[0], chosen[-1]
    words = length(pieces, chosen)
    while words < _BLOCK_WORDS and _is_bound(pieces, last + 1):
        last += 1
        words += length(pieces, [last])
    while words < _BLOCK_WORDS and _is_bound(pieces, first):
        first -= 1
        words += length(pieces, [first])
    while words < _BLOCK_WORDS and _is_remark(pieces, last + 1):
        last += 1
        words += length(pieces, [last])
    return sorted({*lead_in(pieces, first), *range(first, last + 1)})


def lead_in(pieces: Sequence[Piece], at: int) -> list[int]:
    """The line over a list. An item under "You may not:" would say the opposite without it."""
    first = at
    while pieces[first].layout.kind == "item" and continues(pieces, first):
        first -= 1
    return [first] if first < at and pieces[first].text.endswith(":") else []


def completed(pieces: Sequence[Piece], at: int) -> list[int]:
    """The least that can be understood alone: a sentence, an item under its line, or a block."""
    piece, first = pieces[at], at
    is_whole = has_stop(piece.text) or not _is_bound(pieces, at + 1) or piece.layout.kind == "item"
    if piece.layout.kind == "code" or piece.text.endswith((":", "?")) or not is_whole:
        return with_whole_blocks(pieces, [at])
    while piece.layout.kind == "item" and first and pieces[first].layout.gap == " ":
        first -= 1
    return [*lead_in(pieces, first), *range(first, at + 1)]


def table_of(pieces: Sequence[Piece], at: int) -> range:
    """The rows around a row. Those of a sheet each have a title of their own, and no gap."""

    def is_next_row(row: int) -> bool:
        if not 0 < row < len(pieces):
            return False
        before, piece = pieces[row - 1], pieces[row]
        is_alike = piece.text.partition(":")[0] == before.text.partition(":")[0]
        return piece.layout.kind == before.layout.kind and (bool(piece.layout.gap) or is_alike)

    first, stop = at, at + 1
    while is_next_row(first):
        first -= 1
    while is_next_row(stop):
        stop += 1
    return range(first, stop)


def is_prose(chosen: Sequence[Piece]) -> bool:
    """Whether a model may retell them. Commands, rows, items and options are quoted."""
    return all(p.layout.kind == "text" and has_stop(p.text) and not is_entry(p) for p in chosen)


def as_one(chosen: Sequence[Piece]) -> Piece:
    """As a model reads them: on one line, under the innermost heading."""
    text = " ".join(" ".join(piece.answer for piece in chosen).split())
    return Piece(text, chosen[0].title.rpartition(SUBHEADING)[2], chosen[0].source)


def length(pieces: Sequence[Piece], chosen: Iterable[int]) -> int:
    return sum(len(pieces[at].text.split()) for at in chosen)


def is_entry(piece: Piece) -> bool:
    """Whether it opens with the option that it describes."""
    opens = piece.layout.gap != " " and piece.layout.kind != "code"
    return opens and bool(OPTION.match(piece.text))


def _is_bound(pieces: Sequence[Piece], at: int) -> bool:
    """Whether a cut before this piece would part a list, code or an answer from its opening."""
    return continues(pieces, at) and (
        pieces[at].layout.kind in ("item", "code") or pieces[at - 1].text.endswith((":", "?"))
    )


def _is_remark(pieces: Sequence[Piece], at: int) -> bool:
    """Whether it is in the paragraph after some code, and does not lead in to the next thing."""
    if not continues(pieces, at) or pieces[at].layout.kind != "text":
        return False
    first = at
    while first > 1 and pieces[first].layout.gap == " ":
        first -= 1
    return pieces[first - 1].layout.kind == "code" and not pieces[at].text.endswith((":", "?"))


def _blocks(pieces: Sequence[Piece]) -> Iterator[range]:
    """Paragraphs, each with the list or code that it leads in to."""
    start = 0
    for at in range(1, len(pieces) + 1):
        runs_on = continues(pieces, at) and pieces[at].layout.gap == " "
        if not (runs_on or _is_bound(pieces, at)):
            yield range(start, at)
            start = at


def _even_parts(pieces: Sequence[Piece], block: range) -> Iterator[range]:
    sizes = [max(1, length(pieces, [at])) for at in block]
    size = sum(sizes) / math.ceil(sum(sizes) / PASSAGE_WORDS)
    middles = (end - own / 2 for end, own in zip(accumulate(sizes), sizes, strict=True))
    for _, run in groupby(zip(block, middles, strict=True), lambda pair: pair[1] // size):
        part = [at for at, _ in run]
        yield range(part[0], part[-1] + 1)
