"""Finds the headings that a document does not mark, and its table of contents."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

from kgdg_agents.files.blocks import BOLD_LEVEL, QUESTION_MARKER, Block, leading_question, unmarked
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.files.text import wording

# Dots that lead to a page's number. A price or a time after them makes a menu, not contents.
LEADERS = re.compile(r"(?<![.·…])(?<![.·…] )([.·…] ?){4,} ?(\d{1,4}|[ivxl]{1,6})$")
_NUMBERING = re.compile(r"(\d{1,2}|[A-Z](?=\.\d))((?:\.\d{1,2})*)[.)]?\s+(?=\D)")
_CONTENTS_LABEL = re.compile(r"table of contents:?", re.I)
_PAGE = re.compile(r"\s\d{1,4}$")
_STATEMENT = re.compile(r"^(I|We|You|He|She|It|They|My)\b|\b(is|are|was|were|has|have)\b|: ")
_MOST_WORDS_OF_A_HEADING = 8
_MOST_WORDS_IN_LOWER_CASE = 4
_MOST_WORDS_OF_A_LABEL = 3
_MOST_WORDS_OF_A_BOLD_HEADING = 12
_MOST_WORDS_OVER_A_PARAGRAPH = 25
_LONGER_THAN_WRAPPED = 120
_UNMARKED_LEVEL = 9


def may_be_bold_heading(text: str) -> bool:
    return 0 < len(text.split()) <= _MOST_WORDS_OF_A_BOLD_HEADING and text[-1] not in ".!:"


def titled(blocks: list[Block], title: str) -> list[Block]:
    """Under a title that stands outside the text, unless its one top heading says the same."""
    if not title:
        return blocks
    top = min((block.level for block in blocks if block.level), default=0)
    tops = [block for block in blocks if 0 < block.level == top]
    if len(tops) == 1 and wording(tops[0].text) == wording(title):
        return [tops[0], *(block for block in blocks if block is not tops[0])]
    for block in blocks if top == 1 else ():
        block.level += 0 < block.level < BOLD_LEVEL - 1
    return [Block("heading", [(1, title)], level=1), *blocks]


def settle_outline(blocks: Sequence[Block], guesses_headings: bool) -> None:
    if guesses_headings:
        _find_lines_over_paragraphs(blocks)
        _find_unmarked_headings(blocks)
    _find_title(blocks)
    _find_contents(blocks)
    for before, block, after in zip([None, *blocks], blocks, [*blocks[1:], None], strict=False):
        if block.level >= BOLD_LEVEL and not block.text.endswith("?"):
            answers = before and before.kind != "contents" and before.text.endswith("?")
            # A guessed heading that heads nothing, or that answers a question, stays text.
            if answers or after is None or 0 < after.level <= block.level:
                block.kind, block.level = "paragraph", 0
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        if _CONTENTS_LABEL.fullmatch(block.text) and (not block.level or (after and after.level)):
            block.kind, block.level = "contents", 0


def _find_title(blocks: Sequence[Block]) -> None:
    """A document's title often has the rank of its chapters, of which the first comes next."""
    if len(blocks) > 1 and blocks[0].level == blocks[1].level == 1:
        for block in blocks[1:]:
            block.level += 0 < block.level < BOLD_LEVEL - 1


def _find_lines_over_paragraphs(blocks: Sequence[Block]) -> None:
    """Text copied from a page has each paragraph on one line, right under its heading."""
    pairs = [
        (block, after)
        for block, after, then in zip(blocks, blocks[1:], [*blocks[2:], None], strict=False)
        if block.is_prose and block.gap == "\n\n" and len(block.lines) == 1
        if after.kind == "paragraph" and after.gap == "\n" and len(after.lines) == 1
        if len(block.text.split()) <= _MOST_WORDS_OVER_A_PARAGRAPH and block.text[-1] not in ",;"
        if not (QUESTION_MARKER.match(block.text) or block.is_whole)
        if then is None or then.gap == "\n\n" or len(after.text) > _LONGER_THAN_WRAPPED
    ]
    plain = [
        block
        for block, after in pairs
        if block.text[-1] not in ".!:"
        and len(after.text) > max(_LONGER_THAN_WRAPPED, len(block.text))
    ]
    # If most pairs are plainly headings, the rest are too, even those that end in a full stop.
    is_habit = len(plain) > 1 and 2 * len(plain) >= len(pairs)
    for block in [block for block, _ in pairs] if is_habit else plain:
        if is_habit or not block.text.endswith("?"):
            block.kind, block.level = "heading", _UNMARKED_LEVEL


def _find_unmarked_headings(blocks: Sequence[Block]) -> None:
    found = []
    for block, after in reversed(list(pairwise(blocks))):
        if block.kind == "paragraph" and block.gap == "\n\n" and _looks_like_heading(block, after):
            has_text = after.kind != "paragraph" or has_stop(after.text) or ":" in after.text
            if after.level == _UNMARKED_LEVEL or (has_text and not after.level):
                block.kind, block.level = "heading", _UNMARKED_LEVEL
                found.append((block, after))
    counts = Counter(block.text for block, _ in found)
    for block, after in found:
        if after.level:  # It heads other headings.
            block.level = min(block.level, after.level - 1)
        elif counts[block.text] > 1:  # Such as "Prices", under each of several places.
            block.level += 1
    for block, _ in found:
        if numbered := _NUMBERING.match(block.text):
            block.level = BOLD_LEVEL + numbered[2].count(".")


def _looks_like_heading(block: Block, after: Block) -> bool:
    text = block.text
    if len(block.lines) > 1 or block.is_whole or has_stop(text) or text[-1] in ",;":
        return False
    numbered = _NUMBERING.match(text)
    text = text[numbered.end() :] if numbered else text
    words = text.split()
    is_title_case = all(not word[0].islower() for word in words if len(word) > 3)
    if text[-1] == ":":
        is_label = (
            len(words) <= _MOST_WORDS_OF_A_LABEL and is_title_case and not words[-1].islower()
        )
        return is_label and after.kind != "code" and has_stop(after.text)
    is_marked = is_title_case or (numbered and numbered[2])
    most = _MOST_WORDS_OF_A_HEADING if is_marked else _MOST_WORDS_IN_LOWER_CASE
    return text[0].isupper() and len(words) <= most and not _STATEMENT.search(text)


def _find_contents(blocks: Sequence[Block]) -> None:
    """A run of lines that only repeat later headings or questions."""
    last = {
        _name(block.text if block.kind in ("heading", "term") else question): index
        for index, block in enumerate(blocks)
        if (question := leading_question(block)) or block.kind in ("heading", "term")
    }

    def repeats(index: int) -> bool:
        block = blocks[index]
        if not (block.is_prose or block.level >= BOLD_LEVEL):
            return False
        names = (_name(block.text), _name(_PAGE.sub("", block.text)))
        return any(name and last.get(name, 0) > index for name in names)

    for is_repeated, group in groupby(range(len(blocks)) if last else (), repeats):
        indices = list(group)
        run = [blocks[index] for index in indices]
        if is_repeated and sum(block.is_prose for block in run) > 1:
            lead = blocks[indices[0] - 1].text if indices[0] else ""
            # "We sell:" says something about the products that have their sections below.
            states = lead.endswith(":") and "contents" not in lead.casefold()
            if not states or run[0].text.endswith("?"):
                for block in run:
                    block.kind, block.level = "contents", 0


def _name(text: str) -> str:
    numbered = _NUMBERING.match(text)
    return wording(unmarked(text[numbered.end() :] if numbered else text))
