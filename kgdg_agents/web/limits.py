"""What keeps one visitor from using the server up."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from fastapi import HTTPException

Result = TypeVar("Result")


@dataclass(frozen=True)
class Limits:
    """Each field but the last is the flag of `kgdg serve` of the same name."""

    max_chats: int
    max_idle_minutes: int
    max_queue: int
    max_request_bytes: int
    max_upload_seconds: int
    max_index_megabytes: int
    max_file_bytes: int


class Queue:
    """Jobs wait for a worker, up to a number. One that is cancelled while it waits never runs."""

    def __init__(self, size: int, workers: int = 1) -> None:
        self._size, self.jobs = size, 0
        self._workers = ThreadPoolExecutor(workers)

    async def run(self, job: Callable[[], Result]) -> Result:
        return await self.wait_for(lambda workers: workers.submit(job))

    async def wait_for(self, start: Callable[[Executor], Future[Result]]) -> Result:
        """For a result that a job may give before its own turn."""
        if self.jobs >= self._size:
            raise HTTPException(
                503,
                f"The queue is full, at {self._size} requests. Try again in a moment.",
                {"Retry-After": "2"},
            )
        self.jobs += 1
        try:
            return await asyncio.wrap_future(start(self._workers))
        finally:
            self.jobs -= 1


async def unless(event: asyncio.Event, work: Awaitable[Result], refusal: Exception) -> Result:
    """If the event comes first, the work is cancelled and the refusal raised."""
    task, happened = asyncio.ensure_future(work), asyncio.ensure_future(event.wait())
    try:
        await asyncio.wait([task, happened], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise refusal
        return task.result()
    finally:
        task.cancel()
        happened.cancel()
