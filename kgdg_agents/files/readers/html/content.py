"""Tells a page's content from what surrounds it: scripts, menus, footers and hidden parts."""

import re
from collections.abc import Iterator

from lxml import etree
from lxml.html import HtmlElement

from kgdg_agents.files.text import raised, tidy

_NOT_TEXT = {
    *("script", "style", "template", "noscript", "svg", "canvas", "iframe", "audio", "video"),
    *("select", "textarea", "dialog", "nav", "del", "s", "strike"),
}
_ROLES = {
    *("navigation", "banner", "contentinfo", "search", "menu", "menubar", "tab"),
    *("dialog", "alertdialog"),
}
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|line-through", re.I)
# Older pages have only these names for it. They count if it is mostly links: a café has a menu.
_NAMED_MENU = re.compile(r"nav|menu|sidebar|breadcrumb|header|skip", re.I)
_NAMED_FOOTER = re.compile(r"(^|\s)((site|page|nav)[-_]?)?footer(\s|$)", re.I)
_NAMED_BANNER = re.compile(r"cookie[-_]?(banner|bar|consent)", re.I)
_PAGING = "a[@rel='next' or @rel='prev' or @rel='previous' or @rel='up']"
_BETWEEN_LINKS = re.compile("[|>/\u203a»·•]")
_MAIN = "(.//main | .//*[@role='main'])[not(ancestor::main or ancestor::*/@role='main')]"
_SECTIONS = ("article", "section", "main", "blockquote", "figure")
_PARTS_WORDS = ("br", "p", "div", "li", "dt", "dd", "td", "th", "pre")


def content_of(root: HtmlElement) -> list[HtmlElement]:
    """Removes the rest from the page."""
    body = root.find("body")
    if body is None:
        return []
    # An open dialog hides all behind it, and a menu that was never closed takes it all in.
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
    mains = [main for main in body.xpath(_MAIN) if text_of(main)]
    if not mains or mains[0].find(".//h1") is not None:
        return mains or [body]
    return [*mains[0].xpath("preceding::h1[1]"), *mains]


def text_of(element: HtmlElement) -> str:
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
        or (is_answer and text_of(before).endswith("?"))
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
        text = text_of(element)
        is_raised = element.getparent().tag == "sup" or element.find("sup") is not None
        return not any(map(str.isalnum, text)) or (is_raised and len(text) < 6)
    if tag == "footer" or _NAMED_FOOTER.search(names):
        return next(element.iterancestors("blockquote", "figure"), None) is None
    if tag in ("header", "div") and element.find(".//h1") is not None:
        return False
    if tag == "header":
        return next(element.iterancestors(*_SECTIONS), None) is None
    if tag in ("p", "div") and _is_bar_of_links(element):
        return True
    if tag in ("div", "ul", "ol", "table", "aside", "menu", "td") and _NAMED_MENU.search(names):
        return _is_mostly_links(element)
    return False


def _heads_folded_text(control: HtmlElement) -> bool:
    """A button or a tab that is a question or a heading, rather than a command."""
    headings = ("h1", "h2", "h3", "h4", "h5", "h6", "dt", "summary")
    return (
        control.getparent().tag in headings
        or next(control.iterdescendants(*headings), None) is not None
        or text_of(control).endswith("?")
    )


def _is_bar_of_links(element: HtmlElement) -> bool:
    """Such as "Home > Help > Fares", or "Language: en | fr | de"."""
    links = element.findall("a[@href]")
    if element.tag == "p" and element.xpath(_PAGING):
        return True
    if len(links) < 3 or len(element) > 2 * len(links):
        return False
    between = [(link.tail or "").strip() for link in links[:-1]]
    words = sum(word.isalpha() for word in text_of(element).split())
    linked = sum(word.isalpha() for link in links for word in text_of(link).split())
    return all(map(_BETWEEN_LINKS.fullmatch, between)) and words - linked <= 3


def _is_mostly_links(element: HtmlElement) -> bool:
    links, text = element.findall(".//a[@href]"), text_of(element)
    # Arrows to the next page have no text, so the page's title outweighs them.
    has_arrows = len(text.split()) < 20 and any(link.get("accesskey") for link in links)
    linked = sum(len(text_of(link)) for link in links)
    return has_arrows or (2 * linked > len(text) and not text.endswith("?"))
