"""What the generators of sites add to Markdown: front matter, shortcodes and components."""

import re
import sys
from typing import Any, cast

import yaml
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore

from kgdg_agents.files.blocks import Block
from kgdg_agents.files.text import tidy

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(.*?\n)??(\1|\.\.\.)[ \t]*$", re.S | re.M)
# The keys that steer Hugo, Jekyll, Docusaurus and MkDocs, and say nothing about the subject.
# "weight: 3" is a page's place in a menu, and "weight: 250 g" is a fact.
_SETTING = re.compile(
    r"(weight|order): [-\d.]*|(layout|template|id|comments|published): \S*"
    r"|(draft|permalink|slug|url|aliases|menu|(toc|nav|sidebar|hide|redirect|pagination)[\w-]*|icon"
    r"|link_?title|(publish|expiry)date|lastmod|images?|keywords|tags|categories"
    r"|custom_edit_url): .*"
)
_EXPRESSION = r"=\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_ATTRIBUTES = rf"""(?:"[^"]*"|'[^']*'|{_EXPRESSION}|[^<>"'{{])*"""
# Hugo's shortcodes and Liquid's tags, and MDX's components. Each gives its name and the rest.
_SHORTCODE = re.compile(r"(?:\{\{[<%]|\{%-?)\s*(/?[\w./-]+)([^{}]*?)(?:[>%]\}\}|%\})")
_COMPONENT = re.compile(rf"<(/?[A-Z][\w.]*)({_ATTRIBUTES})>")
_UNSEEN = re.compile(
    r"import [\w\s{},*]{1,999} from ['\"].*|(:::+ *[\w-]*|\{\{[^{}]*\}\}|\{:.*\}) *$", re.M
)
_UNSEEN_IN_MDX = re.compile(
    rf"{_UNSEEN.pattern}|(import|export) (.+\n?|\n(?=[ }}]))+|\{{/\*(?s:.*?)\*/\}}", re.M
)
_LABEL = re.compile(r"""(?:\b(?:label|title|name|header|path)=|^\s*)(["'])(.+?)\1""")
# MkDocs sets the text of a note or a tab in, under such a line. Docusaurus does not.
_ADMONITION = re.compile(r"""(?:(?:!!!|\?\?\?\+?) *\w[\w -]*|===(?= "))(?: *"(.*)")? *$""", re.M)
# A span of code is matched first, and is kept.
_INLINE = re.compile(
    rf"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)|\{{%-? *comment .*?endcomment *-?%\}}|{_SHORTCODE.pattern}"
    r"|\{:? ?#[\w-]+ ?\}$|^:::+ *\w+|^\[![A-Z]+\]",
    re.S,
)
_INLINE_IN_MDX = re.compile(
    rf"{_INLINE.pattern}|\{{/\*.*?\*/\}}|{_COMPONENT.pattern}|(?<=\w){_EXPRESSION}"
    r"|(?<![\\{])\{([A-Za-z_][\w.]*)\}",
    re.S,
)


def front_matter(markdown: str) -> tuple[str, list[Block], str]:
    """Its title, its facts, and the text with blank lines in its place."""
    found = _FRONT_MATTER.match(markdown)
    if not found:
        return "", [], markdown
    source = found[2] or ""
    try:
        # BaseLoader leaves each value as it was typed, where YAML reads 12:30 as 750.
        fields = tomllib.loads(source) if found[1] == "+++" else yaml.load(source, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError):  # Most often, a title has a colon and no quotes.
        pairs = [re.fullmatch(r"([\w-]+): (.*)", line) for line in source.strip().split("\n")]
        fields = {pair[1]: pair[2] for pair in pairs if pair} if all(pairs) else None
    if not isinstance(fields, dict):  # Text between two rules.
        return "", [], markdown
    title, facts = "", []
    settings = {k for k, v in fields.items() if _SETTING.fullmatch(f"{k.lower()}: {_flat(v)}")}
    for key, value in fields.items():
        name, text = key.lower(), _flat(value)
        line = found[0].count("\n", 0, found[0].find(f"\n{key}") + 1) + 1
        if name == "title":
            title = text
        elif name in ("description", "summary") and text:
            facts.append(Block("paragraph", [(line, text)]))
        # The date of a site's page is that of its file.
        elif text and not (key in settings or (name == "date" and settings)):
            facts.append(Block("row", [(line, f"{key.replace('_', ' ')}: {text}")], "\n"))
    return title, facts, "\n" * found[0].count("\n") + markdown[found.end() :]


