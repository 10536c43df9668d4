"""Keeps each reply as it arrives. ParlAI writes its world log only when a run ends."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError

_FORMAT = 1


class Journal:
    """JSON Lines of replies, each under a hash of all that was asked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._replies: dict[str, dict[str, Any]] = {}
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            lines = path.read_bytes().splitlines()
        for line in filter(None, lines):
            self._read(line)

    def find(self, request: object) -> dict[str, Any] | None:
        return self._replies.get(_digest(request))

    def add(self, request: object, text: str, seconds: float) -> None:
        record = {"format": _FORMAT, "request": _digest(request), "text": text, "seconds": seconds}
        with self._explained(), self.path.open("a", encoding="utf-8") as file:
            # The break comes first, so that a line which a kill cut short spoils no other.
            file.write(f"\n{json.dumps(record)}")

    def _read(self, line: bytes) -> None:
        start = b'{"format": '
        if not (line.startswith(start) or start.startswith(line)):
            raise InputError(
                f"{self.path} is not a file of saved replies. Give another --reply-file."
            )
        with suppress(json.JSONDecodeError):
            match json.loads(line):
                case {"format": 1, "request": str(name), "text": str(text), "seconds": seconds}:
                    self._replies[name] = {"text": text, "seconds": seconds}
                case _:
                    raise InputError(
                        f"{self.path} is of another kind, or from a newer kgdg-agents. "
                        "Give another --reply-file."
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot keep replies in {self.path}: {error.strerror}. Give another --reply-file."
            ) from error


def _digest(request: object) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
