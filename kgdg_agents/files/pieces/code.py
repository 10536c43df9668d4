"""Cuts a long block of code."""

import re
from collections.abc import Iterator, Sequence

from kgdg_agents.files.blocks import Block, Spot

_LINES_OF_A_PIECE, _FEWEST_OPTIONS_OF_A_LISTING = 25, 6
_SETTING = re.compile(r"\s*#|\[[\w .-]+\]$|[\w-]+:$")
_OPTION_WITH_ITS_USE = re.compile(r" {0,8}(-[^\s-]|--\w)(\S*,? (or )?--\w|.*\S {2,}(- )?\w)")


def code_parts(block: Block) -> Iterator[tuple[Spot, str]]:
    """The code as written. A long block is cut at blank lines, if it has any, and at entries."""
    part: list[tuple[Spot, str]] = []
    options = sum(bool(_OPTION_WITH_ITS_USE.match(line)) for _, line in block.lines)
    is_listing = len(block.lines) > _LINES_OF_A_PIECE or options >= _FEWEST_OPTIONS_OF_A_LISTING
    for index, (spot, line) in enumerate(block.lines):
        is_blank = not line.strip()
        is_long = len(part) >= _LINES_OF_A_PIECE * (0.8 if is_blank else 2)
        opens_entry = is_listing and part and _opens_entry(part[-1][1], line)
        if opens_entry or (is_long and len(block.lines) - index > _LINES_OF_A_PIECE / 5):
            yield _joined(part)
            part = []
        if part or not is_blank:
            part.append((spot, line))
    if part:
        yield _joined(part)


def _opens_entry(before: str, line: str) -> bool:
    """An option in a program's help, or a comment or section in its configuration."""
    is_apart = not before.strip() or (before[0].isspace() and not line[:1].isspace())
    return bool(_OPTION_WITH_ITS_USE.match(line) or (is_apart and _SETTING.match(line)))


def _joined(part: Sequence[tuple[Spot, str]]) -> tuple[Spot, str]:
    return part[0][0], "\n".join(line for _, line in part).rstrip()
