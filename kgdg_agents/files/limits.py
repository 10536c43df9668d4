"""Limits on people's files and knowledge. They are far above real use, and quick to check."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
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
MOST_TAGS = 2_500_000
# What a table's cell counts as. It takes memory even if it is empty.
BYTES_OF_AN_ELEMENT = 20
_USE_LESS = "Keep the part that the chat is about."
_SENTENCE_END = re.compile(r"[.!?]\s+[^\sa-z]")
_LINE = re.compile(r"\S.*")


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
        most = MOST_KNOWLEDGE_BYTES // 10**6
        raise OverLimitError(f"the knowledge expands to over the limit of {most} MB. {_USE_LESS}")


def check_tags(count: int) -> None:
    if count > MOST_TAGS:
        raise OverLimitError(f"the document has over {MOST_TAGS:,} tags. {_USE_LESS}")


def check_text(text: str) -> None:
    """Counting takes a moment, where splitting as many sentences would take half a minute."""
    if len(text) > MOST_PIECES:
        check_pieces(_SENTENCE_END.subn("", text)[1] + 1)
        if _LINE.subn("", text)[1] > MOST_PIECES:
            raise OverLimitError(f"the text has over {MOST_PIECES:,} lines. {_USE_LESS}")


def check_files(paths: Iterable[Path], name: Path) -> None:
    """A file that is too large by itself counts only when it is read, and so stops no folder."""
    sizes = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
    counted = (n for path, n in sizes.items() if n <= MOST_KNOWLEDGE_BYTES or path == name)
    check_size(sum(counted), Place(name))


def check_size(size: int, place: Place) -> None:
    if size > MOST_KNOWLEDGE_BYTES:
        raise place.error(
            f"the knowledge is over the limit of {MOST_KNOWLEDGE_BYTES // 10**6} MB. {_USE_LESS}"
        )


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
