"""Reads what visitors send. A long job has a process of its own, as a thread cannot be stopped."""

import multiprocessing
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from kgdg_agents.dialogue import File, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes

# A document's pieces, and the reader's notes.
Read = tuple[tuple[Piece, ...], list[str]]

_UNSAFE = re.compile(r"[^\w .()-]")
_LONGEST_NAME = 60
# Each process is a fork of one that has imported the readers, which takes seconds.
_PROCESSES: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
_PROCESSES.set_forkserver_preload([__name__])


def read_value(knowledge: object) -> Read:
    notes = Notes()
    return read_given(knowledge, notes), list(notes)


def safe_name(name: str) -> str:
    return _UNSAFE.sub("_", PureWindowsPath(name).name)[-_LONGEST_NAME:].strip(". ") or "upload"


def read_upload(read: Callable[[Path, Notes], tuple[Piece, ...]], name: str, data: bytes) -> Read:
    """The pieces and notes name the file, but not the server's folder."""
    with TemporaryDirectory() as folder:
        path, notes = Path(folder, safe_name(name)), Notes()

        def hide(text: str) -> str:
            return text.replace(folder + os.sep, "")

        path.write_bytes(data)
        try:
            pieces = read(path, notes)
        except InputError as error:
            raise InputError(hide(str(error))) from error
    file = File(path.name, notes.pages.get(path))
    named = tuple(replace(piece, source=hide(piece.source), file=file) for piece in pieces)
    return named, list(map(hide, notes))


def read_apart(read: Callable[[], Read], lifeline: Connection) -> Read:
    """The process ends as soon as the lifeline's other end is closed, or the server dies."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver:
        with sender, lifeline:
            _PROCESSES.Process(target=_work, args=(read, sender, lifeline), daemon=True).start()
        result = receiver.recv()
    if isinstance(result, InputError):
        raise result
    return result


def _work(read: Callable[[], Read], sender: Connection, lifeline: Connection) -> None:
    def watch() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os.kill(os.getpid(), signal.SIGTERM)

    # Leaving by an exception deletes the upload, and ends the process that reads a PDF.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=watch, daemon=True).start()
    try:
        sender.send(read())
    except InputError as error:
        sender.send(error)
    os._exit(0)
