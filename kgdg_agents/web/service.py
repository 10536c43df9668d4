"""What both interfaces do: open a chat, give it a document, and have it reply."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import HTTPException

from kgdg_agents.api import Bot, Reply
from kgdg_agents.chat.index import Index
from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.web.batching import Asked, Batcher
from kgdg_agents.web.library import Entry, Library, key_of
from kgdg_agents.web.limits import Limits, Queue
from kgdg_agents.web.sessions import Session, Sessions

Json = dict[str, Any]
# Gives a document's pieces, and the reader's notes.
Reader = Callable[[], tuple[tuple[Piece, ...], list[str]]]

# More than one, so that a long PDF does not hold up a pasted paragraph.
_READERS = 4


class Service:
    def __init__(self, bot: Bot, limits: Limits) -> None:
        self.bot, self.limits = bot, limits
        self.strict = bot._agent.options.strict
        self.sessions = Sessions(limits, self._close)
        # One job at a time is at the model, as a reply uses every core.
        self.queue, self._reading = Queue(limits.max_queue), Queue(limits.max_queue, _READERS)
        self._batcher = Batcher()
        self._library = Library(limits.max_index_megabytes)

    @asynccontextmanager
    async def opening(
        self, knowledge: Any, history: Sequence[tuple[str, bool]], is_kept: bool
    ) -> AsyncIterator[tuple[Session, list[str]]]:
        """A new chat and the notes on its knowledge. One that is not kept closes afterwards."""
        session, stays = Session(self.bot.chat()), False
        try:
            notes = [] if knowledge is None else await self.give(session, reader_of(knowledge))
            if history:
                await self.queue.run(lambda: session.chat._resume(history))
            yield session, notes
            stays = is_kept
        finally:
            if not stays:
                self._close(session)

    async def give(self, session: Session, read: Reader) -> list[str]:
        """The reader's notes, once the document is indexed. Until then the old one serves."""
        async with session.changing:
            pieces, notes, key = await self._reading.run(lambda: _keyed(*read()))
            self.sessions.close_idle()
            make = partial(self.bot._agent.new_index, pieces)
            entry = self._library.hold(key, make) if pieces else None
            session.coming = entry
            try:
                if entry:
                    await _wait_for_index(session, entry)
                # It takes no time, and must not be dropped half done.
                await asyncio.shield(self._hand_over(session, entry))
            finally:
                session.coming = None
                self._release(entry)
            return notes

    async def reply(self, asked: Asked) -> tuple[Reply, Index]:
        """With the index that it was made from."""
        # A visitor may not turn off checks that the server was told to make.
        asked.strict = self.strict or asked.strict

        def start(workers: Executor) -> Future[tuple[Reply, Index]]:
            self._batcher.add(asked)
            workers.submit(self._batcher.answer_some)
            return asked.answer

        return await self.queue.wait_for(start)

    async def _hand_over(self, session: Session, entry: Entry | None) -> None:
        index = entry.index if entry else self.bot._agent.new_index(())
        if entry:
            entry.holders += 1
        try:
            await self.queue.run(lambda: session.chat._take(index))
            if not session.closed.is_set():
                session.held, entry = entry, session.held
        finally:
            self._release(entry)

    def _close(self, session: Session) -> None:
        session.closed.set()
        self._release(session.held)
        session.held = None

    def _release(self, entry: Entry | None) -> None:
        if entry:
            self._library.release(entry)


def reader_of(knowledge: Any) -> Reader:
    def read() -> tuple[tuple[Piece, ...], list[str]]:
        notes = Notes()
        return read_given(knowledge, notes), list(notes)

    return read


def described(piece: Piece) -> Json:
    return {"text": piece.text, "title": piece.title, "source": piece.source}


def cited(item: Evidence) -> Json:
    scores = {"score": item.score, "confidence": item.confidence}
    texts = {"text": item.text, "marked": [piece.text for piece in item.marked]}
    return described(item.piece) | texts | scores


def _keyed(pieces: tuple[Piece, ...], notes: list[str]) -> tuple[tuple[Piece, ...], list[str], str]:
    return pieces, notes, key_of(pieces)


async def _wait_for_index(session: Session, entry: Entry) -> None:
    indexed, closed = map(asyncio.ensure_future, (entry.indexed(), session.closed.wait()))
    try:
        await asyncio.wait([indexed, closed], return_when=asyncio.FIRST_COMPLETED)
        if session.closed.is_set():
            raise HTTPException(404, "The chat was closed while it read the document.")
        await indexed
    finally:
        indexed.cancel()
        closed.cancel()
