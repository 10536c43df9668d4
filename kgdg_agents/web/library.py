"""The documents of all chats. Each is indexed once, in the background, within a cap on memory."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from fastapi import HTTPException

from kgdg_agents.chat.index import Index
from kgdg_agents.dialogue import Piece

# Beside its vector: a piece's own objects and its rows in the other indexes, and each character.
_BYTES_OF_A_PIECE, _BYTES_OF_A_CHARACTER = 700, 6


@dataclass(eq=False)
class Entry:
    key: str
    index: Index
    size: int
    holders: int = 0
    progress: float = 0.0
    indexing: "asyncio.Task[None]" = field(init=False)

    async def indexed(self) -> None:
        """Waits for the index. A waiter that is cancelled does not stop it for the others."""
        await asyncio.shield(self.indexing)


def key_of(pieces: tuple[Piece, ...]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(repr((piece, piece.layout, piece.file)).encode())
    return digest.hexdigest()


class Library:
    """Used from the event loop alone. A document that nobody holds stays until room is needed."""

    def __init__(self, megabytes: int) -> None:
        self._megabytes = megabytes
        self._entries: dict[str, Entry] = {}
        # Documents take turns at it, a step each, so a small one never waits for a large one.
        self._indexer = ThreadPoolExecutor(1)

    def hold(self, key: str, index: Index, earlier: Index) -> Entry:
        """`index` is built unless there is one of that key. `earlier` is the one it replaces."""
        entry = self._entries.pop(key, None) or self._add(key, index, earlier)
        self._entries[key] = entry
        entry.holders += 1
        return entry

    def release(self, entry: Entry | None) -> None:
        if not entry:
            return
        entry.holders -= 1
        task = entry.indexing
        if not entry.holders and (not task.done() or task.cancelled() or task.exception()):
            task.cancel()
            entry.index.is_cancelled = True
            del self._entries[entry.key]

    def _add(self, key: str, index: Index, earlier: Index) -> Entry:
        width = index.check_encoder().width
        size = sum(
            4 * width + _BYTES_OF_A_PIECE + _BYTES_OF_A_CHARACTER * len(piece.text + piece.title)
            for piece in index.pieces
        )
        self._make_room(size, earlier)
        entry = Entry(key, index, size)
        entry.indexing = asyncio.ensure_future(self._build(entry, earlier))
        return entry

    def _make_room(self, size: int, earlier: Index) -> None:
        room, entries = self._megabytes * 10**6 - size, self._entries
        if room < 0:
            raise HTTPException(
                413,
                f"The index of these documents would take over {self._megabytes} MB. "
                "Send less, or raise --max-index-megabytes.",
            )
        # One that is about to be let go does not count, or a large file could never be removed.
        staying = (each for each in entries.values() if each.holders > (each.index is earlier))
        if sum(entry.size for entry in staying) > room:
            raise HTTPException(
                503,
                f"The documents of open chats fill the {self._megabytes} MB for indexes. "
                "Close a chat, or raise --max-index-megabytes.",
            )
        for entry in [entry for entry in entries.values() if not entry.holders]:
            if sum(each.size for each in entries.values()) > room:
                del entries[entry.key]

    async def _build(self, entry: Entry, earlier: Index) -> None:
        steps, loop = entry.index.building(earlier), asyncio.get_running_loop()
        while (done := await loop.run_in_executor(self._indexer, next, steps, None)) is not None:
            entry.progress = done
        entry.progress = 1.0
