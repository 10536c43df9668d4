"""The open chats. Each is known by an id that cannot be guessed."""

import secrets
from time import monotonic

from fastapi import HTTPException

from kgdg_agents.api import Chat
from kgdg_agents.web.limits import Limits


class Sessions:
    """Used from the event loop alone, so it needs no lock."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._chats: dict[str, tuple[Chat, float]] = {}

    def check_room(self) -> None:
        self._close_idle()
        if len(self._chats) >= self._limits.max_chats:
            raise HTTPException(
                503,
                f"{self._limits.max_chats} chats are open, which is the most. "
                "Close one, or raise --max-chats.",
            )

    def add(self, chat: Chat) -> str:
        self.check_room()
        key = secrets.token_urlsafe()
        self._chats[key] = chat, monotonic()
        return key

    def get(self, key: str) -> Chat:
        self._close_idle()
        if key not in self._chats:
            raise HTTPException(
                404,
                f"There is no such chat. One closes after {self._limits.max_idle_minutes} idle "
                "minutes. Start a new one.",
            )
        chat, _ = self._chats[key]
        self._chats[key] = chat, monotonic()
        return chat

    def close(self, key: str) -> None:
        self.get(key)
        del self._chats[key]

    def _close_idle(self) -> None:
        oldest = monotonic() - 60 * self._limits.max_idle_minutes
        self._chats = {key: entry for key, entry in self._chats.items() if entry[1] > oldest}
