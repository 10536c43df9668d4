"""Messages that wait at the same time are answered in one batch."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Lock

from kgdg_agents.api import Chat, Reply, _reply_together
from kgdg_agents.chat.index import Index
from kgdg_agents.chat.pipeline import Request
from kgdg_agents.dialogue import Piece

_BATCH_SIZE = 8


@dataclass(eq=False)
class Asked:
    chat: Chat
    text: str
    pin: Piece | None
    keywords: Sequence[str]
    sketch: str | None
    strict: bool | None
    # The reply, and the index that it was made from.
    answer: Future[tuple[Reply, Index]] = field(default_factory=Future)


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
            requests = {}
            for asked in batch:
                try:
                    requests[asked] = asked.chat._request(
                        asked.text, asked.pin, asked.keywords, asked.sketch, asked.strict
                    )
                except Exception as error:  # The error goes to that request alone.
                    asked.answer.set_exception(error)
            if requests:
                _answer(requests)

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


def _answer(requests: dict[Asked, Request]) -> None:
    try:
        replies = _reply_together([asked.chat for asked in requests], list(requests.values()))
    except Exception as error:
        for asked in requests:
            asked.answer.set_exception(error)
        return
    for asked, reply in zip(requests, replies, strict=True):
        asked.answer.set_result((reply, requests[asked].index))
