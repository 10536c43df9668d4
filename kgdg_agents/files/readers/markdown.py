"""Markdown's blocks, without their markup."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, groupby, repeat

from markdown_it import MarkdownIt
from markdown_it.token import Token

from kgdg_agents.files.blocks import STEP, Block, Spot, shield
from kgdg_agents.files.readers.code import code_block, indent_of, reads_as_text
from kgdg_agents.files.readers.html import html_blocks
from kgdg_agents.files.readers.outline import may_be_bold_heading, titled
from kgdg_agents.files.readers.plain import Line, line_blocks, list_marker, plain_blocks
from kgdg_agents.files.readers.sites import environment, front_matter, site_markup
from kgdg_agents.files.rows import table_blocks
from kgdg_agents.files.text import tidy

_UNDERLINE = re.compile(r" {0,3}-{3,}\s*")
_BOLD = ["strong_open", "text", "strong_close"]
# Within a line, `<name>` is more often a placeholder than a tag, so only these are removed.
_UNSEEN_TAG = re.compile(r"<!--.*?-->|<br ?/?>|<a (?:name|id)=[^<>]*> ?</a>")


@cache
def _parser(is_mdx: bool) -> MarkdownIt:
    # Underlines are left to the plain reader, as people also type `---` for a rule.
    # In MDX, what is set in is a component's text, and never code.
    unused = ["lheading", "html_inline", *["code"] * is_mdx]
    return MarkdownIt("js-default", {"html": True}).use(site_markup).disable(unused)


def markdown_blocks(markdown: str, is_mdx: bool = False) -> list[Block]:
    title, blocks, markdown = front_matter(textwrap.dedent(markdown))
    typed = markdown.split("\n")
    tokens = _parser(is_mdx).parse(markdown, environment(markdown, is_mdx))
    rows: list[tuple[Spot, list[str]]] = []
    # For each open list, its items' numbers. Markdown counts on from the first, whatever is typed.
    lists: list[Iterator[int | None]] = []
    depth = folds = 0
    for index, token in enumerate(tokens):
        first = token.map[0] + 1 if token.map else 0
        found: Sequence[Block] = ()
        match token.type:
            case "list_item_open":
                depth, number = depth + STEP, next(lists[-1])
            case "list_item_close" | "blockquote_open" | "blockquote_close":
                depth += token.nesting * STEP
            case "ordered_list_open":
                lists.append(count(int(token.attrs.get("start", 1))))
            case "bullet_list_open":
                lists.append(repeat(None))
            case "ordered_list_close" | "bullet_list_close":
                lists.pop()
            case "label_open":
                depth += STEP
                if label := tidy(token.content):
                    found = [Block("term", [(first, label)], depth=-STEP)]
            case "label_close":
                depth -= STEP
            case "heading_open":
                if text := _text(tokens[index + 1]):
                    found = [Block("heading", [(first, text)], level=len(token.markup))]
            case "paragraph_open":
                opener = tokens[index - 1]
                lines = _lines(tokens[index + 1], typed)
                if index and opener.type == "list_item_open":
                    found = _item(lines, opener.info, number)
                elif lines:
                    found = list(line_blocks(lines))
                    if lines[0].is_bold and opener.type == "blockquote_open":
                        found[0].is_local, found[0].depth = True, -STEP
            case "fence":
                found = [Block("code", list(enumerate(token.content.split("\n"), first + 1)))]
            case "code_block":
                found = list(_indented(token.content.split("\n"), first))
            case "html_block":
                found = html_blocks(token.content, first, is_page=False)
            case "tr_open":
                rows.append((first, []))
            case "th_open" | "td_open":
                rows[-1][1].append(_text(tokens[index + 1]))
            case "table_close":
                found, rows = list(table_blocks(rows, has_header=True)), []
        for block in found:
            block.depth += depth + STEP * folds
        if token.type == "html_block":  # Markdown goes on between the tags of a folded answer.
            folds = max(
                0, folds + token.content.count("<details") - token.content.count("</details")
            )
        blocks += found
    return titled(blocks, title)


def _indented(lines: Sequence[str], first: int) -> Iterator[Block]:
    """People indent prose too, above all in text that they did not write as Markdown."""
    parts = [list(part) for has_text, part in groupby(lines, lambda x: bool(x.strip())) if has_text]
    if 2 * sum(len(part) for part in parts if reads_as_text(part)) > sum(map(len, parts)):
        yield from plain_blocks("\n".join("    " + line for line in lines), first)
    else:
        yield code_block(first, lines)


def _item(lines: Sequence[Line], typed: str, number: int | None) -> list[Block]:
    if not lines:
        return []
    # To Markdown, a year with a full stop is an item's number.
    marker = f"- {typed}: " if len(typed) > 2 else list_marker(number)
    # In a list, bold words are a label rather than a heading.
    head = lines[0]._replace(text=marker + lines[0].text, indent=0, is_bold=False)
    return list(line_blocks([head, *(line._replace(indent=2) for line in lines[1:])]))


def _lines(inline: Token, typed: Sequence[str]) -> list[Line]:
    first, end = inline.map or (0, 0)
    lines = []
    rows = _rows(inline.children or [])
    for index, children in enumerate(rows, first):
        if text := tidy("".join(_words(children))):
            raw = typed[min(index, end - 1)]
            is_bold = index == first and [child.type for child in children] == _BOLD
            is_bold = is_bold and may_be_bold_heading(text)
            lines.append(
                Line(index + 1, text, len(tidy(raw)), indent_of(raw), is_bold, _is_link(children))
            )
    if lines and end < len(typed) and _UNDERLINE.fullmatch(typed[end]):
        lines.append(Line(end + 1, typed[end].strip(), 0, 0))
    return lines


def _text(inline: Token) -> str:
    return tidy(" ".join("".join(_words(row)) for row in _rows(inline.children or [])))


def _rows(children: Sequence[Token]) -> list[list[Token]]:
    """The tokens of each line, without what is struck out."""
    rows: list[list[Token]] = [[]]
    struck = 0
    for child in children:
        if child.type.endswith("break"):
            rows.append([])
        elif child.type in ("s_open", "s_close"):
            struck += child.nesting
        elif not struck and (child.content or child.type != "text"):
            rows[-1].append(child)
    return rows


def _words(children: Sequence[Token]) -> Iterator[str]:
    literal: list[bool] = []
    for index, child in enumerate(children):
        if child.type == "code_inline":
            yield shield(child.content)
        elif child.type in ("em_open", "strong_open"):
            # Stars after a digit or inside a word multiply, as in 20*30*4.
            before = children[index - 1].content[-1:] if index else ""
            literal.append(before.isdigit() or (before.isalnum() and child.markup == "*"))
            yield child.markup * literal[-1]
        elif child.type in ("em_close", "strong_close"):
            yield child.markup * bool(literal and literal.pop())
        elif child.type != "image":
            yield _UNSEEN_TAG.sub(" ", child.content)


def _is_link(children: Sequence[Token]) -> bool:
    """Whether a line's only words are links to other parts of the document."""
    inside = found = False
    for child in children:
        if child.type.startswith("link_"):
            inside = str(child.attrGet("href") or "").startswith("#")
            found |= inside
        elif not inside and any(map(str.isalpha, child.content)):
            return False
    return found
