"""Cuts a long block of code."""

from collections.abc import Iterator, Sequence

from kgdg_agents.files.blocks import Block, Spot

_LINES_OF_A_PIECE = 25


def code_parts(block: Block) -> Iterator[tuple[Spot, str]]:
    """The code as written. A long block is cut at blank lines, if it has any."""
    part: list[tuple[Spot, str]] = []
    for index, (spot, line) in enumerate(block.lines):
        is_blank = not line.strip()
        is_long = len(part) >= _LINES_OF_A_PIECE * (0.8 if is_blank else 2)
        if is_long and len(block.lines) - index > _LINES_OF_A_PIECE / 5:
            yield _joined(part)
            part = []
        if part or not is_blank:
            part.append((spot, line))
    if part:
        yield _joined(part)


def _joined(part: Sequence[tuple[Spot, str]]) -> tuple[Spot, str]:
    return part[0][0], "\n".join(line for _, line in part).rstrip()
