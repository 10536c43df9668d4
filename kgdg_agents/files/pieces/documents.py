"""Turns a document's blocks into knowledge pieces. docs/knowledge.md has the rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kgdg_agents.dialogue import SUBHEADING, Gap, Kind, Layout, Piece
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block, BlockKind, Spot, sentence_blocks, unshield
from kgdg_agents.files.pieces import faq, lists
from kgdg_agents.files.pieces.code import code_parts

_KINDS: dict[str, Kind] = {"item": "item", "code": "code", "row": "row", "contents": "contents"}
_FEWEST_WORDS_OF_A_STATEMENT = 3


def block_pieces(blocks: Sequence[Block]) -> Iterator[tuple[Spot, Piece]]:
    if all(block.kind == "heading" and not block.text.endswith("?") for block in blocks):
        return
    blocks = list(lists.with_terms_joined(list(lists.with_parents_joined(blocks))))
    in_faq, size = faq.is_faq(blocks), 0
    for headings, body in _sections(blocks):
        titles = [unshield(heading.text).removesuffix(":") for heading in headings]
        body = list(lists.with_lists_joined(body))
        parts = []
        if headings and headings[-1].text.endswith("?") and body[0].gap == "":
            answer, rest = faq.answer_under(headings[-1], body)
            parts, body = [(titles[:-1], [replace(answer, gap="")])] if answer else [], list(rest)
        parts.append((titles, list(faq.with_answers_joined(body, in_faq))))
        previous: Block | None = None
        for names, part in parts:
            title = SUBHEADING.join(names)
            for block in part:
                gap = _gap(previous, block)
                for spot, text in _texts(block):
                    size += len(text) + len(title)
                    limits.check_expanded(size)
                    layout = Layout(_KINDS.get(block.kind, "text"), gap, unshield(block.question))
                    yield spot, Piece(text, title, layout=layout)
                    previous, gap = block, "\n\n" if block.kind == "code" else " "


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[list[Block], list[Block]]]:
    """Each run of text, and the headings and terms over it. Right under one, its gap is empty."""
    over: list[Block] = []
    body: list[Block] = []
    for block, after in zip(blocks, [*blocks[1:], None], strict=True):
        still = [
            heading
            for heading in over
            if (heading.level < block.level if block.level else True)
            and (heading.kind != "term" or (heading.depth < block.depth and not block.level))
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
        yield from code_parts(block)
        return
    is_split = block.is_prose and not (block.is_whole or block.question)
    for part in sentence_blocks(block) if is_split else [block]:
        # Two colons are reStructuredText's way to lead in to code.
        text = part.text[:-1] if part.text.endswith("::") else part.text
        if any(map(str.isalnum, text)):
            yield part.spot, unshield(text)
