"""Formats that only wrap others: email, saved web pages and notebooks."""

import codecs
import email.policy
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Block
from kgdg_agents.files.readers.html import decoded, html_blocks
from kgdg_agents.files.readers.markdown import markdown_blocks
from kgdg_agents.files.readers.outline import titled
from kgdg_agents.files.readers.plain import plain_blocks
from kgdg_agents.files.rows import row_text
from kgdg_agents.files.text import (
    KNOWLEDGE_FILE,
    Notes,
    Place,
    printable,
    read_bytes,
    read_text,
    tidy,
)

_QUOTATION = re.compile(r"^> *[^>\s].*(\n> *[^>\s].*)+", re.M)


def read_email(path: Path, notes: Notes) -> list[Block]:
    """A web page that a browser saved as one file is a MIME message too."""
    lines = read_bytes(path).removeprefix(codecs.BOM_UTF8).lstrip().splitlines()
    # A space that was added after a line's last "=" would hide that the line goes on.
    data = b"\n".join(line.rstrip() for line in lines)
    message = email.message_from_bytes(data, policy=email.policy.default)
    bodies = list(_bodies(message))
    if not bodies or not message.keys():
        raise Place(path).error("the file holds no message with a text. Save it again.")
    blocks = [block for body in bodies for block in _body_blocks(body)]
    if path.suffix.lower() != ".eml":
        return blocks
    for name in filter(None, (part.get_filename() for part in message.walk())):
        notes.add(Place(path, field=name), "an attachment is not read. Save it beside the message.")
    envelope = row_text((name, tidy(message.get(name, ""))) for name in ("From", "To", "Date"))
    rows = [Block("row", [(1, envelope)])] if envelope else []
    return titled([*rows, *blocks], tidy(message.get("Subject", "")))


def _bodies(part: Any) -> Iterator[Any]:
    """Some programs cut the text into parts, wherever a picture stands in it."""
    if part.get_content_type() == "multipart/mixed":
        for inner in part.iter_parts():
            yield from () if inner.get_filename() else _bodies(inner)
    elif (body := part.get_body(("html", "plain"))) is not None:
        yield body


def _body_blocks(body: Any) -> Iterable[Block]:
    content, charset = body.get_payload(decode=True), body.get_content_charset("utf-8")
    if body.get_content_subtype() == "html":
        return html_blocks(decoded(content, charset))
    text = printable("\n".join(content.decode(charset).splitlines()))
    limits.check_text(text)
    # A quotation keeps only its first mark, as the others stand inside its sentences.
    return plain_blocks(_QUOTATION.sub(lambda lines: re.sub(r"\n[> ]+", "\n", lines[0]), text))


def read_notebook(path: Path) -> list[Block]:
    """Its Markdown, its code, and the text that the code printed."""
    blocks: list[Block] = []
    for number, cell in enumerate(json.loads(read_text(path, KNOWLEDGE_FILE))["cells"], 1):
        outputs = [
            output.get("text") or output.get("data", {}).get("text/plain", "")
            for output in cell.get("outputs", ())
            if "image/png" not in output.get("data", {})
        ]
        spot = f", cell {number}"
        # A progress bar goes back to the start of its line, and only its last state shows.
        texts = (re.sub(r"(?m)^.*\r(?=.)", "", "".join(t)) for t in (cell["source"], *outputs))
        for text in filter(str.strip, map(printable, texts)):
            limits.check_text(text)
            if cell["cell_type"] == "markdown":
                found = markdown_blocks(text)
                blocks += [replace(b, lines=[(spot, line) for _, line in b.lines]) for b in found]
            elif cell["cell_type"] == "code":
                blocks.append(Block("code", [(spot, line) for line in text.split("\n")]))
    return blocks
