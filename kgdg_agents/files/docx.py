"""A Word document's blocks. Mammoth makes HTML of it, which is read as any page is."""

import io
import zipfile
from pathlib import Path
from typing import Any

import mammoth
from mammoth import documents, transforms

from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block
from kgdg_agents.files.code import is_monospace
from kgdg_agents.files.html import html_blocks
from kgdg_agents.files.text import UnreadableError, read_bytes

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


def read_docx(path: Path, role: str) -> list[Block]:
    data = read_bytes(path, role)
    if data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise UnreadableError(
                path, "the document is encrypted. Save a copy without its password."
            )
        raise UnreadableError(path, "the document is in Word's older format. Save it as .docx.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile unpacks no more than a part's stated size.
            limits.check_expanded(sum(part.file_size for part in archive.infolist()))
        markup = mammoth.convert_to_html(
            io.BytesIO(data),
            style_map=_STYLES,
            include_embedded_style_map=False,
            convert_image=lambda image: [],
            transform_document=_with_code_marked,
        ).value
    except InputError:
        raise
    except RecursionError as error:
        raise limits.markup_too_deep() from error
    except Exception as error:  # A damaged file can fail anywhere in the libraries.
        raise UnreadableError(
            path, "the document is damaged, or is no .docx file. Open it in Word and save it again."
        ) from error
    return html_blocks(markup, is_page=False)


def _with_code_marked(document: Any) -> Any:
    runs = transforms.get_descendants_of_type(document, documents.Run)
    if all(is_monospace(run.font or "") for run in runs):  # It is typed so throughout.
        return document
    return transforms.paragraph(_as_code)(document)


def _as_code(paragraph: Any) -> Any:
    runs = transforms.get_descendants_of_type(paragraph, documents.Run)
    if runs and all(is_monospace(run.font or "") for run in runs):
        return paragraph.copy(style_id=None, style_name=_CODE_STYLES[0], numbering=None)
    return transforms.run(_as_inline_code)(paragraph)


def _as_inline_code(run: Any) -> Any:
    return run.copy(style_name="Verbatim Char") if is_monospace(run.font or "") else run
