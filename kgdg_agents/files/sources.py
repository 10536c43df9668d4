"""The knowledge of a chat, from a file, a folder or a Python value."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from kgdg_agents.dialogue import SUBHEADING, File, Layout, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Spot
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.formats import DOCUMENT_SUFFIXES, document_pieces, refusal, split_string
from kgdg_agents.files.records import json_pieces, record_pieces, sheet_pieces, with_question
from kgdg_agents.files.text import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    Notes,
    Place,
    escaped,
    printable,
    tidy,
)

SUFFIXES = (*DOCUMENT_SUFFIXES, *JSON_SUFFIXES, *TABLE_SUFFIXES)
_GIVEN = Place(Path("knowledge"))
_MOST_NAMES_OF_A_KIND = 5

_PiecesOf = Callable[[Path, Notes], Iterable[tuple[Spot, Piece]]]
# Each .gitignore from the top down, with the folder that its patterns start from.
_Ignores = tuple[tuple[Path, GitIgnoreSpec], ...]


def read_path(path: Path, notes: Notes) -> tuple[Piece, ...]:
    path = Path(os.path.expanduser(path))
    if not os.path.isdir(path):
        return read_file(path, notes, file_pieces)
    files, others = [], defaultdict(list)
    for file in _files_in(path, notes):
        if file.suffix.lower() in SUFFIXES:
            files.append(file)
        else:
            others[refusal(file)].append(str(file))
    for cause, names in others.items():
        more = len(names[_MOST_NAMES_OF_A_KIND:])
        listed = ", ".join(names[:_MOST_NAMES_OF_A_KIND]) + f" and {more} more" * bool(more)
        notes.leave_out(f"{listed}: {cause}", len(names))
    return read_folder(path, files, notes, file_pieces)


def read_as_one_of_many(path: Path, notes: Notes) -> tuple[Piece, ...]:
    """A file gets the titles that it would have in a folder, which tell it from the others."""
    pieces = read_path(path, notes)
    is_folder = os.path.isdir(os.path.expanduser(path))
    return pieces if is_folder else tuple(_titled_by_paths(path.parent, {path: pieces}))


def file_pieces(path: Path, notes: Notes) -> Iterator[tuple[Spot, Piece]]:
    suffix = path.suffix.lower()
    read: _PiecesOf = json_pieces if suffix in JSON_SUFFIXES else document_pieces
    read = sheet_pieces if suffix in TABLE_SUFFIXES else read
    return ((spot, _printable(piece)) for spot, piece in read(path, notes))


def read_file(path: Path, notes: Notes, read: _PiecesOf) -> tuple[Piece, ...]:
    """Stops at a limit, before the rest is built."""
    pieces, size, file = [], 0, None
    try:
        limits.check_files([path], path)
        with limits.naming(Place(path)):
            for spot, piece in read(path, notes):
                source = f"{path}:{spot}" if isinstance(spot, int) else f"{path}{spot}"
                file = file or File(escaped(str(path)), notes.pages.get(path))
                pieces.append(replace(piece, source=escaped(source), file=file))
                size += len(piece.text) + len(piece.title)
                limits.check_expanded(size)
                limits.check_pieces(len(pieces))
    except InputError as error:
        raise InputError(escaped(str(error))) from error
    except Exception as error:  # A damaged file can fail anywhere in the libraries.
        problem = f"the file is damaged, or is no {path.suffix} file ({error!r:.100})"
        raise InputError(escaped(f"{path}: {problem}. Open it and save it again.")) from error
    if not pieces:
        raise InputError(escaped(f"{path}: the file has no sentences. Add some text to it."))
    notes.files_read += 1
    return tuple(pieces)


def read_folder(
    folder: Path, files: Sequence[Path], notes: Notes, read: _PiecesOf
) -> tuple[Piece, ...]:
    """A file that cannot be read is left out, and named."""
    limits.check_files(files, folder)
    found, size, count = {}, 0, 0
    for path in files:
        try:
            found[path] = read_file(path, notes, read)
        except InputError as error:
            notes.leave_out(str(error))
            continue
        size, count = size + sum(len(p.text) for p in found[path]), count + len(found[path])
        with limits.naming(Place(folder)):
            limits.check_expanded(size)
            limits.check_pieces(count)
    if not found:
        problem = f"The folder {folder} has no sentences. Add {', '.join(SUFFIXES)} files."
        raise InputError("\n".join([escaped(problem), *notes]))
    return tuple(_titled_by_paths(folder, found) if len(files) > 1 else found[files[0]])


def _titled_by_paths(folder: Path, read: dict[Path, tuple[Piece, ...]]) -> Iterator[Piece]:
    """A file's name says what it is about, unless one heading of its own does."""
    tops = {path: {p.title.split(SUBHEADING)[0] for p in pieces} for path, pieces in read.items()}
    uses = Counter(top for titles in tops.values() for top in titles)
    for path, pieces in read.items():
        is_headed = len(tops[path]) == 1 and all(top and uses[top] == 1 for top in tops[path])
        parts = path.relative_to(folder).with_suffix("").parts
        names = [_as_title(part) for part in parts if not is_headed]
        for piece in pieces:
            yield replace(piece, title=SUBHEADING.join(filter(None, (*names, piece.title))))


