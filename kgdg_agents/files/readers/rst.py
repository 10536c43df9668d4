"""A reStructuredText document's blocks. docutils parses it, and its tree is read as HTML is."""

import html
import re
import textwrap
from itertools import takewhile
from pathlib import Path
from typing import Any

from docutils import core, nodes
from docutils.parsers.rst import Directive, directives

from kgdg_agents.files.blocks import Block
from kgdg_agents.files.readers.html import html_blocks
from kgdg_agents.files.text import Notes, Place

# A document must not reach other files, and its faults are reported here, in notes.
_SETTINGS = {
    **dict.fromkeys(("file_insertion_enabled", "raw_enabled", "doctitle_xform"), False),
    **{"docinfo_xform": False, "_disable_config": True, "report_level": 5, "halt_level": 5},
}
# Sphinx and its extensions add directives without end, so one class reads all but the tables.
# docutils keeps one registry for the process, in which a prefix keeps ours from anyone else's.
_DIRECTIVE = re.compile(r"^( *\.\. +)(?!(?:list-|csv-)?table ?::)(\w[\w:.+-]*?)( ?::(?: |$))", re.M)
_PREFIX = "kgdg-"
_CODE = re.compile(r"code|code-block|sourcecode|doctest|testcode|ipython|math|productionlist")
_UNSEEN = re.compile(
    r"toctree|contents|index|image|raw|meta|highlight|todo|test(setup|cleanup)|tabularcolumns"
    r"|(default-)?(role|domain)|sectnum|rst-class|\w+author|(\w+:)?currentmodule"
)
_ELSEWHERE = re.compile(r"(literal)?include|auto\w+")
# An admonition's argument is the start of its text. A wrapper's is not shown.
_ADMONITION = re.compile(r"note|warning|tip|hint|important|caution|attention|danger|error|seealso")
_WRAPPER = re.compile(r"only|container|figure|(\w+:)?module|hlist|grid|tab-set")
_OPTION = re.compile(r":[\w-]+:( |$)")
_ROLE = re.compile(r":([\w:.+-]+):`(?:(.*?)\s*<[^<>]*>|(.*))`", re.S)
_TAGS = {
    **dict.fromkeys(("paragraph", "caption", "line", "rubric", "attribution", "title"), "p"),
    **dict.fromkeys(("term", "field_name", "option_group"), "dt"),
    **dict.fromkeys(("definition", "field_body", "description"), "dd"),
    **dict.fromkeys(("literal_block", "doctest_block"), "pre"),
    **{"enumerated_list": "ol", "list_item": "li"},
    **{"literal": "code", "strong": "b", "superscript": "sup"},
    **{"table": "table", "thead": "thead", "tbody": "tbody", "row": "tr", "entry": "td"},
}
_SKIPPED = ("comment", "substitution_definition", "footnote_reference", "label", "image", "raw")
_METADATA = ("orphan", "tocdepth", "nosearch", "no-search", "nocomments")


class _AnyDirective(Directive):
    has_content = True

    def run(self) -> list[Any]:
        name, lines = self.name.lower().removeprefix(_PREFIX), list(self.content)
        has_argument = bool(self.block_text.partition("\n")[0].partition("::")[2].strip())
        is_tight = bool(self.block_text.partition("\n")[2].partition("\n")[0].strip())
        head = list(takewhile(str.strip, lines)) if has_argument or is_tight else []
        argument = list(takewhile(lambda line: not _OPTION.match(line.strip()), head))
        if _ELSEWHERE.fullmatch(name):
            self.state.document.reporter.warning(_PREFIX, line=self.lineno)
        elif _UNSEEN.fullmatch(name):
            return []
        if _CODE.fullmatch(name):
            start = len(head) if head != argument or name not in ("math", "doctest") else 0
            code = textwrap.dedent("\n".join(lines[start:] or head[1:] or head)).strip("\n")
            return [nodes.literal_block(text=code)]
        start = 0 if _ADMONITION.fullmatch(name) and head == argument else len(head)
        body = nodes.definition() if start and argument else nodes.container()
        self.state.nested_parse(self.content[start:], self.content_offset + start, body)
        if not (start and argument) or _WRAPPER.fullmatch(name) or _ELSEWHERE.fullmatch(name):
            return list(body.children)
        # A signature's stars are no emphasis.
        label = re.sub(r"(?<=[(,\[]) ?\*+", lambda s: s[0].replace("*", r"\*"), " ".join(argument))
        is_remark = name.startswith(("version", "deprecated"))
        if is_remark:
            label = f"{name.removeprefix('version').capitalize()} in version {label}"
        elif not body.children:
            label = f"{name.rpartition(':')[2].capitalize()}: {label}"
        kind = nodes.paragraph if is_remark or not body.children else nodes.term
        lead = kind("", "", *self.state.inline_text(label, self.lineno)[0])
        lead.line = self.lineno
        return [lead, body]


def rst_blocks(text: str, path: Path, notes: Notes) -> list[Block]:
    for _, name, _ in _DIRECTIVE.findall(text):
        directives.register_directive(_PREFIX + name.lower(), _AnyDirective)
    text = _DIRECTIVE.sub(rf"\1{_PREFIX}\2\3", text)
    tree = core.publish_doctree(text, settings_overrides=_SETTINGS)
    for message in tree.parse_messages:
        if message[0].astext() == _PREFIX:
            note = "what a directive brings in from another file is not read. Give the built HTML."
            notes.add(Place(path, message["line"]), note)
    parts: list[str] = []
    line = 1

    def write(text: str) -> None:
        nonlocal line
        parts.append(text)
        line += text.count("\n")

    def visit(node: Any, level: int) -> None:
        kind = node.tagname
        if kind in ("#text", "problematic"):
            write(_marked_up(node.astext().replace(f".. {_PREFIX}", ".. "), kind != "#text"))
        elif kind == "system_message":
            # An error comes with the source that could not be parsed, such as a ragged table.
            for source in node.children[1:] if node["level"] >= 3 else ():
                notes.add(Place(path, node.get("line") or 0), "faulty markup is read as it stands.")
                visit(source, level)
        elif kind not in _SKIPPED and (kind != "field" or node[0].astext() not in _METADATA):
            is_heading = kind == "title" and node.parent.tagname == "section"
            tag = f"h{min(level, 6)}" if is_heading else _TAGS.get(kind, "")
            if tag in ("p", "td"):  # So that HTML's line numbers are the document's.
                write("\n" * ((node.line or 0) - line))
            spans = f"colspan={node.get('morecols', 0) + 1} rowspan={node.get('morerows', 0) + 1}"
            write(f"<{tag} {spans * (tag == 'td')}>" if tag else "")
            for index, child in enumerate(node.children):
                write({"option_group": ", ", "option": " "}.get(kind, "") if index else "")
                visit(child, level + (kind == "section"))
            write(f"</{tag}>" if tag else "")

    visit(tree, 0)
    return html_blocks("".join(parts), is_page=False)


def _marked_up(text: str, is_unparsed: bool) -> str:
    """A role of Sphinx's shows its label, or else its target."""
    role = _ROLE.fullmatch(text) if is_unparsed else None
    if not role:
        return html.escape(text)
    target = (role[3] or "").lstrip("!")
    shown = role[2] or (target.rpartition(".")[2].lstrip("~") if target[:1] == "~" else target)
    return f"<code>{html.escape(shown or text)}</code>"