def _flat(value: Any) -> str:
    values = value if isinstance(value, list) else [value]
    return tidy(", ".join(str(item) for item in values if not isinstance(item, list | dict)))


def site_markup(parser: MarkdownIt) -> None:
    """A markdown-it plugin. A tab or a box with a label gives `label_open` and `label_close`."""
    interrupts = {"alt": ["paragraph", "reference", "blockquote", "list"]}
    parser.block.ruler.before("fence", "site_tag", _tag_line, cast(Any, interrupts))
    parser.block.ruler.before("fence", "admonition", _admonition, cast(Any, interrupts))
    parser.core.ruler.before("inline", "site_tags", _without_inline_tags)


def _tag_line(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A tag, an import or a comment that ends its line."""
    start, is_mdx = state.bMarks[line] + state.tShift[line], state.env["is_mdx"]
    tag = _SHORTCODE.match(state.src, start) or (is_mdx and _COMPONENT.match(state.src, start))
    found = tag or (_UNSEEN_IN_MDX if is_mdx else _UNSEEN).match(state.src, start)
    last = line + found[0].rstrip().count("\n") if found else end
    if not found or last >= end or state.src[found.end() : state.eMarks[last]].strip():
        return False
    if silent:  # It is asked whether the line ends a paragraph, as an import does not.
        return not found[0][0].isalpha()
    state.line = last + 1
    if tag and not tag[2].rstrip().endswith("/"):
        _open_or_close(state, tag, line, end)
    return True


def _open_or_close(state: StateBlock, tag: re.Match[str], line: int, end: int) -> None:
    name, opened = tag[1], state.env.setdefault("opened", [])
    closing = re.compile(rf"[<%]-?\s*(/|end){re.escape(name)}\b")
    if opened and name in (f"/{opened[-1][0]}", f"end{opened[-1][0]}"):
        if opened.pop()[1]:
            state.push("label_close", "", 0)
    elif name not in state.env["closed"]:
        return
    elif re.fullmatch("highlight|code(-toggle|block)?|comment", name):
        later = range(state.line, end)
        last = next((n for n in later if closing.search(state.getLines(n, n + 1, 0, False))), end)
        if name != "comment":
            token = state.push("fence", "", 0)
            token.content, token.map = state.getLines(state.line, last, 0, False), [line, last]
        state.line = min(last + 1, end)
    else:
        label = _LABEL.search(tag[2])
        opened.append((name, label))
        if label:
            token = state.push("label_open", "", 0)
            token.content, token.map = label[2], [line, line + 1]
        first = min(state.skipEmptyLines(state.line), end - 1)
        if state.env["is_mdx"] and state.sCount[first] > state.sCount[line]:
            _set_in(state, state.sCount[first], end)


def _admonition(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    found = _ADMONITION.match(state.src, state.bMarks[line] + state.tShift[line])
    if found and not silent:
        token = state.push("label_open", "", 0)
        token.content, token.map = found[1] or "", [line, line + 1]
        state.line = line + 1
        _set_in(state, state.blkIndent + 4, end)
        state.push("label_close", "", 0)
    return bool(found)


def _set_in(state: StateBlock, indent: int, end: int) -> None:
    """Parses the next lines that have this indent as if they had none."""
    outer, state.blkIndent = state.blkIndent, indent
    state.md.block.tokenize(state, state.line, end)
    state.blkIndent = outer


def _without_inline_tags(state: StateCore) -> None:
    def shown(found: re.Match[str]) -> str:
        if found[1]:
            return found[0]
        name, rest = (*filter(None, found.groups()[1:]), "", "")[:2]
        is_paired = name.removeprefix("/").removeprefix("end") in state.env["closed"]
        # A tag on its own stands for a value, and its sentence must not read as whole without it.
        text = re.search(r'\btext="(.*?)"', rest)
        value = (text[1] if text else "[…]") * bool(name and not is_paired)
        return value + "\n" * found[0].count("\n")

    pattern = _INLINE_IN_MDX if state.env["is_mdx"] else _INLINE
    for token in state.tokens:
        if token.type == "inline" or (token.type == "html_block" and "<pre" not in token.content):
            token.content = pattern.sub(shown, token.content)


def environment(markdown: str, is_mdx: bool) -> dict[str, Any]:
    """What the plugin must know of the whole text. A tag that is never closed holds nothing."""
    return {"is_mdx": is_mdx, "closed": set(re.findall(r"[<%]-?\s*(?:/|end)([\w./-]+)", markdown))}