def _as_title(file_name: str) -> str:
    words = printable(file_name).replace("_", " ").replace("-", " ").split()
    return " ".join(word[0].upper() + word[1:] for word in words)


def read_given(knowledge: Any, notes: Notes) -> tuple[Piece, ...]:
    """A path, a document as one string, or a list of pieces."""
    if isinstance(knowledge, os.PathLike):
        return read_path(Path(knowledge), notes)
    if not isinstance(knowledge, str | list | tuple):
        raise InputError(
            f"The knowledge has the type {type(knowledge).__name__}. "
            "Give a list, a string or a Path."
        )
    with limits.naming(_GIVEN):
        found = _given_text(knowledge) if isinstance(knowledge, str) else _listed(knowledge, notes)
        pieces = tuple(map(_printable, found))
        limits.check_pieces(len(pieces))
    if isinstance(knowledge, str) and knowledge.strip() and not pieces:
        raise InputError("The knowledge has no sentences. Add some text under its headings.")
    return pieces


def _given_text(text: str) -> Iterator[Piece]:
    limits.check_size(len(text), _GIVEN)
    limits.check_lines(text, _GIVEN)
    as_text(text, _GIVEN)
    for spot, piece in split_string(text):
        yield replace(piece, source=f"line {spot}" if isinstance(spot, int) else spot)


def _listed(items: Sequence[Any], notes: Notes) -> Iterator[Piece]:
    limits.check_pieces(len(items))
    limits.check_nesting(items, _GIVEN)
    for number, item in enumerate(items, 1):
        place = _GIVEN.at(f"item {number}")
        if isinstance(item, Piece):
            yield _checked(item, place)
        else:
            for _, piece in record_pieces(item, place, notes):
                yield replace(piece, source=piece.source or place.field)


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


def _printable(piece: Piece) -> Piece:
    parts = (piece.text, piece.title, piece.source)
    if all(map(str.isprintable, parts)):
        return piece
    layout = replace(piece.layout, question=printable(piece.layout.question))
    return Piece(*map(printable, parts), layout=layout)


def _files_in(folder: Path, notes: Notes) -> list[Path]:
    """In the order of their paths. What several links lead to is listed once."""
    top = folder.resolve()
    seen = {top, *top.parents}

    def walk(parent: Path, ignores: _Ignores) -> Iterator[Path]:
        try:
            paths = sorted(parent.iterdir())
            if (rules := parent / ".gitignore").is_file():
                lines = rules.read_text("utf-8-sig", "replace").splitlines()
                ignores = (*ignores, (parent, GitIgnoreSpec.from_lines(lines)))
        except (OSError, ValueError) as error:
            notes.leave_out(f"{parent}: the folder cannot be read ({error}).")
            return
        for path in paths:
            # Word keeps a hidden "~$" file beside a document that is open.
            if path.name.startswith((".", "~$")):
                continue
            if _is_ignored(path, ignores):
                notes.add(Place(path), "not read, as a .gitignore file lists it.")
            elif _holds_packages(path):
                notes.add(Place(path), "not read, as it holds installed packages.")
            elif not (os.path.isdir(path) or os.path.isfile(path)):
                notes.leave_out(f"{path}: it is a broken link, or no ordinary file.")
            elif (real := path.resolve()) not in seen:
                seen.add(real)
                yield from walk(path, ignores) if path.is_dir() else [path]

    return list(walk(folder, ()))


def _is_ignored(path: Path, ignores: _Ignores) -> bool:
    """As in git, the nearest file with a matching pattern decides."""
    ending = "/" * os.path.isdir(path)
    verdicts = (
        spec.check_file(path.relative_to(base).as_posix() + ending).include
        for base, spec in reversed(ignores)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _holds_packages(path: Path) -> bool:
    is_environment = any(os.path.exists(path / sign) for sign in ("pyvenv.cfg", "conda-meta"))
    return is_environment or path.name in ("node_modules", "__pycache__")
