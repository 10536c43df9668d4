"""What both interfaces do: open a chat, change its knowledge, and have it reply."""

import asyncio
import math
import multiprocessing
import secrets
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from fastapi import HTTPException

from kgdg_agents.api import Bot, Chat, Persona, Pieces, Reply
from kgdg_agents.chat.index import Index
from kgdg_agents.chat.persona import read_persona
from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.files.limits import check_nesting
from kgdg_agents.files.text import Place
from kgdg_agents.web.batching import Asked, Batcher
from kgdg_agents.web.library import Entry, Library, key_of
from kgdg_agents.web.limits import Limits, Queue, unless
from kgdg_agents.web.reading import Read, read_apart, read_value

Json = dict[str, Any]

# More than one, so that a long PDF does not hold up a pasted paragraph.
_READERS = 4
# So many characters are read in a moment, and need no process that can be stopped.
_SHORT = 100_000


@dataclass
class Session:
    chat: Chat
    # The index that it has, unless that is the server's, and any that it is waiting for.
    held: Entry | None = None
    coming: Entry | None = None
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    # Held while its knowledge is being changed.
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)
    closes_at: float = 0.0


class Sessions:
    """The open chats, by ids that cannot be guessed. Only the event loop uses it, so no lock."""

    def __init__(self, limits: Limits, on_close: Callable[[Session], None]) -> None:
        self._limits, self._on_close = limits, on_close
        self._open: dict[str, Session] = {}

    def check_room(self) -> None:
        self.close_idle()
        if len(self._open) >= self._limits.max_chats:
            raise HTTPException(
                503,
                f"{self._limits.max_chats} chats are open, which is the most. "
                "Close one, or raise --max-chats.",
            )

    def add(self, session: Session) -> str:
        self.check_room()
        key = secrets.token_urlsafe()
        self._open[key] = session
        self.keep(session)
        return key

    def get(self, key: str) -> Session:
        self.close_idle()
        if key not in self._open:
            raise HTTPException(
                404,
                f"There is no such chat. One closes after {self._limits.max_idle_minutes} idle "
                "minutes. Start a new one.",
            )
        self.keep(self._open[key])
        return self._open[key]

    def keep(self, session: Session, seconds: float = math.inf) -> None:
        """It closes unless it is used within that time, and within the limit."""
        session.closes_at = monotonic() + min(seconds, 60 * self._limits.max_idle_minutes)

    def close(self, key: str) -> None:
        self.get(key)
        self._on_close(self._open.pop(key))

    def close_idle(self) -> None:
        for key, session in list(self._open.items()):
            if session.closes_at <= monotonic() and not session.changing.locked():
                self._on_close(self._open.pop(key))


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
        self, knowledge: Any, persona: Persona | None = None, is_kept: bool = False
    ) -> AsyncIterator[tuple[Session, list[str]]]:
        """A new chat and the notes on its knowledge. One that is not kept closes afterwards."""
        session, notes, stays = Session(self.bot.chat()), [], False
        try:
            if knowledge is not None and persona is not None:
                notes = await self.give(session, lambda new: new + read_persona(persona), knowledge)
            elif knowledge is not None:
                notes = await self.give(session, session.chat._with_documents, knowledge)
            elif persona is not None:
                await self.give_persona(session, persona)
            yield session, notes
            stays = is_kept
        finally:
            if not stays:
                self._close(session)

    async def give(
        self, session: Session, combine: Callable[[Pieces], Pieces], knowledge: Any
    ) -> list[str]:
        check_nesting(knowledge, Place(Path("knowledge")))
        is_long = len(str(knowledge)) > _SHORT
        return await self.change(session, combine, partial(read_value, knowledge), is_long)

    async def give_persona(self, session: Session, persona: Persona) -> None:
        await self.change(session, session.chat._with_persona, lambda: (read_persona(persona), []))

    async def change(
        self,
        session: Session,
        combine: Callable[[Pieces], Pieces],
        read: Callable[[], Read],
        is_long: bool = False,
    ) -> list[str]:
        """`combine` makes the chat's new knowledge of what was read. Gives the reader's notes.

        The old knowledge serves until the new is indexed. Closing the chat stops the work.
        """

        async def work() -> list[str]:
            async with session.changing:
                watched, lifeline = multiprocessing.Pipe(duplex=False)
                with lifeline:
                    job = partial(read_apart, read, watched) if is_long else read
                    new, notes = await self._reading.run(job)
                await self._index(session, await self._reading.run(partial(combine, new)))
                self.sessions.keep(session)
                return notes

        closed = HTTPException(404, "The chat was closed while it read the document.")
        return await unless(session.closed, work(), closed)

    async def reply(self, asked: Asked) -> tuple[Reply, Index]:
        """With the index that it was made from."""
        # A visitor may not turn off checks that the server was told to make.
        asked.strict = self.strict or asked.strict

        def start(workers: Executor) -> Future[tuple[Reply, Index]]:
            self._batcher.add(asked)
            workers.submit(self._batcher.answer_some)
            return asked.answer

        return await self.queue.wait_for(start)

    async def _index(self, session: Session, pieces: Pieces) -> None:
        chat, index = session.chat, self.bot._agent.new_index(pieces)
        key = await self._reading.run(partial(key_of, pieces))
        self.sessions.close_idle()
        entry = session.coming = self._library.hold(key, index, chat._index) if pieces else None
        try:
            if entry:
                await entry.indexed()
            if not session.closed.is_set():
                chat._index = entry.index if entry else index
                session.held, entry = entry, session.held
        finally:
            session.coming = None
            self._library.release(entry)

    def _close(self, session: Session) -> None:
        session.closed.set()
        self._library.release(session.held)
        session.held = None


def described(piece: Piece) -> Json:
    file = piece.file and piece.file.name
    return {"text": piece.text, "title": piece.title, "source": piece.source, "file": file}


def cited(item: Evidence) -> Json:
    scores = {"score": item.score, "confidence": item.confidence}
    texts = {"text": item.text, "marked": [piece.text for piece in item.marked]}
    return described(item.piece) | texts | scores
