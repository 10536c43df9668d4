"""A `kgdg serve` of our own on a loopback port, and real text to give it."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import requests

from benchmarks import dialogues
from benchmarks.workers import memory_gb


@dataclass(frozen=True)
class Server:
    address: str
    pid: int

    def open(self, knowledge: Sequence[str] | None = None) -> str:
        """The chat's route."""
        return f"chats/{self.call('POST', 'chats', knowledge=knowledge)['id']}"

    def reply(self, chat: str, text: str) -> Any:
        return self.call("POST", f"{chat}/replies", text=text)

    def call(self, method: str, route: str, timeout: float | None = None, **body: Any) -> Any:
        url = f"{self.address}/api/v1/{route}"
        response = requests.request(method, url, json=body or None, timeout=timeout)
        response.raise_for_status()
        return response.json() if response.content else None

    def memory_gb(self, field: str) -> float:
        return memory_gb(field, self.pid)


@contextmanager
def serving(model: str, cache: Path, *flags: str) -> Iterator[Server]:
    program = "from kgdg_agents.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", "-mf", model, "--port", "0", *flags]
    environment = os.environ | {"KGDG_CACHE": str(cache)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            found = (re.search(r"Open (http://127\.0\.0\.1:\d+)", line) for line in process.stdout)
            yield Server(next(filter(None, found))[1], process.pid)
        finally:
            process.kill()


def sentences(task: str, count: int) -> list[str]:
    """Different ones, from the pools of a corpus."""

    def each() -> Iterator[str]:
        seen = set()
        for message in chain.from_iterable(dialogues.read(task, "train:ordered")):
            for text in (piece["text"] for piece in message["knowledge"]):
                if text not in seen:
                    seen.add(text)
                    yield text

    return list(islice(each(), count))
