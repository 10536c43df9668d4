"""The knowledge of a chat, from a file, a folder or a Python value."""

import json
import math
import os
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdg_agents.dialogue import SUBHEADING, Layout, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Spot
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.formats import (
    DOCUMENT_SUFFIXES,
    Splitter,
    document_pieces,
    outlined_pieces,
    split_document,
)
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.records import RECORD, record_pieces, with_question
from kgdg_agents.files.rows import table_blocks
from kgdg_agents.files.tables import read_sheet
from kgdg_agents.files.text import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    Notes,
    Place,
    UnreadableError,
    read_text,
    tidy,
)

_ROLE = "knowledge file"
_SUFFIXES = (*DOCUMENT_SUFFIXES, *JSON_SUFFIXES, *TABLE_SUFFIXES)
_NEEDS_EXPORT = (".doc", ".odt", ".rtf", ".xls", ".xlsx", ".ods", ".ppt", ".pptx", ".odp")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".tgz")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_GIVEN = Place(Path("knowledge"))


def read_path(path: Path, notes: Notes, split: Splitter = split_document) -> tuple[Piece, ...]:
    """`split` reads the text and Markdown files."""
    path = Path(os.path.expanduser(path))
    is_folder = os.path.isdir(path)
    files = _files_in(path, notes) if is_folder else [path]
    limits.check_files(files, path)
    if is_folder:
        pieces = tuple(_folder_pieces(path, _read_each(path, files, notes, split), notes))
    else:
        pieces = tuple(_file_pieces(path, notes, split))
    limits.check_count(pieces, Place(path))
    if not pieces and is_folder:
        raise InputError(f"The folder {path} has no sentences. Add {', '.join(_SUFFIXES)} files.")
    if not pieces:
        raise InputError(f"The {_ROLE} {path} has no sentences. Add some text to it.")
    return pieces


def read_given(knowledge: Any, notes: Notes) -> tuple[Piece, ...]:
    """A path, a document as one string, or a list of pieces."""
    if isinstance(knowledge, os.PathLike):
        return read_path(Path(knowledge), notes)
    if isinstance(knowledge, str):
        limits.check_size(len(knowledge), _GIVEN)
        limits.check_lines(knowledge, _GIVEN)
        as_text(knowledge, _GIVEN)
        lines = knowledge.removeprefix("\ufeff").splitlines()
        with limits.naming(_GIVEN):
            found = list(split_document("\n".join(lines), is_markdown=True))
        limits.check_count(found, _GIVEN)
        if knowledge.strip() and not found:
            raise InputError("The knowledge has no sentences. Add some text under its headings.")
        return tuple(
            replace(piece, source=f"line {spot}" if isinstance(spot, int) else spot)
            for spot, piece in found
        )
    if not isinstance(knowledge, list | tuple):
        raise InputError(
            f"The knowledge has the type {type(knowledge).__name__}. "
            "Give a list, a string or a Path."
        )
    limits.check_count(knowledge, _GIVEN)
    limits.check_nesting(knowledge, _GIVEN)
    pieces: list[Piece] = []
    for number, item in enumerate(knowledge, 1):
        if isinstance(item, Piece):
            pieces.append(_checked(item, _GIVEN.at(f"item {number}")))
            continue
        for _, piece in record_pieces(item, _GIVEN.at(f"item {number}"), notes):
            pieces.append(replace(piece, source=piece.source or f"item {number}"))
    return tuple(pieces)


def _checked(piece: Piece, place: Place) -> Piece:
    text = as_text(piece.text, place)
    if piece.layout.kind == "code":
        return piece
    piece = replace(piece, text=text)
    if piece.layout == Layout():
        return with_question(piece)
    question = tidy(piece.layout.question)
    return replace(
        piece, layout=replace(piece.layout, question=question * text.startswith(question))
    )


def _files_in(folder: Path, notes: Notes) -> list[Path]:
    files = []
    for path in sorted(folder.rglob("*")):
        # Word keeps a hidden "~$" file beside a document that is open.
        is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden:
            if path.suffix.lower() in _SUFFIXES:
                files.append(path)
            else:
                notes.add(Place(path), f"not read. The kinds are {', '.join(_SUFFIXES)}.")
    return files


