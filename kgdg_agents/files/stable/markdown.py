"""Markdown as plain text, line for line, so that line numbers still hold."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

_FRONT_MATTER = re.compile(
    r"\A---[ \t]*\n(?:#.*\n)*(?:[\w-]+:.*\n(?:[ \t]+\S.*\n|- .*\n|#.*\n)*)+---[ \t]*$", re.M
)
_BOLD = ["strong_open", "text", "strong_close"]
_MOST_WORDS_OF_A_HEADING = 12

# HTML stays text. Underlines are left to the plain reader, as people also type `---` for a rule.
_parser = MarkdownIt("js-default").disable("lheading")


def plain_lines(markdown: str) -> list[str]:
    """Headings keep their `#`, and list items, table rows and lines of code get a `- `."""
    markdown = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), markdown)
    lines = [""] * (markdown.count("\n") + 1)
    prefix = ""
    header: list[str] = []
    cells: list[str] | None = None
    first = 0
    for token in _parser.parse(markdown):
        first = token.map[0] if token.map else first
        match token.type:
            case "heading_open":
                prefix = f"{token.markup} "
            case "list_item_open":
                # To Markdown, a year with a full stop is an item's number.
                prefix = f"- {token.info}: " if len(token.info) > 2 else "- "
            case "hr":
                lines[first] = token.markup
            case "fence" | "code_block":
                for place, code in enumerate(token.content.split("\n")[:-1], token.type == "fence"):
                    lines[first + place] = f"- {code}" if code.strip() else ""
            case "table_open":
                header = []
            case "tr_open":
                cells = []
            case "tr_close":
                lines[first] = _row(header, cells or [])
                header, cells = header or cells or [], None
            case "inline" if cells is not None:
                cells.append(" ".join(_text_lines(token.children or [])))
            case "inline":
                for place, text in enumerate(_text_lines(token.children or [])):
                    lines[first + place] = ("  " if place and prefix else prefix) + text
                prefix = ""
    return lines


def _row(header: Sequence[str], cells: Sequence[str]) -> str:
    facts = [
        f"{name}: {cell}".removeprefix(": ")
        for name, cell in zip(header, cells, strict=False)
        if cell
    ]
    return f"- {'; '.join(facts)}" if facts else ""


def _text_lines(children: Sequence[Token]) -> list[str]:
    lines: list[list[Token]] = [[]]
    for child in children:
        if child.type.endswith("break"):
            lines.append([])
        elif child.content or child.type != "text":
            lines[-1].append(child)
    texts = ["".join(c.content for c in line if c.type != "image") for line in lines]
    opening = texts[0]
    is_bold = [child.type for child in lines[0]] == _BOLD
    if is_bold and len(opening.split()) <= _MOST_WORDS_OF_A_HEADING and opening[-1] not in ".!:":
        texts[0] = f"###### {opening}"
    return texts
