"""The open chats. Each is known by an id that cannot be guessed."""

import asyncio
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from fastapi import HTTPException

from kgdg_agents.api import Chat
from kgdg_agents.web.library import Entry
from kgdg_agents.web.limits import Limits


@dataclass
class Session:
    chat: Chat
    # Its own document, and the one that it is waiting for. None: the server's, and none.
    held: Entry | None = None
    coming: Entry | None = None
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    # Held while its document is being replaced.
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)
    closes_at: float = 0.0


class Sessions:
    """Used from the event loop alone, so it needs no lock."""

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
