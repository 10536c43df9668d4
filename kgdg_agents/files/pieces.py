"""Turns a document's blocks into knowledge pieces. docs/knowledge.md has the rules."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise, takewhile

from kgdg_agents.dialogue import SUBHEADING, Gap, Kind, Layout, Piece
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import (
    QUESTION_MARKER,
    Block,
    BlockKind,
    Spot,
    leading_question,
    sentence_blocks,
    unmarked,
    unshield,
)
from kgdg_agents.files.sentences import has_stop, split_question, split_sentences

_KINDS: dict[str, Kind] = {"item": "item", "code": "code", "row": "row", "contents": "contents"}
_FEWEST_WORDS_OF_A_STATEMENT = 3
_MOST_WORDS_OF_A_JOINED_LIST = 45
_MOST_WORDS_OF_A_PARENT = 4
_MOST_WORDS_OF_A_WHOLE_DEFINITION = 60
_MOST_WORDS_OF_A_WHOLE_ANSWER = 60
_MOST_WORDS_OF_A_PARAGRAPH = 120
_LINES_OF_A_PIECE, _FEWEST_OPTIONS_OF_A_LISTING = 25, 6
_SETTING = re.compile(r"\s*#|\[[\w .-]+\]$|[\w-]+:$")
_OPTION_WITH_ITS_USE = re.compile(r" {0,8}(-[^\s-]|--\w)(\S*,? (or )?--\w|.*\S {2,}(- )?\w)")


def block_pieces(blocks: Sequence[Block]) -> Iterator[tuple[Spot, Piece]]:
    if all(block.kind == "heading" and not block.text.endswith("?") for block in blocks):
        return
    blocks = list(_with_terms_joined(list(_with_parents_joined(blocks))))
    in_faq, size = _is_faq(blocks), 0
    for headings, body in _sections(blocks):
        titles = [unshield(heading.text).removesuffix(":") for heading in headings]
        body = list(_with_lists_joined(body))
        parts = []
        if headings and headings[-1].text.endswith("?") and body[0].gap == "":
            answer, rest = _answer_under(headings[-1], body)
            parts, body = [(titles[:-1], [replace(answer, gap="")])] if answer else [], list(rest)
        parts.append((titles, list(_with_answers_joined(body, in_faq))))
        previous: Block | None = None
        for names, part in parts:
            title = SUBHEADING.join(names)
            for block in part:
                gap, number = _gap(previous, block), block.number
                kind = _KINDS.get(block.kind, "text")
                for spot, text in _texts(block):
                    size += len(text) + len(title)
                    limits.check_expanded(size)
                    layout = Layout(kind, gap, unshield(block.question), number)
                    yield spot, Piece(text, title, layout=layout)
                    previous, gap, number = block, "\n\n" if kind == "code" else " ", None


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[list[Block], list[Block]]]:
    """Each run of text, and the headings and terms over it. Right under one, its gap is empty."""
    over: list[Block] = []
    body: list[Block] = []
    for block, after in zip(blocks, [*blocks[1:], None], strict=True):
        still = [
            heading
            for heading in over
            if (heading.level < block.level if block.level else True)
            and (
                not (heading.kind == "term" or heading.is_local)
                or (heading.depth < block.depth and not block.level)
            )
        ]
        opens = block.kind in ("heading", "term")
        if body and (opens or len(still) < len(over)):
            yield over, body
            body = []
        over = still
        if block.level and (after is None or 0 < after.level <= block.level):
            kind: BlockKind = "paragraph" if _states_something(block.text) else "contents"
            yield over, [replace(block, kind=kind, level=0)]
        elif opens:
            over = [*over, block]
            if after:
                after.gap = "" if after.kind not in ("heading", "term") else after.gap
        else:
            body.append(block)
    if body:
        yield over, body


def _states_something(heading: str) -> bool:
    """With nothing under it, "Closed until May" is all that is said. "Gallery" says nothing."""
    is_long = len(heading.split()) >= _FEWEST_WORDS_OF_A_STATEMENT
    return (is_long or any(map(str.isdigit, heading))) and not heading.endswith("?")


def _gap(previous: Block | None, block: Block) -> Gap:
    if previous is None:
        return ""
    if block.kind in ("item", "code", "contents") and block.gap != " ":
        is_next = block.kind == previous.kind != "code"
        if is_next or (previous.is_prose and previous.text.endswith(":")):
            return "\n"
    return block.gap or "\n\n"


def _texts(block: Block) -> Iterator[tuple[Spot, str]]:
    if block.kind == "code":
        yield from _code_parts(block)
        return
    is_split = block.is_prose and not (block.is_whole or block.question)
    for part in sentence_blocks(block) if is_split else [block]:
        # Two colons are reStructuredText's way to lead in to code.
        text = part.text[:-1] if part.text.endswith("::") else part.text
        if any(map(str.isalnum, text)):
            yield part.spot, unshield(text)


def _with_parents_joined(blocks: Sequence[Block]) -> Iterator[Block]:
    """A short item is the subject of the items that are nested under it."""
    parent: Block | None = None
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        if parent and block.kind == "item" and block.depth > parent.depth:
            if block.gap != " ":
                block.lines.insert(0, (block.spot, f"{parent.text.rstrip(':')}:"))
                block.gap, parent.gap = parent.gap, "\n"
        elif not parent or block.depth <= parent.depth:
            nests = after and block.kind == after.kind == "item" and after.depth > block.depth
            is_short = nests and len(block.text.split()) <= _MOST_WORDS_OF_A_PARENT
            parent = block if is_short and block.gap != " " and not has_stop(block.text) else None
            if parent:
                continue
        yield block


def _with_terms_joined(blocks: Sequence[Block]) -> Iterator[Block]:
    """A short definition is one item with its term. A long one starts with it, under its title."""
    index = 0
    while index < len(blocks):
        term, index = blocks[index], index + 1
        if term.kind != "term":
            yield term
            continue
        names = [term.text]
        while index < len(blocks) and blocks[index].kind == "term":
            if blocks[index].depth != term.depth:
                break
            names.append(blocks[index].text)
            index += 1
        term.lines = [(term.spot, ", ".join(names))]
        end = index
        while end < len(blocks) and blocks[end].depth > term.depth and not blocks[end].level:
            end += 1
        definition = blocks[index:end]
        if not definition:
            yield replace(term, kind="paragraph")
        elif term.text.endswith("?") or definition[0].kind != "paragraph":
            yield term
        else:
            first = definition[0]
            first.lines.insert(0, (term.spot, f"{term.text.removesuffix(':')}:"))
            is_short = all(b.kind == "paragraph" and b.gap != "\n\n" for b in definition[1:]) and (
                sum(len(b.text.split()) for b in definition) <= _MOST_WORDS_OF_A_WHOLE_DEFINITION
            )
            if is_short:
                lines = [line for block in definition for line in block.lines]
                term, index = replace(term, kind="item", lines=lines, is_whole=True), end
            yield term


def _with_lists_joined(body: Sequence[Block]) -> Iterator[Block]:
    """Items that are no sentences finish the line that leads in to them, if it ends in a colon."""
    runs = [list(run) for _, run in groupby(body, lambda block: block.kind == "item")]
    for run, after in pairwise([*runs, []]):
        if run and after and run[-1].kind == "paragraph" and run[-1].text.endswith(":"):
            listed = ", ".join(item.text.rstrip(",;") for item in after)
            are_phrases = not any(has_stop(item.text) for item in after[:-1])
            # "Fedora: dnf install make" is a fact of its own, and a comma would spoil its command.
            are_phrases &= not any(": " in item.text for item in after)
            is_short = len(listed.split()) <= _MOST_WORDS_OF_A_JOINED_LIST
            if are_phrases and is_short and not after[-1].text.endswith(":"):
                run[-1].lines.append((after[0].spot, listed))
                after.clear()
        yield from run


def _is_faq(blocks: Sequence[Block]) -> bool:
    """One question among other lines is more likely rhetorical than a FAQ."""
    answered = [a for a, b in pairwise(blocks) if a.text.endswith("?") and not leading_question(b)]
    answered += [block for block in blocks if not block.text.endswith("?")]
    asking = (b for b in answered if leading_question(b) or (b.level and b.text.endswith("?")))
    return sum(1 for _ in asking) > 1


def _answer_under(heading: Block, body: Sequence[Block]) -> tuple[Block | None, Sequence[Block]]:
    """A heading that asks, with a short section or the first paragraph of a long one; the rest."""
    length = sum(len(block.text.split()) for block in body)
    answer = list(body)
    if length > _MOST_WORDS_OF_A_WHOLE_ANSWER or not all(
        b.is_prose and not b.question for b in body
    ):
        if body[0].kind != "paragraph" or body[0].question:
            return None, body
        answer[1:] = takewhile(lambda b: b.kind == "paragraph" and b.gap != "\n\n", body[1:])
    rest = body[len(answer) :]
    if sum(len(block.text.split()) for block in answer) > _MOST_WORDS_OF_A_PARAGRAPH:
        # A search reads only the start of a piece, so the rest must be pieces of its own.
        opening, *later = sentence_blocks(answer[0])
        answer, rest = [opening], [*later, *body[1:]]
    return _joined([heading, *answer]), rest


def _with_answers_joined(body: Sequence[Block], in_faq: bool) -> Iterator[Block]:
    """Each question takes the paragraph that answers it, and a list below that."""

    def is_question(block: Block) -> bool:
        is_marked = block.is_prose and not block.question and QUESTION_MARKER.match(block.text)
        return bool(is_marked or (in_faq and block.gap != " " and leading_question(block)))

    starts = [index for index, block in enumerate(body) if is_question(block)]
    yield from body[: starts[0] if starts else None]
    for start, end in pairwise([*starts, len(body)]):
        question, *rest = takewhile(lambda b: b.is_prose and not b.question, body[start:end])
        text = unmarked(question.text)
        taken = int(text.endswith("?") or len(split_sentences(text)) <= 1)
        answer = [
            *rest[:taken],
            *takewhile(lambda b: b.kind == "item" or b.gap != "\n\n", rest[taken:]),
        ]
        yield _joined([question, *answer], is_bare=bool(taken))
        yield from body[start + 1 + len(answer) : end]


def _joined(blocks: Sequence[Block], is_bare: bool = True) -> Block:
    first = blocks[0]
    texts = [unmarked(block.text) for block in blocks]
    if first.text.startswith("Q."):  # Elsewhere, "A." is more likely an initial.
        texts = [text.removeprefix("A. ") for text in texts]
    text = " ".join(texts)
    question = texts[0] if is_bare else split_question(texts[0])[0]
    question *= text.startswith(question) and text != question
    lines = [(first.spot, text)]
    return replace(first, kind="paragraph", lines=lines, is_whole=True, question=question)


def _code_parts(block: Block) -> Iterator[tuple[Spot, str]]:
    """The code as written. A long block is cut at blank lines, if it has any, and at entries."""
    part: list[tuple[Spot, str]] = []
    options = sum(bool(_OPTION_WITH_ITS_USE.match(line)) for _, line in block.lines)
    is_listing = len(block.lines) > _LINES_OF_A_PIECE or options >= _FEWEST_OPTIONS_OF_A_LISTING
    for index, (spot, line) in enumerate(block.lines):
        is_blank = not line.strip()
        is_long = len(part) >= _LINES_OF_A_PIECE * (0.8 if is_blank else 2)
        opens_entry = is_listing and part and _opens_entry(part[-1][1], line)
        if opens_entry or (is_long and len(block.lines) - index > _LINES_OF_A_PIECE / 5):
            yield _code_part(part)
            part = []
        if part or not is_blank:
            part.append((spot, line))
    if part:
        yield _code_part(part)


def _opens_entry(before: str, line: str) -> bool:
    """An option in a program's help, or a comment or section in its configuration."""
    is_apart = not before.strip() or (before[0].isspace() and not line[:1].isspace())
    return bool(_OPTION_WITH_ITS_USE.match(line) or (is_apart and _SETTING.match(line)))


def _code_part(part: Sequence[tuple[Spot, str]]) -> tuple[Spot, str]:
    return part[0][0], "\n".join(line for _, line in part).rstrip()
