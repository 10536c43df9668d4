"""The knowledge of a chat, from a file, a folder or a Python value."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.documents import split_document
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.records import RECORD, record_pieces
from kgdg_agents.files.tables import table_records
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, read_text

_ROLE = "knowledge file"
_MARKDOWN_SUFFIXES = (".md", ".markdown")
_SUFFIXES = (".txt", *_MARKDOWN_SUFFIXES, *JSON_SUFFIXES, *TABLE_SUFFIXES)
_NEEDS_EXPORT = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".xls", ".xlsx", ".ods")
_GIVEN = Place(Path("knowledge"))


def read_path(path: Path, notes: Notes) -> tuple[Piece, ...]:
    pieces = tuple(_folder_pieces(path, notes) if path.is_dir() else _file_pieces(path, notes))
    if not pieces and path.is_dir():
        raise InputError(f"The folder {path} has no sentences. Add {', '.join(_SUFFIXES)} files.")
    if not pieces:
        raise InputError(f"The {_ROLE} {path} has no sentences. Add some text to it.")
    return pieces


def read_given(knowledge: Any, notes: Notes) -> tuple[Piece, ...]:
    """A path, a document as one string, or a list of pieces."""
    if isinstance(knowledge, os.PathLike):
        return read_path(Path(knowledge).expanduser(), notes)
    if isinstance(knowledge, str):
        as_text(knowledge, _GIVEN)
        lines = knowledge.removeprefix("\ufeff").splitlines()
        found = split_document("\n".join(lines), is_markdown=True)
        return tuple(replace(piece, source=f"line {number}") for number, piece in found)
    if not isinstance(knowledge, list | tuple):
        raise InputError(
            f"The knowledge is a {type(knowledge).__name__}. Give a list, a string or a Path."
        )
    pieces = []
    for number, item in enumerate(knowledge, 1):
        if isinstance(item, Piece):
            pieces.append(item)
            continue
        for _, piece in record_pieces(item, _GIVEN.at(f"item {number}"), notes):
            pieces.append(replace(piece, source=piece.source or f"item {number}"))
    return tuple(pieces)


def _folder_pieces(folder: Path, notes: Notes) -> Iterator[Piece]:
    files = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts):
            if path.suffix.lower() in _SUFFIXES:
                files.append(path)
            else:
                notes.add(Place(path), f"not read. The kinds are {', '.join(_SUFFIXES)}.")
    for path in files:
        pieces = list(_file_pieces(path, notes))
        if not pieces:
            notes.add(Place(path), "the file has no sentences.")
        # A file's name says what it is about, unless one heading does.
        tops = {piece.title.split(SUBHEADING)[0] for piece in pieces}
        if len(files) > 1 and (len(tops) > 1 or tops == {""}):
            words = path.stem.replace("_", " ").replace("-", " ").split()
            name = " ".join(word[0].upper() + word[1:] for word in words)
            pieces = [
                replace(p, title=SUBHEADING.join(filter(None, (name, p.title)))) for p in pieces
            ]
        yield from pieces


def _file_pieces(path: Path, notes: Notes) -> Iterator[Piece]:
    suffix = path.suffix.lower()
    if suffix in _NEEDS_EXPORT:
        raise InputError(f"The {_ROLE} {path} is not text. Export it as .txt, .md or .csv.")
    numbered: Iterator[tuple[int, Piece]]
    if suffix in JSON_SUFFIXES:
        numbered = _json_pieces(path, notes)
    elif suffix in TABLE_SUFFIXES:
        rows = table_records(path, _ROLE, RECORD, notes)
        numbered = ((at.line, p) for at, row in rows for _, p in record_pieces(row, at, notes))
    else:
        numbered = split_document(read_text(path, _ROLE), suffix in _MARKDOWN_SUFFIXES)
    return (replace(piece, source=f"{path}:{number}") for number, piece in numbered)


def _json_pieces(path: Path, notes: Notes) -> Iterator[tuple[int, Piece]]:
    """The parser gives the lines of whole records only, so a value is looked for below its own."""
    lines = read_text(path, _ROLE).split("\n")
    records = list(json_values(path, _ROLE))
    ends = [*(place.line for place, _ in records[1:]), len(lines)]
    for (place, record), end in zip(records, ends, strict=True):
        number = place.line
        for value, piece in record_pieces(record, place, notes):
            spellings = {json.dumps(value), json.dumps(value, ensure_ascii=False)}
            below = range(number, end + 1 if end > place.line + 1 else number)
            number = next((n for n in below if any(s in lines[n - 1] for s in spellings)), number)
            yield number, piece
