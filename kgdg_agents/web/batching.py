"""Messages that wait at the same time are answered in one batch."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Lock

from parlai.core.message import Message

from kgdg_agents.api import Chat, Reply, _reply_together
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError

_BATCH_SIZE = 8


@dataclass(eq=False)
class Asked:
    chat: Chat
    text: str
    # The index of a piece.
    pin: int | None
    keywords: Sequence[str]
    sketch: str | None
    strict: bool | None
    # The reply, and the chat's knowledge as it then was.
    answer: Future[tuple[Reply, tuple[Piece, ...]]] = field(default_factory=Future)


class Batcher:
    def __init__(self) -> None:
        self._waiting, self._guard = list[Asked](), Lock()

    def add(self, asked: Asked) -> None:
        with self._guard:
            self._waiting.append(asked)

    def answer_some(self) -> None:
        """Call it once for each message that was added."""
        if not (batch := self._next_batch()):
            return
        with batch[0].chat._lock:
            to_write = {}
            for asked in batch:
                try:
                    message = _observe(asked)
                except Exception as error:  # It is that request's, and spoils no other.
                    asked.answer.set_exception(error)
                    continue
                if message["brief"].settled:
                    _answer({asked: message})
                else:
                    to_write[asked] = message
            if to_write:
                _answer(to_write)

    def _next_batch(self) -> list[Asked]:
        """A chat's second message must wait for the reply to its first."""
        batch: dict[Chat, Asked] = {}
        with self._guard:
            for asked in list(self._waiting):
                if asked.chat not in batch and len(batch) < _BATCH_SIZE:
                    self._waiting.remove(asked)
                    if asked.answer.set_running_or_notify_cancel():
                        batch[asked.chat] = asked
        return list(batch.values())


def _observe(asked: Asked) -> Message:
    pieces = asked.chat.knowledge
    if asked.pin is not None and asked.pin not in range(len(pieces)):
        raise InputError(
            f"`pin` is {asked.pin}, and the chat has {len(pieces)} pieces. Give an index, from 0."
        )
    pin = None if asked.pin is None else pieces[asked.pin]
    return asked.chat._observe(asked.text, pin, asked.keywords, asked.sketch, asked.strict)


def _answer(observed: dict[Asked, Message]) -> None:
    try:
        replies = _reply_together([asked.chat for asked in observed], list(observed.values()))
    except Exception as error:
        for asked in observed:
            asked.answer.set_exception(error)
        return
    for asked, reply in zip(observed, replies, strict=True):
        asked.answer.set_result((reply, asked.chat.knowledge))
