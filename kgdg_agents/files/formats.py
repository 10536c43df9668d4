"""From a document to its pieces: the format's reader makes blocks, which are then cut up."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block, Spot
from kgdg_agents.files.pieces import block_pieces
from kgdg_agents.files.readers.containers import read_email, read_notebook
from kgdg_agents.files.readers.html import html_blocks, read_html
from kgdg_agents.files.readers.markdown import markdown_blocks
from kgdg_agents.files.readers.outline import settle_outline
from kgdg_agents.files.readers.plain import plain_blocks
from kgdg_agents.files.text import KNOWLEDGE_FILE, Notes, Place, printable, read_text

DOCUMENT_SUFFIXES = (
    *(".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".html", ".htm", ".xhtml"),
    *(".pdf", ".docx", ".ipynb", ".eml", ".mhtml", ".mht"),
)
_EXPORT = "Export it as .docx, .pdf or .html."
_OCR = "If one shows text, run it through text recognition (OCR)."
_NOT_READ = {
    ".doc .odt .rtf .pages": f"it is in a word processor's format that is not read. {_EXPORT}",
    ".xls .xlsx .xlsm .ods .numbers": "workbooks are not read. Export each sheet as .csv.",
    ".ppt .pptx .odp": "slides are not read. Export them as .pdf.",
    ".adoc .asciidoc": f"AsciiDoc is not read. {_EXPORT}",
    ".tex": f"LaTeX is not read. {_EXPORT}",
    ".epub .mobi": f"e-books are not read. {_EXPORT}",
    ".msg .mbox": "this format of mail is not read. Save each message as .eml.",
    ".png .jpg .jpeg .gif .webp .svg .heic .tif .tiff .bmp .ico": f"pictures are not read. {_OCR}",
    ".mp3 .m4a .wav .ogg .mp4 .mov .webm": "recordings are not read. Give a transcript.",
    ".gz .bz2 .xz .zst .zip .tgz .tar .7z .rar": "the file is compressed. Unpack it first.",
}
_WHOLE_PAGE = re.compile(
    r"\s*((<\?xml|<!--)[^>]*>\s*)*<(!doctype html|html|head|body)[\s>]", re.IGNORECASE
)
_MAN_PAGE = re.compile(r"^NAME\n[ \t]+\S", re.MULTILINE)

Found = Iterator[tuple[Spot, Piece]]


def refusal(path: Path) -> str:
    """Why a file of this format is not read, and what to do."""
    suffix = path.suffix.lower()
    other = f"{suffix or 'extensionless'} files are not read. If it is plain text, name it .txt."
    return next((why for names, why in _NOT_READ.items() if suffix in names.split()), other)


def document_pieces(path: Path, notes: Notes) -> Found:
    """The name tells the format. Libraries that are slow to import wait until they are needed."""
    # Sphinx publishes its sources with .txt added.
    is_source = path.name.lower().endswith((".rst.txt", ".md.txt"))
    suffix = (path.with_suffix("") if is_source else path).suffix.lower()
    match suffix:
        case ".txt" | ".text" | ".log" | "":
            return outlined_pieces(plain_blocks(_text_of(path)))
        case ".md" | ".markdown" | ".mdx":
            return outlined_pieces(markdown_blocks(_text_of(path), is_mdx=suffix == ".mdx"))
        case ".rst":
            from kgdg_agents.files.readers.rst import rst_blocks

            blocks = rst_blocks(_text_of(path), path, notes)
        case ".html" | ".htm" | ".xhtml":
            blocks = read_html(path)
        case ".eml" | ".mhtml" | ".mht":
            blocks = read_email(path, notes)
        case ".ipynb":
            blocks = read_notebook(path)
        case ".pdf":
            from kgdg_agents.files.readers.pdf.document import read_pdf

            blocks = read_pdf(path, notes)
        case ".docx":
            from kgdg_agents.files.readers.docx import read_docx

            blocks = read_docx(path)
        case _:
            raise Place(path).error(refusal(path))
    found = outlined_pieces(blocks, marks_headings=True)
    if suffix not in (".eml", ".mhtml", ".mht", ".docx"):
        return found
    # These have no lines or pages that a reader could look up, so a source names the heading.
    return ((f", {p.title.split(SUBHEADING)[-1]}" if p.title else "", p) for _, p in found)


def split_string(text: str) -> Found:
    """A string has no name to tell its format. It is Markdown, unless it opens as another does."""
    text = printable("\n".join(text.splitlines()))
    if _WHOLE_PAGE.match(text):
        return outlined_pieces(html_blocks(text), marks_headings=True)
    limits.check_text(text)
    is_man_page = _MAN_PAGE.search(text) and "```" not in text
    return outlined_pieces(plain_blocks(text) if is_man_page else markdown_blocks(text))


def outlined_pieces(found: Iterable[Block], marks_headings: bool = False) -> Found:
    """Where a document marks its headings, a short line that it left unmarked is none."""
    blocks = list(found)
    is_marked = marks_headings and sum(bool(block.level) for block in blocks) > 1
    settle_outline(blocks, guesses_headings=not is_marked)
    return block_pieces(blocks)


def _text_of(path: Path) -> str:
    text = read_text(path, KNOWLEDGE_FILE)
    limits.check_lines(text, Place(path))
    limits.check_text(text)
    return printable(text)
