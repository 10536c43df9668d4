"""What the reader of each format yields: headings, paragraphs, items, code and rows."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from kgdg_agents.dialogue import Gap
from kgdg_agents.files.sentences import sentence_spans, split_sentences

# A line's number, or else what follows the path in a source, such as "#prices" or ", page 3".
Spot = int | str
# A "term" is what a definition list defines. The deeper blocks after it are its definition.
BlockKind = Literal["heading", "term", "paragraph", "item", "code", "row", "contents"]
# A bold line may be a heading or not. Levels from here on are guesses.
BOLD_LEVEL = 7
# The depth of one nested list. It is wider than any indent, which adds to it.
STEP = 100

# Unicode keeps these noncharacters for a program's own use.
_IN_CODE, _STAND_INS = " .?!", "\ufdd0\ufdd1\ufdd2\ufdd3"
_SHIELD, _UNSHIELD = str.maketrans(_IN_CODE, _STAND_INS), str.maketrans(_STAND_INS, _IN_CODE)
QUESTION_MARKER = re.compile(r"(Q\d*|Question ?\d*)\s*[:.)]\s+")
ANSWER_MARKER = re.compile(r"(A\d*|Answer ?\d*)\s*[:)]\s+")


@dataclass
class Block:
    kind: BlockKind
    lines: list[tuple[Spot, str]]
    gap: Gap = "\n\n"
    # A heading's rank, from 1.
    level: int = 0
    # How far in it stands. Only the order of depths matters.
    depth: int = 0
    # It is one piece, however many sentences it has.
    is_whole: bool = False
    # It heads only the deeper blocks after it, as a term does.
    is_local: bool = False
    # The question that it opens with, where the format says so.
    question: str = ""
    # An item's, in a numbered list.
    number: int | None = None

    @property
    def spot(self) -> Spot:
        return self.lines[0][0]

    @property
    def text(self) -> str:
        return ("\n" if self.kind == "code" else " ").join(text for _, text in self.lines)

    @property
    def is_prose(self) -> bool:
        return self.kind in ("paragraph", "item")


def sentence_blocks(block: Block) -> Iterator[Block]:
    text, gap = block.text, block.gap
    line_ends = list(accumulate(len(line) + 1 for _, line in block.lines))
    for start, end in sentence_spans(text):
        spot = block.lines[bisect_right(line_ends, start)][0]
        yield Block(block.kind, [(spot, text[start:end])], gap, depth=block.depth, is_whole=True)
        gap = " "


def shield(code: str) -> str:
    """Inline code, in a form that ends no sentence and is not tidied."""
    return code.translate(_SHIELD)


def unshield(text: str) -> str:
    return text.translate(_UNSHIELD)


def unmarked(text: str) -> str:
    marker = QUESTION_MARKER.match(text) or ANSWER_MARKER.match(text)
    return text[marker.end() :] if marker else text


def leading_question(block: Block) -> str:
    """The question that a paragraph or item opens with, perhaps after one other sentence."""
    if not block.is_prose or block.question or "?" not in block.text:
        return ""
    first, *rest = split_sentences(unmarked(block.text))
    if len(rest) == 1 and rest[0].endswith("?"):
        return unmarked(block.text)
    return first if first.endswith("?") else ""
