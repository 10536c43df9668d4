"""Groups a document's lines into headings, list items, and runs that a sentence may cross."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from kgdg_agents.files.sentences import ends_in_abbreviation, has_stop
from kgdg_agents.files.text import tidy

_HEADING = re.compile(r"(#{1,6})\s+(.*)")
_LIST_MARKER = re.compile(r"([-*+•]|\d{1,2}[.)])\s+")
_WRAPPED_NUMBER = re.compile(r"(?!1\.)\d+\.")
QUESTION_MARKER = re.compile(r"(Q\d*|Question ?\d*)\s*[:.)]\s+")
ANSWER_MARKER = re.compile(r"(A\d*|Answer ?\d*)\s*[:)]\s+")
_RULE = re.compile(r"={3,}|-{3,}")
_STATEMENT = re.compile(r"^(I|We|You|He|She|It|They|My)\b|\b(is|are|was|were|has|have)\b|: ")
_UNFINISHED = re.compile(r"(,| (a|an|the|and|or|of)|[a-z]{4}[.!?] [A-Z][^.!?:]*)$")
_NARROWEST_COLUMN = 30
_MOST_WORDS_OF_A_HEADING = 8
_MOST_WORDS_IN_LOWER_CASE = 4
_MOST_WORDS_OF_A_LABEL = 3
BOLD_LEVEL = 6
_UNMARKED_LEVEL = 8


class _Line(NamedTuple):
    number: int
    text: str
    width: int  # As it was typed, with any markup.
    is_indented: bool


@dataclass
class Passage:
    lines: list[tuple[int, str]] = field(default_factory=list)
    opens_block: bool = False
    is_item: bool = False
    is_indented: bool = False
    # A heading's depth, from 1. Text has 0.
    level: int = 0

    @property
    def number(self) -> int:
        return self.lines[0][0]

    @property
    def text(self) -> str:
        return " ".join(text for _, text in self.lines)


def read_passages(plain: Sequence[str], typed: Sequence[str]) -> list[Passage]:
    """`typed` has the same lines before their markup was taken out."""
    lines = (
        _Line(number, tidy(text), len(tidy(raw)), " " in (raw[:1].expandtabs(1), text[:1]))
        for number, (text, raw) in enumerate(zip(plain, typed, strict=True), 1)
    )
    blocks = (list(group) for kept, group in groupby(lines, lambda line: bool(line.text)) if kept)
    passages = [passage for block in blocks for passage in _split(block)]
    _find_unmarked_headings(passages)
    for before, passage, after in zip(
        [None, *passages], passages, [*passages[1:], None], strict=False
    ):
        answers = before is not None and before.text.endswith("?")
        heads_nothing = after is None or 0 < after.level <= passage.level
        # A guess at a heading must not cost its text.
        if (
            passage.level >= BOLD_LEVEL
            and not passage.text.endswith("?")
            and (answers or heads_nothing)
        ):
            passage.level = 0
    return list(_with_parents_joined(passages))


def _find_unmarked_headings(passages: Sequence[Passage]) -> None:
    found = []
    for passage, after in reversed(list(pairwise(passages))):
        if passage.opens_block and not passage.level and _looks_like_heading(passage, after):
            has_text = after.is_item or has_stop(after.text) or ":" in after.text
            if after.level == _UNMARKED_LEVEL or (has_text and not after.level):
                passage.level = _UNMARKED_LEVEL
                found.append((passage, after))
    counts = Counter(passage.text for passage, _ in found)
    for passage, after in found:
        if after.level:  # It heads other headings.
            passage.level = min(passage.level, after.level - 1)
        elif counts[passage.text] > 1:  # Such as "Prices", under each of several places.
            passage.level += 1


def _with_parents_joined(passages: Sequence[Passage]) -> Iterator[Passage]:
    """A short item is the subject of the items that are nested under it."""
    parent = ""
    for passage, after in pairwise([*passages, Passage()]):
        if passage.is_item and passage.is_indented:
            passage.lines[:0] = [(passage.number, f"{parent}:")] * bool(parent)
        else:
            is_short = len(passage.text.split()) <= _MOST_WORDS_IN_LOWER_CASE
            nests = passage.is_item and after.is_item and after.is_indented
            parent = passage.text.rstrip(":") * (nests and is_short and not has_stop(passage.text))
            if parent:
                continue
        yield passage


def _split(block: list[_Line]) -> Iterator[Passage]:
    # With no full stop anywhere, the lines are separate facts rather than wrapped prose.
    is_prose = any(has_stop(line.text) for line in block) or any(
        line.text.endswith(":") for line in block[1:]
    )
    width = max(_NARROWEST_COLUMN, *(line.width for line in block))
    passage, previous = Passage(opens_block=True), block[0]
    for line in block:
        if _RULE.fullmatch(line.text):
            states = has_stop(passage.text) and not passage.text.endswith("?")
            if len(passage.lines) == 1 and not (passage.is_item or states):
                passage.level = passage.level or (1 if line.text[0] == "=" else 2)
            yield from [passage] * bool(passage.lines)
            passage = Passage(opens_block=True)
            continue
        ends_sentence = False
        if passage.lines:
            hangs = passage.is_item and line.is_indented and not has_stop(previous.text)
            wraps = hangs or (is_prose and _wraps(previous, line, width))
            is_open = wraps and not (passage.is_item or passage.level or previous.text[-1] == ":")
            ends_sentence = is_open and bool(_WRAPPED_NUMBER.match(line.text))
            if passage.level or (_opens(line.text) and not ends_sentence) or not wraps:
                yield passage
                passage = Passage(opens_block=bool(passage.level))
        text = line.text
        if not ends_sentence and (marker := _LIST_MARKER.match(text)):
            passage.is_item, passage.is_indented = True, line.is_indented
            text = text[marker.end() :]
        if heading := _HEADING.fullmatch(text):
            # In a list, bold words are a label rather than a heading.
            passage.level, text = len(heading[1]) * (not passage.is_item), heading[2]
        passage.lines.append((line.number, text))
        previous = line
    yield from [passage] * bool(passage.lines)


def _opens(text: str) -> bool:
    return any(m.match(text) for m in (_HEADING, _LIST_MARKER, QUESTION_MARKER, ANSWER_MARKER))


def _wraps(previous: _Line, line: _Line, width: int) -> bool:
    if has_stop(previous.text):
        return ends_in_abbreviation(previous.text)
    if _UNFINISHED.search(previous.text):
        return True
    # A line that had room for the next word was ended on purpose, as a title is.
    was_full = previous.width + 1 + len(line.text.split()[0]) > width
    return was_full or (line.text[0].islower() and not previous.text.islower())


def _looks_like_heading(passage: Passage, after: Passage) -> bool:
    text = passage.text
    words = text.split()
    if passage.is_item or len(passage.lines) > 1 or has_stop(text) or text[-1] in ",;":
        return False
    is_title_case = all(not word[0].islower() for word in words if len(word) > 3)
    if text[-1] == ":":
        return is_title_case and len(words) <= _MOST_WORDS_OF_A_LABEL and has_stop(after.text)
    most = _MOST_WORDS_OF_A_HEADING if is_title_case else _MOST_WORDS_IN_LOWER_CASE
    return text[0].isupper() and len(words) <= most and not _STATEMENT.search(text)
