"""A document's one way: a reader makes blocks of its bytes, and those are cut into pieces."""

import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block, Spot
from kgdg_agents.files.pieces.documents import block_pieces
from kgdg_agents.files.readers.entries import is_man_page
from kgdg_agents.files.readers.markdown import markdown_blocks
from kgdg_agents.files.readers.outline import settle_outline
from kgdg_agents.files.readers.plain import plain_blocks
from kgdg_agents.files.text import Notes, Place, read_text

MARKDOWN_SUFFIXES = (".md", ".markdown")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
DOCUMENT_SUFFIXES = (".txt", *MARKDOWN_SUFFIXES, *HTML_SUFFIXES, ".pdf", ".docx")
_WHOLE_PAGE = re.compile(
    r"\s*((<\?xml|<!--)[^>]*>\s*)*<(!doctype html|html|head|body)[\s>]", re.IGNORECASE
)
# In text that was captured from a terminal: colours, links and titles, and a man page's overstrike.
_TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\(B)?|.\x08")

# Takes a text, and whether it is Markdown.
Splitter = Callable[[str, bool], Iterator[tuple[Spot, Piece]]]


def split_document(document: str, is_markdown: bool = False) -> Iterator[tuple[Spot, Piece]]:
    """Pieces and where they start."""
    document = _TERMINAL_CODES.sub("", document)
    if _WHOLE_PAGE.match(document):
        from kgdg_agents.files.readers.html.page import html_blocks

        return _marked_pieces(html_blocks(document))
    if is_markdown and not is_man_page(document):
        return outlined_pieces(markdown_blocks(textwrap.dedent(document)))
    return outlined_pieces(plain_blocks(document))


def document_pieces(
    path: Path, role: str, notes: Notes, split: Splitter
) -> Iterator[tuple[Spot, Piece]]:
    """A file of no known kind is plain text. Each library is imported when it is first needed."""
    suffix = path.suffix.lower()
    if suffix in HTML_SUFFIXES:
        from kgdg_agents.files.readers.html.page import read_html

        return _marked_pieces(read_html(path, role))
    if suffix == ".pdf":
        from kgdg_agents.files.readers.pdf.document import read_pdf

        return _marked_pieces(read_pdf(path, role, notes))
    if suffix == ".docx":
        from kgdg_agents.files.readers.docx import read_docx

        found = _marked_pieces(read_docx(path, role))
        return ((f", {p.title.split(SUBHEADING)[-1]}" if p.title else "", p) for _, p in found)
    text = read_text(path, role)
    limits.check_lines(text, Place(path))
    return split(text, suffix in MARKDOWN_SUFFIXES)


def outlined_pieces(
    blocks: list[Block], guesses_headings: bool = True
) -> Iterator[tuple[Spot, Piece]]:
    settle_outline(blocks, guesses_headings)
    return block_pieces(blocks)


def _marked_pieces(blocks: list[Block]) -> Iterator[tuple[Spot, Piece]]:
    """Where the format marks the headings, a short line that it left unmarked is none."""
    return outlined_pieces(blocks, guesses_headings=sum(bool(block.level) for block in blocks) < 2)
