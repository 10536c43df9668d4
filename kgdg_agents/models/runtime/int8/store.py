"""Graphs kept on disk, so that a later start never reads the weights that they were made from.

In format 1, a file is named by a hash of all that went into it, and ends in a checksum. It is only
a cache: what is damaged or cannot be written is made again.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from warnings import warn

from kgdg_agents.errors import InputError
from kgdg_agents.files.writing import replacing

_FOLDER = "graphs-1"
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class GraphStore:
    folder: Path
    most_bytes: int

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        path = self.folder / _FOLDER / key
        with suppress(OSError), path.open("rb") as file:
            content = file.read(max(0, path.stat().st_size - _CHECKSUM_BYTES))
            if file.read() == _checksum(key, content):
                with suppress(OSError):
                    path.touch()
                return content
        content = make()
        if len(content) < self.most_bytes:
            self._write(path, content)
        return content

    def _write(self, path: Path, content: bytes) -> None:
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path) as partial, partial.open("wb") as file:
                file.writelines([content, _checksum(path.name, content)])
            self._shrink(path.parent)
        except FileNotFoundError:  # Another process is at the same files.
            return
        except (OSError, InputError) as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                warn(
                    f"Cannot keep int8 graphs in {self.folder}. Set KGDG_CACHE to another folder, "
                    "or give --cache-megabytes 0.",
                    stacklevel=1,
                )

    def _shrink(self, folder: Path) -> None:
        """Deletes the files that were used longest ago."""
        room = self.most_bytes
        files = [(path.stat(), path) for path in folder.iterdir() if path.is_file()]
        for details, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if (room := room - details.st_size) < 0:
                path.unlink()


_store: ContextVar[GraphStore | None] = ContextVar("store", default=None)


@contextmanager
def keeping_graphs(store: GraphStore | None) -> Iterator[None]:
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def kept(key: str, make: Callable[[], bytes]) -> bytes:
    store = _store.get()
    return store.get(key, make) if store else make()


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "big")
