"""Joins the parts of a list that say nothing alone: phrases, parents of items, and terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from kgdg_agents.files.blocks import Block
from kgdg_agents.files.sentences import has_stop

_MOST_WORDS_OF_A_JOINED_LIST = 45
_MOST_WORDS_OF_A_PARENT = 4
_MOST_WORDS_OF_A_WHOLE_DEFINITION = 60


def with_parents_joined(blocks: Sequence[Block]) -> Iterator[Block]:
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


def with_terms_joined(blocks: Sequence[Block]) -> Iterator[Block]:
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


def with_lists_joined(body: Sequence[Block]) -> Iterator[Block]:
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
