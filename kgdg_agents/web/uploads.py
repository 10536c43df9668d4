"""Reads an uploaded file as `--knowledge-path` would."""

import os
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes

_UNSAFE = re.compile(r"[^\w .()-]")
_LONGEST_NAME = 60


def read_upload(name: str, content: bytes) -> tuple[tuple[Piece, ...], list[str]]:
    """The pieces and the reader's notes, which name the file but not the server's folder."""
    name = _UNSAFE.sub("_", PureWindowsPath(name).name)[-_LONGEST_NAME:].strip(". ") or "upload"
    notes = Notes()
    with TemporaryDirectory() as folder:

        def hide(text: str) -> str:
            return text.replace(folder + os.sep, "")

        Path(folder, name).write_bytes(content)
        try:
            pieces = read_path(Path(folder, name), notes)
        except InputError as error:
            raise InputError(hide(str(error))) from error
        return tuple(replace(p, source=hide(p.source)) for p in pieces), list(map(hide, notes))
