"""Tells a page's content from what surrounds it: scripts, menus, footers and hidden parts."""

import re

from lxml.html import HtmlElement

from kgdg_agents.files.text import tidy

_NOT_TEXT = {
    *("script", "style", "template", "noscript", "svg", "canvas", "iframe", "audio", "video"),
    *("select", "textarea", "dialog", "nav", "del", "s", "strike"),
}
_ROLES = {"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog", "tablist"}
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|line-through", re.I)
# Older pages have only these names for it. They count if it is mostly links: a café has a menu.
_NAMED_MENU = re.compile(r"nav|menu|sidebar|breadcrumb|header|skip", re.I)
_NAMED_FOOTER = re.compile(r"(^|\s)((site|page|nav)[-_]?)?footer(\s|$)", re.I)
_PAGING = "a[@rel='next' or @rel='prev' or @rel='previous' or @rel='up']"
_SECTIONS = ("article", "section", "main", "blockquote", "figure")
_PARTS_WORDS = ("br", "p", "div", "li", "dt", "dd", "td", "th", "pre")


def content_of(root: HtmlElement) -> list[HtmlElement]:
    """Removes the rest from the page."""
    body = root.find("body")
    if body is None:
        return []
    # A FAQ often hides each answer until its question is clicked.
    folded = {name for names in root.xpath("//@aria-controls") for name in names.split()}
    waiting = list(body)
    while waiting:
        element = waiting.pop()
        if _is_furniture(element) or (_is_hidden(element) and element.get("id") not in folded):
            _remove(element)
        else:
            waiting += element
    mains = body.xpath(
        "(.//main | .//*[@role='main'])[not(ancestor::main or ancestor::*/@role='main')]"
    )
    mains = [main for main in mains if text_of(main)]
    return [*body.xpath("(.//h1)[1][following::main]"), *mains] if mains else [body]


def text_of(element: HtmlElement) -> str:
    """On one line."""
    for part in element.iterdescendants(*_PARTS_WORDS):
        part.text, part.tail = f" {part.text or ''}", f" {part.tail or ''}"
    return tidy(element.text_content())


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


def _is_furniture(element: HtmlElement) -> bool:
    tag, names = element.tag, f"{element.get('class', '')} {element.get('id', '')}"
    if tag in _NOT_TEXT or element.get("role") in _ROLES:
        return True
    if tag == "button":  # Unless it is a question or a heading, which unfolds its text.
        in_heading = re.fullmatch(r"h\d|dt|summary", element.getparent().tag)
        return not (in_heading or element.text_content().strip().endswith("?"))
    if tag == "a" and element.get("href", "").startswith("#"):  # A permalink or a note's mark.
        text = element.text_content().strip()
        is_raised = element.getparent().tag == "sup" or element.find("sup") is not None
        return not any(map(str.isalnum, text)) or (is_raised and len(text) < 6)
    if tag == "footer" or _NAMED_FOOTER.search(names):
        return next(element.iterancestors("blockquote", "figure"), None) is None
    if tag in ("header", "div") and element.find(".//h1") is not None:
        return False
    if tag == "header":
        return next(element.iterancestors(*_SECTIONS), None) is None
    if tag == "p" and element.xpath(_PAGING):
        return True
    if tag in ("div", "ul", "ol", "table", "aside", "menu", "td") and _NAMED_MENU.search(names):
        linked = sum(len(link.text_content().strip()) for link in element.iterfind(".//a[@href]"))
        text = tidy(element.text_content())
        return 2 * linked > len(text) and not text.endswith("?")
    return False
