"""Each contender runs in a process of its own, so that its peak memory is its own."""

import math
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# Threads spin for a moment after their work, and would slow the next contender.
_PAUSE = 0.1

_contender: Any = None


@dataclass(frozen=True)
class Result:
    name: str
    seconds: list[float]
    peak_gb: float


class Worker:
    """`make(*arguments)` gives the contender, which is then called once for each timed job."""

    def __init__(self, name: str, make: Callable[..., Any], *arguments: Any) -> None:
        self._name, self._seconds = name, list[float]()
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._ready = self._pool.submit(_start, make, *arguments)

    def wait(self) -> None:
        self._ready.result()

    def run(self, job: Any, timed: bool = True) -> Any:
        time.sleep(_PAUSE)
        answer, seconds = self._pool.submit(_run, job).result()
        if timed:
            self._seconds.append(seconds)
        return answer

    def finish(self) -> Result:
        with self._pool:
            return Result(self._name, self._seconds, self._pool.submit(_peak_gb).result())


def _start(make: Callable[..., Any], *arguments: Any) -> None:
    global _contender
    _contender = make(*arguments)


def _run(job: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    answer = _contender(job)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return answer, time.perf_counter() - start


def _peak_gb() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved() / 1e9 or math.nan  # torch sees only its own.
    status = Path("/proc/self/status")  # Linux's `ru_maxrss` would start at the parent's peak.
    if not status.exists():
        return math.nan
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
