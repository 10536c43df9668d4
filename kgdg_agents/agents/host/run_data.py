"""A run's data: who holds it, and whether it is still what it was."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from parlai.core.worlds import MultiWorld
from parlai.tasks.wrapper.agents import AbstractWrapperTeacher

from kgdg_agents.dialogue import Piece

# Suffixes of the flags in which ParlAI's own teachers keep the path of their data.
_FILE_FLAGS = ("datafile", "_datapath")
_CHUNK = 2**20
_teachers_of_run: list[Any] = []


@contextmanager
def sharing_data(world: Any) -> Iterator[None]:
    """DcDial makes more teachers as it trains, which need not parse the corpus again."""
    before = len(_teachers_of_run)
    _teachers_of_run.extend(teachers_of(world))
    try:
        yield
    finally:
        del _teachers_of_run[before:]


def teachers_of_run() -> Iterator[Any]:
    return iter(_teachers_of_run)


def data_fingerprint(teachers: Iterable[Any], document: Iterable[Piece]) -> str:
    digest = hashlib.sha256(repr([(piece.title, piece.text) for piece in document]).encode())
    for teacher in teachers:
        for part in _parts(teacher):
            digest.update(part)
    return digest.hexdigest()


def teachers_of(world: Any) -> Iterator[Any]:
    if isinstance(world, MultiWorld):
        for each in world.worlds:
            yield from teachers_of(each)
    elif hasattr(world, "world"):  # One that batches, or reads in the background.
        yield from teachers_of(world.world)
    else:
        teacher = world.get_task_agent()
        for each in getattr(teacher, "tasks", [teacher]):
            yield each.task if isinstance(each, AbstractWrapperTeacher) else each


def _parts(teacher: Any) -> Iterator[bytes]:
    if hasattr(teacher, "fingerprint"):
        yield teacher.fingerprint().encode()
        return
    names = (value for flag, value in sorted(teacher.opt.items()) if flag.endswith(_FILE_FLAGS))
    for name in dict.fromkeys(name for name in names if isinstance(name, str)):
        if Path(name).is_file():
            with open(name, "rb") as file:
                yield from iter(lambda: file.read(_CHUNK), b"")
