"""Limits on people's files and knowledge. They are far above real use, and quick to check."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place

MOST_KNOWLEDGE_BYTES = 50_000_000
MOST_PIECES = 500_000
LONGEST_LINE = 1_000_000
DEEPEST_NESTING = 50
DEEPEST_MARKUP = 250
MOST_CHARACTERS_OF_A_PAGE = 100_000
# What a table's cell or a tag counts as. It takes memory even if it is empty.
BYTES_OF_AN_ELEMENT = 20
_USE_LESS = "Keep the part that the chat is about."


class OverLimitError(InputError):
    """Raised where the file's name is not known. `naming` adds it."""


@contextmanager
def naming(place: Place) -> Iterator[None]:
    try:
        yield
    except OverLimitError as error:
        raise place.error(str(error)) from error


def check_expanded(size: int) -> None:
    """For what a small file can grow to: unpacked parts, merged cells, titles that repeat."""
    if size > MOST_KNOWLEDGE_BYTES:
        raise expands_too_far()


def expands_too_far() -> OverLimitError:
    most = MOST_KNOWLEDGE_BYTES // 10**6
    return OverLimitError(f"the knowledge expands to over the limit of {most} MB. {_USE_LESS}")


def check_page(characters: int, number: int) -> None:
    if characters > MOST_CHARACTERS_OF_A_PAGE:
        raise OverLimitError(
            f"page {number} has over {MOST_CHARACTERS_OF_A_PAGE:,} characters and figures. "
            "Remove it from the PDF."
        )


def check_markup_depth(depth: int) -> None:
    if depth > DEEPEST_MARKUP:
        raise markup_too_deep()


def markup_too_deep() -> OverLimitError:
    return OverLimitError(
        f"the document is nested too deeply: over {DEEPEST_MARKUP} levels. Save it as plain text."
    )


def check_files(paths: Iterable[Path], name: Path) -> None:
    size = 0
    for path in paths:
        with suppress(OSError):  # Reading it will say what is wrong.
            size += path.stat().st_size
    check_size(size, Place(name))


def check_size(size: int, place: Place) -> None:
    if size > MOST_KNOWLEDGE_BYTES:
        raise place.error(
            f"the knowledge is over the limit of {MOST_KNOWLEDGE_BYTES // 10**6} MB. {_USE_LESS}"
        )


def check_count(pieces: Sized, place: Place) -> None:
    with naming(place):
        check_pieces(len(pieces))


def check_pieces(count: int) -> None:
    if count > MOST_PIECES:
        raise OverLimitError(f"the knowledge has over {MOST_PIECES:,} pieces. {_USE_LESS}")


def check_lines(text: str, place: Place) -> None:
    if len(text) <= LONGEST_LINE:
        return
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > LONGEST_LINE:
            is_whole_file = not (place.line or place.field)
            raise (place._replace(line=number) if is_whole_file else place).error(
                f"a line has over {LONGEST_LINE:,} characters. Break it into paragraphs."
            )


def too_deep(place: Place) -> InputError:
    return place.error(
        f"the value is nested too deeply: over {DEEPEST_NESTING} levels. Flatten it."
    )


def check_nesting(value: Any, place: Place) -> None:
    level = [value]
    for _ in range(DEEPEST_NESTING + 1):
        # By identity, so that a list that holds itself twice does not double at every level.
        nested = {id(item): item for item in level if isinstance(item, list | tuple | dict)}
        if not nested:
            return
        level = [x for n in nested.values() for x in (n.values() if isinstance(n, Mapping) else n)]
    raise too_deep(place)
