"""An HTML page's blocks, without what surrounds them: scripts, menus, footers and hidden parts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from bs4 import UnicodeDammit
from lxml import etree
from lxml.html import HtmlElement, HTMLParser

from kgdg_agents.files import limits
from kgdg_agents.files.blocks import STEP, Block, Spot, shield
from kgdg_agents.files.readers.outline import may_be_bold_heading
from kgdg_agents.files.readers.plain import Line, line_blocks, list_marker
from kgdg_agents.files.rows import looks_headed, table_blocks
from kgdg_agents.files.text import Place, printable, raised, read_bytes, tidy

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
_NOT_TEXT = {
    *("script", "style", "template", "noscript", "svg", "canvas", "iframe", "audio", "video"),
    *("select", "textarea", "dialog", "nav", "del", "s", "strike"),
}
_ROLES = {
    *("navigation", "banner", "contentinfo", "search", "menu", "menubar", "tab"),
    *("dialog", "alertdialog"),
}
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|line-through", re.I)
# Older pages mark a menu only by such a class or id. It must be mostly links too, unlike a café's.
_NAMED_MENU = re.compile(r"nav|menu|sidebar|breadcrumb|header|skip", re.I)
_NAMED_FOOTER = re.compile(r"(^|\s)((site|page|nav)[-_]?)?footer(\s|$)", re.I)
_NAMED_BANNER = re.compile(r"cookie[-_]?(banner|bar|consent)", re.I)
_MAIN = "(.//main | .//*[@role='main'])[not(ancestor::main or ancestor::*/@role='main')]"
_SECTIONS = ("article", "section", "main", "blockquote", "figure")
_PARTS_WORDS = ("br", "p", "div", "li", "dt", "dd", "td", "th", "pre")
_ROWS = "tr | thead/tr | tbody/tr | tfoot/tr"
_SIGNS_OF_A_LAYOUT = ("table", "pre", "h1", "h2", "h3", "h4")
_MOST_WORDS_OF_A_TERM = 6
# What browsers allow.
_WIDEST_CELL = 1000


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
    if root.xpath(f"boolean({'/*' * (limits.DEEPEST_MARKUP + 1)})"):
        raise limits.OverLimitError(
            f"the document is nested too deeply: over {limits.DEEPEST_MARKUP} levels. "
            "Save it as text."
        )
    walker = _TreeWalker(first_line, is_page)
    title = root.find("head/title")
    for part in _content_of(root):
        walker.read(part, _Style())
    walker.close()
    if title is not None and _text_of(title) and not any(b.level == 1 for b in walker.blocks):
        walker.blocks.insert(0, Block("heading", [(first_line, _text_of(title))], level=1))
    return walker.blocks


@dataclass(frozen=True)
class _Style:
    is_code: bool = False
    is_bold: bool = False
    is_link: bool = False


class _TreeWalker:
    def __init__(self, first_line: int, uses_anchors: bool) -> None:
        self.blocks: list[Block] = []
        self._first_line, self._uses_anchors = first_line, uses_anchors
        self._lines: list[list[tuple[str, _Style]]] = [[]]
        self._line, self._anchor, self._depth = first_line, "", 0
        # Of the item that the next text opens, if any.
        self._marker = ""

    def read(self, element: HtmlElement, style: _Style, number: int | None = None) -> None:
        tag = element.tag
        if tag in _HEADINGS or tag in ("dt", "summary", "pre") or _holds_data(element):
            self.close()
            self._note_line(element)
            self._marker = ""
            self._add(list(self._whole(element)))
            return
        if tag == "br":
            self._lines.append([])
        if tag in _APART:
            self.close()
            self._note_line(element)
        if tag == "li":
            self._marker = list_marker(number)
        is_deeper = tag in _DEEPER
        self._depth += STEP * is_deeper
        style = _styled(style, element)
        self._lines[-1].append((element.text or "", style))
        start, is_numbered = (
            element.get("start", ""),
            tag == "ol" and element.get("type", "1") == "1",
        )
        numbers = count(int(start[:9]) if start.isdecimal() else 1)
        for child in element:
            self.read(child, style, next(numbers) if is_numbered and child.tag == "li" else None)
            self._lines[-1].append((child.tail or "", style))
        if tag in _APART:
            self.close()
        if tag == "li":
            self._marker = ""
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
                if self._marker:
                    line = line._replace(text=self._marker + line.text, is_bold=False)
                found = list(line_blocks([line._replace(is_bold=line.is_bold and not before)]))
                for block in found:
                    block.gap = "\n" if before else "\n\n"
                self._marker = ""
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
            if caption := " ".join(map(_text_of, element.findall("caption"))):
                yield Block("paragraph", [(self._spot, caption)])
            grid, is_headed = _grid_of(element)
            rows = [(self._anchor or line + self._first_line - 1, cells) for line, cells in grid]
            yield from table_blocks(rows, is_headed or looks_headed([cells for _, cells in rows]))
        elif text := _text_of(element):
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
    return not is_defined and sum(map(str.isalpha, links)) == sum(map(str.isalpha, _text_of(term)))


def _anchor_of(heading: HtmlElement) -> str:
    """Its own id, or that of something in it, just before it, or that it opens."""
    before, parent = heading.getprevious(), heading.getparent()
    near = list(heading.iter())
    if before is None or not _text_of(before):
        near += [element for element in (before, parent) if element is not None]
    names = (e.get("id") or (e.get("name") if e.tag == "a" else "") for e in near)
    return next((f"#{name}" for name in names if name), "")


def _content_of(root: HtmlElement) -> list[HtmlElement]:
    """The main parts of the page, from which menus and hidden text have been removed."""
    body = root.find("body")
    if body is None:
        return []
    # What holds <main> stays. It may be hidden behind an open dialog, or be an unclosed menu.
    around_main = {
        element
        for main in body.xpath(_MAIN)
        if next(main.iterancestors("template", "noscript"), None) is None
        for element in main.iterancestors()
    }
    folded = {name for names in root.xpath("//@aria-controls") for name in names.split()}
    waiting = list(body)
    while waiting:
        element = waiting.pop()
        is_unseen = _is_hidden(element) and not _unfolds(element, folded)
        if element not in around_main and (is_unseen or _is_furniture(element)):
            _remove(element)
        else:
            waiting += element
    for element in body.iter("sup"):
        if not len(element):
            element.text = raised(element.text or "")
    for table in filter(_lists_terms, body.findall(".//table")):
        for term, definition in table.xpath(_ROWS):
            term.tag, definition.tag = "dt", "dd"
    mains = [main for main in body.xpath(_MAIN) if _text_of(main)]
    if not mains or mains[0].find(".//h1") is not None:
        return mains or [body]
    return [*mains[0].xpath("preceding::h1[1]"), *mains]


def _text_of(element: HtmlElement) -> str:
    """On one line."""
    return tidy("".join(_texts(element)))


def _texts(element: HtmlElement) -> Iterator[str]:
    for event, part in etree.iterwalk(element, events=("start", "end")):
        yield " " * (part.tag in _PARTS_WORDS)
        if event == "start":
            yield part.text or ""
        elif part is not element:
            yield part.tail or ""


def _remove(element: HtmlElement) -> None:
    # A link's own id may be the only anchor that its heading has.
    if element.tag == "a" and (name := element.get("id") or element.get("name")):
        element.clear(keep_tail=True)
        element.set("id", name)
    else:
        element.drop_tree()


def _is_hidden(element: HtmlElement) -> bool:
    return (
        element.get("hidden", "until-found") != "until-found"
        or element.get("aria-hidden") == "true"
        or bool(_HIDING_STYLE.search(element.get("style", "")))
    )


def _unfolds(element: HtmlElement, folded: set[str]) -> bool:
    """A FAQ often hides each answer until its question is clicked."""
    before = element.getprevious()
    is_answer = element.tag in ("div", "dd", "p") and before is not None
    return (
        element.get("id") in folded
        or element.get("role") == "tabpanel"
        or (is_answer and _text_of(before).endswith("?"))
    )


def _is_furniture(element: HtmlElement) -> bool:
    tag, names = element.tag, f"{element.get('class', '')} {element.get('id', '')}"
    if tag in _NOT_TEXT or _NAMED_BANNER.search(names):
        return True
    if tag == "button" or element.get("role") == "tab":
        return not _heads_folded_text(element)
    if element.get("role") in _ROLES:
        return element.find(".//h1") is None
    if tag == "a" and element.get("href", "").startswith("#"):  # A permalink or a note's mark.
        text = _text_of(element)
        is_raised = element.getparent().tag == "sup" or element.find("sup") is not None
        return not any(map(str.isalnum, text)) or (is_raised and len(text) < 6)
    if tag == "footer" or _NAMED_FOOTER.search(names):
        return next(element.iterancestors("blockquote", "figure"), None) is None
    if tag in ("header", "div") and element.find(".//h1") is not None:
        return False
    if tag == "header":
        return next(element.iterancestors(*_SECTIONS), None) is None
    if tag in ("div", "ul", "ol", "table", "aside", "menu", "td") and _NAMED_MENU.search(names):
        return _is_mostly_links(element)
    return False


def _heads_folded_text(control: HtmlElement) -> bool:
    """A button or a tab that is a question or a heading, rather than a command."""
    headings = (*_HEADINGS, "dt", "summary")
    return (
        control.getparent().tag in headings
        or next(control.iterdescendants(*headings), None) is not None
        or _text_of(control).endswith("?")
    )


def _is_mostly_links(element: HtmlElement) -> bool:
    links, text = element.findall(".//a[@href]"), _text_of(element)
    # A bar of arrows to other pages is navigation too, though its links have no text.
    has_arrows = len(text.split()) < 20 and any(link.get("accesskey") for link in links)
    linked = sum(len(_text_of(link)) for link in links)
    return has_arrows or (2 * linked > len(text) and not text.endswith("?"))


def _holds_data(element: HtmlElement) -> bool:
    """Whether it is a table of rows, rather than one that only lays out a page."""
    return (
        element.tag == "table"
        and element.get("role") != "presentation"
        and next(element.iterdescendants(*_SIGNS_OF_A_LAYOUT), None) is None
        and any(len(row) > 1 for row in element.xpath(_ROWS))
    )


def _lists_terms(table: HtmlElement) -> bool:
    """Whether each row is a short name beside its description, which is too rich for a cell."""
    rows = table.xpath(_ROWS)
    return (
        len(rows) > 1
        and not _holds_data(table)
        and next(table.iterdescendants(*_HEADINGS), None) is None
        and all(len(row) == 2 for row in rows)
        and all(0 < len(_text_of(name).split()) <= _MOST_WORDS_OF_A_TERM for name, _ in rows)
    )


def _grid_of(table: HtmlElement) -> tuple[list[tuple[int, list[str]]], bool]:
    """The rows with their lines, and whether the first is marked as the header."""
    rows = table.xpath(_ROWS)
    grid: list[tuple[int, list[str]]] = []
    # For each column, the text that reaches down from above, and the row at which it ends.
    merged: dict[int, tuple[str, int]] = {}
    size, headers = 0, 0
    for index, row in enumerate(rows):
        own = row.xpath("td | th")
        texts = {column: text for column, (text, end) in merged.items() if end > index}
        column = 0
        for cell in own:
            text = _text_of(cell)
            for _ in range(min(_span(cell, "colspan"), _WIDEST_CELL)):
                while column in texts:
                    column += 1
                texts[column], merged[column] = text, (text, index + _span(cell, "rowspan"))
                size += len(text) + limits.BYTES_OF_AN_ELEMENT
                limits.check_expanded(size)
        size += len(merged) * limits.BYTES_OF_AN_ELEMENT
        limits.check_expanded(size)
        cells = [texts.get(column, "") for column in range(max(texts, default=-1) + 1)]
        if not any(cells):
            continue
        if len(own) == 1 and len(set(cells)) == 1:  # It runs across the table.
            cells = cells[:1]
        elif _is_header(own) and (headers == 0 or len(grid) == 1 == headers):
            names = [found for found in grid if len(found[1]) > 1]
            if headers and own[0].tag == "th":  # A header of several rows.
                above = grid.pop()[1] + [""] * len(cells)
                cells = [
                    " ".join(dict.fromkeys(filter(None, pair)))
                    for pair in zip(above, cells, strict=False)
                ]
            headers = headers or int(not names)
        grid.append((row.sourceline or 1, cells))
    return grid, bool(headers)


def _is_header(cells: list[HtmlElement]) -> bool:
    return all(
        cell.tag == "th"
        or cell.getparent().getparent().tag == "thead"
        or _text_of(cell) == " ".join(map(_text_of, cell.iter("b", "strong")))
        for cell in cells
    )


def _span(cell: HtmlElement, name: str) -> int:
    value = cell.get(name, "").strip()
    return max(1, int(value[:9])) if value.isdecimal() else 1