def _folder_pieces(folder: Path, read: dict[Path, list[Piece]], notes: Notes) -> Iterator[Piece]:
    tops = {path: {p.title.split(SUBHEADING)[0] for p in pieces} for path, pieces in read.items()}
    uses = Counter(top for titles in tops.values() for top in titles)
    for path, pieces in read.items():
        if not pieces:
            notes.add(Place(path), "the file has no sentences.")
        # A file's name says what it is about, unless one heading of its own does.
        is_headed = len(tops[path]) == 1 and all(top and uses[top] == 1 for top in tops[path])
        parts = (
            () if is_headed or len(read) == 1 else path.relative_to(folder).with_suffix("").parts
        )
        names = [_as_title(part) for part in parts]
        for piece in pieces:
            yield replace(piece, title=SUBHEADING.join(filter(None, (*names, piece.title))))


def _read_each(
    folder: Path, files: list[Path], notes: Notes, split: Splitter
) -> dict[Path, list[Piece]]:
    read, size, unreadable = {}, 0, []
    for path in files:
        try:
            read[path] = _file_pieces(path, notes, split)
        except UnreadableError as error:  # One scan among a folder's files does not stop the rest.
            notes.add(Place(path), f"not read, as {error.problem}")
            unreadable.append(error)
            continue
        size += sum(len(piece.text) for piece in read[path])
        with limits.naming(Place(folder)):
            limits.check_expanded(size)
    if unreadable and not size:
        raise unreadable[0]
    return read


def _as_title(file_name: str) -> str:
    words = file_name.replace("_", " ").replace("-", " ").split()
    return " ".join(word[0].upper() + word[1:] for word in words)


def _file_pieces(path: Path, notes: Notes, split: Splitter) -> list[Piece]:
    """Stops at a limit, before the rest is built."""
    pieces, size = [], 0
    with limits.naming(Place(path)):
        for piece in _pieces_in(path, notes, split):
            pieces.append(piece)
            size += len(piece.text) + len(piece.title)
            limits.check_expanded(size)
            limits.check_pieces(len(pieces))
    return pieces


def _pieces_in(path: Path, notes: Notes, split: Splitter) -> Iterator[Piece]:
    suffix = path.suffix.lower()
    if suffix in _NEEDS_EXPORT:
        raise InputError(f"The {_ROLE} {path} is not text. Export it as .docx, .txt or .csv.")
    if suffix in _COMPRESSED:
        raise InputError(f"The {_ROLE} {path} is compressed. Unpack it first.")
    numbered: Iterator[tuple[Spot, Piece]]
    if suffix in JSON_SUFFIXES:
        numbered = _json_pieces(path, notes)
    elif suffix in TABLE_SUFFIXES:
        numbered = _sheet_pieces(path, notes)
    else:
        numbered = document_pieces(path, _ROLE, notes, split)
    for spot, piece in numbered:
        yield replace(piece, source=f"{path}:{spot}" if isinstance(spot, int) else f"{path}{spot}")


def _sheet_pieces(path: Path, notes: Notes) -> Iterator[tuple[Spot, Piece]]:
    sheet = read_sheet(path, _ROLE, RECORD, notes)
    for place, record in sheet.records:
        found = record_pieces(record, place, notes, (sheet.title,) * bool(sheet.title))
        yield from ((place.line, piece) for _, piece in found)
    rows = [(place.line, list(map(tidy, cells))) for place, cells in sheet.cells]
    for line, piece in outlined_pieces(list(table_blocks(rows, has_header=False))):
        yield line, replace(piece, title=sheet.title, layout=replace(piece.layout, gap=""))


def _json_pieces(path: Path, notes: Notes) -> Iterator[tuple[int, Piece]]:
    """The parser gives the lines of whole records only, so strings are looked up in order."""
    records = list(json_values(path, _ROLE))
    text = read_text(path, _ROLE)
    is_listed = len(records) > 1 or text.lstrip().startswith("[") or path.suffix.lower() != ".json"
    spots: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        for found in _JSON_STRING.finditer(line):
            with suppress(ValueError):
                spots[json.loads(found[0])].append((number, found.start()))
    ends = [*(place.line for place, _ in records[1:]), math.inf]
    for (place, record), end in zip(records, ends, strict=True):
        limits.check_nesting(record, place)
        spot, last = (place.line, -1), None
        for value, piece in record_pieces(record, place, notes, is_listed=is_listed):
            later = spots.get(value, [])
            index = bisect_right(later, spot)
            # A long text gives several pieces, which all stand where it does.
            is_again = value is last and len(str(value)) > len(piece.text)
            if index < len(later) and later[index][0] <= end and not is_again:
                spot = later[index]
            last = value
            yield spot[0], piece
