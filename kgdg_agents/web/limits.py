"""What keeps one visitor, or another web site, from using the server up."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

Result = TypeVar("Result")

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Limits:
    """Each field is the flag of `kgdg serve` of the same name."""

    max_chats: int
    max_idle_minutes: int
    max_queue: int
    max_request_bytes: int


class Queue:
    """One job runs at a time, as a reply uses every core. The others wait, up to a number."""

    def __init__(self, size: int) -> None:
        self._size, self._jobs = size, 0
        self._worker = ThreadPoolExecutor(1)

    async def run(self, job: Callable[[], Result]) -> Result:
        if self._jobs >= self._size:
            raise HTTPException(
                503,
                f"The queue is full, at {self._size} requests. Try again in a moment.",
                {"Retry-After": "2"},
            )
        self._jobs += 1
        try:
            return await asyncio.wrap_future(self._worker.submit(job))
        finally:
            self._jobs -= 1


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"detail": message}, status)


@dataclass(frozen=True)
class Guard:
    limits: Limits
    # The names by which the server may be called. None allows any.
    hosts: frozenset[str] | None

    async def __call__(
        self, request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._refuse(request) or await proceed(request)
        response.headers.update(_HEADERS)
        return response

    def _refuse(self, request: Request) -> Response | None:
        headers, most = request.headers, self.limits.max_request_bytes
        # Any page that the user has open can send requests here, or point its own name here.
        if self.hosts is not None and request.url.hostname not in self.hosts:
            return refusal(403, "This server answers at localhost only. Start it with --host.")
        if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
            return refusal(403, "The request comes from another site's page. Use this server's.")
        if "transfer-encoding" in headers:
            return refusal(411, "The request does not give its size. Send a Content-Length.")
        if int(headers.get("content-length", 0)) > most:
            return refusal(
                413, f"The request is over {most:,} bytes. Send less, or raise --max-request-bytes."
            )
        return None
