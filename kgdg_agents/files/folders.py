"""The files of a folder, less what is hidden, ignored by git or installed."""

import os
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from kgdg_agents.files.text import Notes, Place

# Each .gitignore from the top down, with the folder that its patterns start from.
_Ignores = tuple[tuple[Path, GitIgnoreSpec], ...]


def files_in(folder: Path, notes: Notes) -> list[Path]:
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
