"""A Word document's blocks. Mammoth makes HTML of it, which is read as any page is."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import mammoth
from lxml import etree
from mammoth import documents, transforms

from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block
from kgdg_agents.files.readers.code import is_monospace
from kgdg_agents.files.readers.html.page import html_blocks
from kgdg_agents.files.readers.numbering import write_numbers
from kgdg_agents.files.text import RECOGNISE_IT, Place, read_bytes

# The container of Word's older format, in which it also keeps an encrypted document.
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
_CODE_STYLES = ("Source Code", "Code", "HTML Preformatted", "Preformatted Text", "Macro Text")
_STYLES = "\n".join(
    [
        "p[style-name='Title'] => h1:fresh",
        *(f"p[style-name='heading {n}'] => h{min(n + 1, 6)}:fresh" for n in range(1, 10)),
        *(f"p[style-name='{name}'] => pre:separator('\\n')" for name in _CODE_STYLES),
        "p[style-name^='toc '] => p:fresh > a[href='#']",
        "p[style-name^='List Bullet'] => ul > li:fresh",
        "p[style-name^='List Number'] => ol > li:fresh",
        "p[style-name='Definition Term'] => dl > dt:fresh",
        "p[style-name='Definition'] => dl > dd > p:fresh",
        "r[style-name='Verbatim Char'] => code",
    ]
)


def read_docx(path: Path) -> list[Block]:
    data = read_bytes(path)
    if data.startswith(_COMPOUND_FILE):
        raise Place(path).error(
            "the document is encrypted, or in Word's older format. Save it as a plain .docx."
        )
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # zipfile unpacks no more than a part's stated size.
        limits.check_expanded(sum(part.file_size for part in archive.infolist()))
        parts = {name: archive.read(name) for name in archive.namelist()}
    limits.check_tags(sum(part.count(b"<") for name, part in parts.items() if "media/" not in name))
    markup = mammoth.convert_to_html(
        _with_numbers(parts),
        style_map=_STYLES,
        include_embedded_style_map=False,
        convert_image=lambda image: [],
        ignore_empty_paragraphs=False,
        transform_document=lambda document: _with_code_marked(_with_notes_in_place(document)),
    ).value
    blocks = html_blocks(markup, is_page=False)
    if not blocks and any("media/" in name for name in parts):
        raise Place(path).error(f"the document is scanned: it holds only pictures. {RECOGNISE_IT}")
    return blocks


def _with_numbers(parts: dict[str, bytes]) -> io.BytesIO:
    """Word counts its clauses as it shows them, and Mammoth does not."""
    if "word/numbering.xml" in parts:
        main = next(name for name in parts if re.fullmatch(r"word/document\d*\.xml", name))
        document, numbering, styles = (
            etree.fromstring(parts.get(name, b"<none/>"), etree.XMLParser(resolve_entities=False))
            for name in (main, "word/numbering.xml", "word/styles.xml")
        )
        write_numbers(document, numbering, styles)
        parts = parts | {main: etree.tostring(document)}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content


def _with_notes_in_place(document: Any) -> Any:
    """In brackets. At the document's end, a footnote would stand under the wrong heading."""
    size = 0

    def spelled_out(reference: Any) -> Any:
        nonlocal size
        text = " ".join(map(_text, document.notes.resolve(reference).body)).strip()
        size += len(text)
        limits.check_expanded(size)
        return documents.text(f" ({text})" if text else "")

    def on_the_line(run: Any) -> Any:
        if not any(isinstance(child, documents.NoteReference) for child in run.children):
            return run
        run = run.copy(vertical_alignment=documents.VerticalAlignment.baseline)
        return transforms.element_of_type(documents.NoteReference, spelled_out)(run)

    return transforms.run(on_the_line)(document)


def _text(element: Any) -> str:
    return "".join(t.value for t in transforms.get_descendants_of_type(element, documents.Text))


def _with_code_marked(document: Any) -> Any:
    runs = transforms.get_descendants_of_type(document, documents.Run)
    if all(is_monospace(run.font or "") for run in runs):  # It is typed so throughout.
        return document
    parts = transforms.paragraph(_as_code)(document).children
    for index, part in enumerate(parts[1:], 1):
        is_blank = isinstance(part, documents.Paragraph) and not _text(part).strip()
        if is_blank and getattr(parts[index - 1], "style_name", "") in _CODE_STYLES:
            # Mammoth drops an empty line, which would cut the code in two.
            parts[index] = parts[index - 1].copy(children=[documents.text("")])
    return document.copy(children=parts)


def _as_code(paragraph: Any) -> Any:
    runs = transforms.get_descendants_of_type(paragraph, documents.Run)
    if runs and all(is_monospace(run.font or "") for run in runs):
        return paragraph.copy(style_id=None, style_name=_CODE_STYLES[0], numbering=None)
    return transforms.run(_as_inline_code)(paragraph)


def _as_inline_code(run: Any) -> Any:
    return run.copy(style_name="Verbatim Char") if is_monospace(run.font or "") else run
