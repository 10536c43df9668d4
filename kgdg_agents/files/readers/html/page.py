"""An HTML page's blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bs4 import UnicodeDammit
from lxml import etree
from lxml.html import HtmlElement, HTMLParser

from kgdg_agents.files import limits
from kgdg_agents.files.blocks import STEP, Block, Spot, shield
from kgdg_agents.files.readers.html.content import content_of, text_of
from kgdg_agents.files.readers.html.tables import grid_of, holds_data
from kgdg_agents.files.readers.outline import may_be_bold_heading
from kgdg_agents.files.readers.plain import Line, line_blocks
from kgdg_agents.files.rows import looks_headed, table_blocks
from kgdg_agents.files.text import Place, printable, read_bytes, tidy

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_CODE = ("code", "kbd", "samp", "tt")
_APART = {
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details"),
    *("div", "dl", "fieldset", "figcaption", "figure", "form", "header", "hr", "legend", "li"),
    *("main", "ol", "p", "section", "table", "td", "th", "tr", "ul", "button", "menu"),
}
_DEEPER = ("li", "dd", "details")
_COUNT_OF_PARAGRAPHS = "count(.//*[self::p or self::li][text()[normalize-space()]])"
_CONTROL = re.compile(r"[\v\f]|&#(x0*(1[\da-f]|[0-8bcef])|0*([0-8]|1[124-9]|2\d|3[01]));", re.I)
_ELSEWHERE = re.compile(r"[a-z]+:|//", re.I)


def read_html(path: Path) -> list[Block]:
    markup = decoded(read_bytes(path))
    blocks = html_blocks(markup)
    if all(block.level for block in blocks) and "<script" in markup.lower():
        raise Place(path).error(
            "the page has no text until its scripts run. Print it to PDF from a browser."
        )
    return blocks


def decoded(page: bytes, encoding: str = "utf-8") -> str:
    return UnicodeDammit(page, user_encodings=[encoding], is_html=True).unicode_markup or ""


def html_blocks(markup: str, first_line: int = 1, is_page: bool = True) -> list[Block]:
    """Only a whole page has a title, and anchors that a source can name."""
    limits.check_tags(markup.count("<"))
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # lxml reads a control character, also as a reference such as &#27;, but cannot move one.
    markup = printable(_CONTROL.sub(" ", re.sub(r"\r\n?", "\n", markup)))
    # XHTML's empty script would take in the rest of the page.
    markup = re.sub(r"<(script|title|iframe|textarea)\b[^<>]*/>", "", markup)
    root = etree.fromstring(markup.encode(), parser) if markup.strip() else None
    if root is None:
        return []
    limits.check_pieces(int(root.xpath(_COUNT_OF_PARAGRAPHS)))
    limits.check_markup_depth(_depth_of(root))
    reader = _Reader(first_line, is_page)
    title = root.find("head/title")
    for part in content_of(root):
        reader.read(part, _Style())
    reader.close()
    if title is not None and text_of(title) and not any(b.level == 1 for b in reader.blocks):
        reader.blocks.insert(0, Block("heading", [(first_line, text_of(title))], level=1))
    return reader.blocks


def _depth_of(root: HtmlElement) -> int:
    depth = deepest = 0
    for event, _ in etree.iterwalk(root, events=("start", "end")):
        depth += 1 if event == "start" else -1
        deepest = max(depth, deepest)
    return deepest


@dataclass(frozen=True)
class _Style:
    is_code: bool = False
    is_bold: bool = False
    is_link: bool = False


class _Reader:
    def __init__(self, first_line: int, uses_anchors: bool) -> None:
        self.blocks: list[Block] = []
        self._first_line, self._uses_anchors = first_line, uses_anchors
        self._lines: list[list[tuple[str, _Style]]] = [[]]
        self._line, self._anchor, self._depth, self._opens_item = first_line, "", 0, False

    def read(self, element: HtmlElement, style: _Style) -> None:
        tag = element.tag
        if tag in _HEADINGS or tag in ("dt", "summary", "pre") or holds_data(element):
            self.close()
            self._note_line(element)
            self._opens_item = False
            self._add(list(self._whole(element)))
            return
        if tag == "br":
            self._lines.append([])
        if tag in _APART:
            self.close()
            self._note_line(element)
        self._opens_item |= tag == "li"
        is_deeper = tag in _DEEPER
        self._depth += STEP * is_deeper
        style = _styled(style, element)
        self._lines[-1].append((element.text or "", style))
        for child in element:
            self.read(child, style)
            self._lines[-1].append((child.tail or "", style))
        if tag in _APART:
            self.close()
        self._opens_item &= tag != "li"
        self._depth -= STEP * is_deeper

    def close(self) -> None:
        """Ends the paragraph that is being read."""
        lines: list[Line | None] = []
        for runs in self._lines:
            line, last = self._as_line(runs), lines[-1] if lines else None
            if line and last and line.text[0].islower() and not last.text.islower():
                lines[-1] = last._replace(text=f"{last.text} {line.text}", is_bold=False)
            else:
                lines.append(line)
        self._lines = [[]]
        for before, line in zip([None, *lines], lines, strict=False):
            if line:
                if self._opens_item:
                    line = line._replace(text=f"- {line.text}", is_bold=False)
                found = list(line_blocks([line._replace(is_bold=line.is_bold and not before)]))
                for block in found:
                    block.gap = "\n" if before else "\n\n"
                self._opens_item = False
                self._add(found)

    def _as_line(self, runs: list[tuple[str, _Style]]) -> Line | None:
        text = tidy("".join(_shown(text, style) for text, style in runs))
        styles = [style for text, style in runs if any(map(str.isalpha, text))]
        is_bold = bool(styles) and all(s.is_bold for s in styles) and may_be_bold_heading(text)
        is_link = bool(styles) and all(s.is_link for s in styles)
        return Line(self._spot, text, len(text), 0, is_bold, is_link) if text else None

    def _whole(self, element: HtmlElement) -> Iterator[Block]:
        tag = element.tag
        if tag == "pre":
            for line_break in element.iter("br"):
                line_break.tail = "\n" + (line_break.tail or "")
            lines = element.text_content().replace("\xa0", " ").split("\n")
            yield Block("code", [(self._spot, line) for line in lines])
        elif tag == "table":
            if caption := " ".join(map(text_of, element.findall("caption"))):
                yield Block("paragraph", [(self._spot, caption)])
            grid, is_headed = grid_of(element)
            rows = [(self._anchor or line + self._first_line - 1, cells) for line, cells in grid]
            yield from table_blocks(rows, is_headed or looks_headed([cells for _, cells in rows]))
        elif text := text_of(element):
            if tag in _HEADINGS:
                self._anchor = _anchor_of(element) if self._uses_anchors else ""
                yield Block("heading", [(self._spot, text)], level=_HEADINGS[tag])
            elif tag == "dt" and _is_only_links(element):
                yield Block("contents", [(self._spot, text)])
            else:
                # A summary stands inside the element whose text it heads.
                yield Block("term", [(self._spot, text)], depth=-STEP * (tag == "summary"))

    def _add(self, blocks: list[Block]) -> None:
        for block in blocks:
            block.depth += self._depth
        self.blocks += blocks

    def _note_line(self, element: HtmlElement) -> None:
        self._line = (element.sourceline or 1) + self._first_line - 1

    @property
    def _spot(self) -> Spot:
        return self._anchor or self._line


def _styled(style: _Style, element: HtmlElement) -> _Style:
    if element.tag in _CODE:
        return replace(style, is_code=True)
    if element.tag in ("b", "strong"):
        return replace(style, is_bold=True)
    return replace(style, is_link=True) if _points_within(element) else style


def _shown(text: str, style: _Style) -> str:
    if not (style.is_code and text.strip()):
        return text
    return text.replace(text.strip(), shield(" ".join(text.split())))


def _points_within(element: HtmlElement) -> bool:
    """A link to another part of the page or site. One that leads away may be the answer."""
    href = element.get("href")
    return element.tag == "a" and href is not None and not _ELSEWHERE.match(href)


def _is_only_links(term: HtmlElement) -> bool:
    links = "".join(link.text_content() for link in term.iter("a") if _points_within(link))
    following = term.getnext()
    is_defined = following is not None and following.tag == "dd" and following.find("dl") is None
    return not is_defined and sum(map(str.isalpha, links)) == sum(map(str.isalpha, text_of(term)))


def _anchor_of(heading: HtmlElement) -> str:
    """Its own id, or that of something in it, just before it, or that it opens."""
    before, parent = heading.getprevious(), heading.getparent()
    near = list(heading.iter())
    if before is None or not text_of(before):
        near += [element for element in (before, parent) if element is not None]
    names = (e.get("id") or (e.get("name") if e.tag == "a" else "") for e in near)
    return next((f"#{name}" for name in names if name), "")
