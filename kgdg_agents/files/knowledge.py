"""The knowledge of a dialogue file, and its gold. A chat's knowledge is read by `sources.py`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from kgdg_agents.dialogue import NO_KNOWLEDGE, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Spot
from kgdg_agents.files.fields import Schema, as_text, is_blank
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.sources import file_pieces, read_file, read_folder
from kgdg_agents.files.stable.documents import split_document
from kgdg_agents.files.tables import table_rows
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, read_text, wording

_PIECE = Schema(text="sentence content knowledge passage fact", id="", title="heading", source="")
LONG_PIECE = 100
# Stored gold depends on which files are read and how, so these do not follow a chat's formats.
_MARKDOWN = (".md", ".markdown")
_AS_IN_A_CHAT = (".html", ".htm", ".xhtml", ".pdf", ".docx", *JSON_SUFFIXES, *TABLE_SUFFIXES)
_NOT_TEXT = (".doc", ".odt", ".rtf", ".xls", ".xlsx", ".ods", ".ppt", ".pptx", ".gz", ".zip")
# Fewer words would match by chance, as a gold `2` that was meant as a position would.
_SHORTEST_EXCERPT = 3


class Knowledge:
    """Pieces that a `gold` field can name, by id or by text."""

    def __init__(self, pieces: Iterable[Piece] = (), ids: dict[str, Piece] | None = None) -> None:
        self.pieces, self.ids = tuple(pieces), ids or {}

    @cached_property
    def by_wording(self) -> dict[str, list[Piece]]:
        index: dict[str, list[Piece]] = {}
        for piece in self.pieces:
            index.setdefault(wording(piece.text), []).append(piece)
        return index


def read_knowledge(value: Any, place: Place, notes: Notes) -> Knowledge:
    """A string is a document, and is split. The items of a list are pieces as they stand."""
    if isinstance(value, str):
        limits.check_lines(value, place)
        as_text(value, place)
        document = _document(value)
        if not document.pieces and any(map(str.isalnum, value)):
            raise place.error("the document is only a `#` heading. Put its text on the next line.")
        return document
    if not isinstance(value, list | dict):
        raise place.error(f"{value!r:.60} is no knowledge. Give a text, or a list of sentences.")
    items = value if isinstance(value, list) else [value]
    return _listed(((place.at(f"item {n}"), item) for n, item in enumerate(items, 1)), notes)


def read_knowledge_file(path: Path, notes: Notes) -> Knowledge:
    suffix, role = path.suffix.lower(), "knowledge file"
    limits.check_files([path], path)
    if suffix in JSON_SUFFIXES:
        items = list(json_values(path, role))
        place, first = items[0]
        if len(items) == 1 and isinstance(first, dict) and len(first) == 1:
            ((key, value),) = first.items()
            if key.casefold() == "knowledge":
                return read_knowledge(value, place.at(key), notes)
    elif suffix in TABLE_SUFFIXES:
        items = list(table_rows(path, role, _PIECE, notes))
    else:
        return Knowledge(_documents(Path(os.path.expanduser(path)), notes))
    with limits.naming(Place(path)):
        limits.check_pieces(len(items))
    knowledge = _listed(items, notes)
    if not knowledge.pieces:
        raise InputError(f"The {role} {path} has no sentences. Add some text to it.")
    return knowledge


def _documents(path: Path, notes: Notes) -> tuple[Piece, ...]:
    if not path.is_dir():
        return read_file(path, notes, _stable_pieces)
    files = []
    for file in sorted(filter(Path.is_file, path.rglob("*"))):
        if not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts):
            if file.suffix.lower() in (".txt", *_MARKDOWN, *_AS_IN_A_CHAT):
                files.append(file)
            else:
                notes.add(Place(file), "not read. Save it as text or Markdown.")
    return read_folder(path, files, notes, _stable_pieces)


def _stable_pieces(path: Path, notes: Notes) -> Iterator[tuple[Spot, Piece]]:
    if path.suffix.lower() in (*_AS_IN_A_CHAT, *_NOT_TEXT):
        return file_pieces(path, notes)
    text = read_text(path, "knowledge file")
    limits.check_lines(text, Place(path))
    return split_document(text, path.suffix.lower() in _MARKDOWN)


@lru_cache(maxsize=4096)
def _document(text: str) -> Knowledge:
    return Knowledge(piece for _, piece in split_document(text))


def _listed(items: Iterable[tuple[Place, Any]], notes: Notes) -> Knowledge:
    pieces: list[Piece] = []
    ids: dict[str, Piece] = {}
    for place, item in items:
        if is_blank(item):
            continue
        fields = _PIECE.read(item, place, notes) if isinstance(item, dict) else {"text": item}
        if "text" not in fields:
            raise place.error("the piece has no `text`. Put its sentence there.")
        fields = {name: as_text(value, place.at(name)) for name, value in fields.items()}
        name = fields.pop("id", "")
        piece = Piece(**fields)
        if name:
            piece = replace(piece, source=piece.source or name)
            if ids.setdefault(name, piece) != piece:
                raise place.at("id").error(f"two pieces have the id {name}. Give each its own.")
        if piece.text.count(" ") >= LONG_PIECE:
            notes.add(
                place,
                f"a piece has over {LONG_PIECE} words, and a model may read only its start. "
                "A document that is given as one string is split into sentences.",
            )
        pieces.append(piece)
    return Knowledge(pieces, ids)


def find_gold(value: Any, scopes: Sequence[Knowledge], place: Place) -> tuple[Piece, ...]:
    """The pieces that `value` names. An id is looked up in the first scope that has it."""
    gold: list[Piece] = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            fields = _PIECE.read(item, place, Notes())
            item = fields.get("id", fields.get("text", item))
        name = as_text(item, place)
        if name != NO_KNOWLEDGE:
            # pandas writes the id 3 as 3.0 in a column that has gaps.
            readings = ([name], [name.removesuffix(".0")], re.split("[,;|]", name))
            found = next(filter(None, (_by_ids(names, scopes) for names in readings)), [])
            if not (found := found or _by_text(name, scopes)):
                raise place.error(
                    f"{name!r:.80} is neither the text nor the id of a piece of this turn's "
                    "knowledge. Copy it from there, or give [] for a reply that uses none."
                )
            gold += found
    return tuple(dict.fromkeys(gold))


def _by_ids(names: Sequence[str], scopes: Sequence[Knowledge]) -> list[Piece]:
    found = [next((s.ids[n] for s in scopes if n in s.ids), None) for n in map(str.strip, names)]
    return [piece for piece in found if piece] if all(found) else []


def _by_text(text: str, scopes: Sequence[Knowledge]) -> list[Piece]:
    """The whole of a piece, several sentences in a row, or a part of just one piece."""
    words = wording(text)
    if alike := [piece for scope in scopes for piece in scope.by_wording.get(words, ())]:
        return [piece for piece in alike if piece.text == text] or alike
    if len(sentences := _document(text).pieces) > 1:
        parts = [_by_text(sentence.text, scopes) for sentence in sentences]
        if all(parts):
            return [piece for part in parts for piece in part]
    if len(words.split()) < _SHORTEST_EXCERPT:
        return []
    around = {w: p for s in scopes for w, p in s.by_wording.items() if f" {words} " in f" {w} "}
    return around.popitem()[1] if len(around) == 1 else []
