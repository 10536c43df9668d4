"""A Word document's blocks. Mammoth makes HTML of it, which is read as any page is."""

import io
import re
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import mammoth
from lxml import etree
from mammoth import documents, transforms

from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block
from kgdg_agents.files.readers.code import is_monospace
from kgdg_agents.files.readers.html import html_blocks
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
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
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
        _as_shown(parts),
        style_map=_STYLES,
        include_embedded_style_map=False,
        convert_image=lambda image: [],
        ignore_empty_paragraphs=False,
        transform_document=lambda document: _with_code_marked(_with_notes_in_place(document)),
    ).value
    # Word's own numbers are already in the text.
    blocks = html_blocks(re.sub(r"<(/?)ol>", r"<\1ul>", markup), is_page=False)
    if not blocks and any("media/" in name for name in parts):
        raise Place(path).error(f"the document is scanned: it holds only pictures. {RECOGNISE_IT}")
    return blocks


def _as_shown(parts: dict[str, bytes]) -> io.BytesIO:
    """Word counts its clauses and leaves out hidden text, and Mammoth does neither."""
    main = next((name for name in parts if re.fullmatch(r"word/document\d*\.xml", name)), "")
    document, numbering, styles = (
        etree.fromstring(parts.get(name, b"<none/>"), etree.XMLParser(resolve_entities=False))
        for name in (main, "word/numbering.xml", "word/styles.xml")
    )
    for run in document.findall(f".//{_W}r/{_W}rPr/{_W}vanish/../.."):
        if _value(run, "rPr/vanish") not in ("0", "false", "off"):
            run.getparent().remove(run)
    _write_numbers(document, numbering, styles)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, etree.tostring(document) if name == main else part)
    return content


def _with_notes_in_place(document: Any) -> Any:
    """Puts footnotes in brackets. At the document's end, they would be under the wrong heading."""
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


def _write_numbers(document: Any, numbering: Any, styles: Any) -> None:
    """Puts each paragraph's number into its text."""
    by_style = {style.get(f"{_W}styleId"): style for style in styles.iter(f"{_W}style")}
    lists = {num.get(f"{_W}numId"): num for num in numbering.iter(f"{_W}num")}
    schemes = {s.get(f"{_W}abstractNumId"): s for s in numbering.iter(f"{_W}abstractNum")}
    # Lists that share a scheme share its counters, unless one says where it starts.
    counters: dict[Any, dict[int, int]] = defaultdict(dict)
    restarted = set()
    for paragraph in document.iter(f"{_W}p"):
        chain = [paragraph, by_style.get(_value(paragraph, "pPr/pStyle"))]
        while chain[-1] is not None and len(chain) < 10:
            chain.append(by_style.get(_value(chain[-1], "basedOn")))
        name, depth = (
            next(filter(None, (_value(part, f"pPr/numPr/{key}") for part in chain)), "0")
            for key in ("numId", "ilvl")
        )
        if name not in lists or paragraph.find(f"{_W}pPr/{_W}rPr/{_W}del") is not None:
            continue
        scheme = schemes.get(_value(lists[name], "abstractNumId"))
        if link := _value(scheme, "numStyleLink"):
            scheme = next((s for s in schemes.values() if _value(s, "styleLink") == link), None)
        defined = (*([] if scheme is None else scheme), *lists[name].iter(f"{_W}lvl"))
        levels = {int(own.get(f"{_W}ilvl")): own for own in defined if own.tag == f"{_W}lvl"}
        starts = {index: int(_value(own, "start") or 0) for index, own in levels.items()}
        level, counts = int(depth), counters[scheme]
        if level not in levels:
            continue
        count = counts.get(level, starts[level] - 1) + 1
        restart = _value(lists[name], f"lvlOverride[@w:ilvl='{level}']/startOverride")
        if restart and (name, level) not in restarted:
            restarted.add((name, level))
            count = int(restart)
        counts = {n: counts.get(n, starts.get(n, 1)) for n in range(level)} | {level: count}
        counters[scheme] = counts
        if _value(levels[level], "numFmt") != "bullet" and paragraph.find(f".//{_W}t") is not None:
            label, is_legal = _value(levels[level], "lvlText"), levels[level].find(f"{_W}isLgl")
            for index, count in counts.items():
                form = _value(levels.get(index), "numFmt") if is_legal is None else ""
                label = label.replace(f"%{index + 1}", _spelled(count, form))
            run = etree.Element(f"{_W}r")
            # It is written "2)", as "2." would be a sentence, and "2 eggs" would be a quantity.
            label = re.sub(r"^(\w+)\.?$", r"\1)", label).removesuffix(".")
            etree.SubElement(run, f"{_W}t").text = f"{label} "
            paragraph.insert(1, run)


def _value(element: Any, path: str) -> str:
    found = None if element is None else element.find(path, {None: _W[1:-1], "w": _W[1:-1]})
    return "" if found is None else str(found.get(f"{_W}val", ""))


def _spelled(count: int, form: str) -> str:
    text = f"{count:02}" if form == "decimalZero" else str(count) * (form != "none")
    if form.endswith("Letter") and 0 < count < 780:
        text = chr(ord("a") + (count - 1) % 26) * ((count + 25) // 26)
    elif form.endswith("Roman") and 0 < count < 4000:
        text = ""
        for value, letters in _ROMAN:
            text, count = text + letters * (count // value), count % value
    return text.upper() if form.startswith("upper") else text
