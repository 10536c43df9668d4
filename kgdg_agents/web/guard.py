"""Lets a request in once it is whole and allowed, and drops it if its client goes."""

import asyncio
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgdg_agents.web.limits import Limits
from kgdg_agents.web.refusals import OPENAI, refusal

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    # The names by which the server may be called. None allows any.
    hosts: frozenset[str] | None = None
    key: str | None = None


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    limits: Limits
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, is_answered = Request(scope, receive), False

        async def answer(message: Message) -> None:
            nonlocal is_answered
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                is_answered = True
            await send(message)

        try:
            self._check(request)
            body = await self._body(request)
        except HTTPException as error:
            refused = refusal(request, error.status_code, error.detail, error.headers)
            return await refused(scope, receive, answer)
        except ClientDisconnect:
            return None

        # After the body, all that can come is the news that the client has gone.
        gone = asyncio.ensure_future(receive())
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(gone)

        work = asyncio.ensure_future(self.app(scope, replay, answer))
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            if work.done() or is_answered:
                await work
        finally:
            work.cancel()
            gone.cancel()

    def _check(self, request: Request) -> None:
        headers, (hosts, key) = request.headers, (self.access.hosts, self.access.key)
        # Any page that the user has open can send requests here, or point its own name here.
        if hosts is not None and request.url.hostname not in hosts:
            raise HTTPException(
                403, "This server answers at localhost only. Start it with --host or --api-key."
            )
        if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
            raise HTTPException(
                403, "The request comes from another site's page. Use this server's."
            )
        if key and request.scope["path"].startswith(("/api/", f"{OPENAI}/")):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode(), key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise HTTPException(
                    401,
                    "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
                    {"WWW-Authenticate": "Bearer"},
                )

    async def _body(self, request: Request) -> bytes:
        most, seconds = self.limits.max_request_bytes, self.limits.max_upload_seconds
        too_large = HTTPException(
            413, f"The request is over {most:,} bytes. Send less, or raise --max-request-bytes."
        )
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large

        async def read() -> bytes:
            body = bytearray()
            async for part in request.stream():
                body += part
                if len(body) > most:
                    raise too_large
            return bytes(body)

        try:
            return await asyncio.wait_for(read(), seconds)
        except asyncio.TimeoutError:
            raise HTTPException(
                408,
                f"The request took over {seconds} seconds to arrive. Send it again, or raise "
                "--max-upload-seconds.",
                {"Connection": "close"},
            ) from None
