"""Lets a request in once it is whole and allowed, or refuses it. Drops it if its client goes."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgdg_agents.errors import InputError
from kgdg_agents.files.limits import MOST_KNOWLEDGE_BYTES
from kgdg_agents.web.limits import Limits, unless

OPENAI = "/v1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# The bodies of all requests together take no more memory than so many of the largest.
_LARGEST_BODIES = 4
# A body of no more bytes is let in even then, so that chats go on.
_SMALL = 100_000


@dataclass(frozen=True)
class Access:
    # The names by which the server may be called. None allows any.
    hosts: frozenset[str] | None = None
    key: str | None = None
    # Other sites and programs whose pages may call it.
    origins: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    limits: Limits
    access: Access
    # Setting it ends every request.
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    # The size of the body of each request that is under way.
    _sizes: dict[Request, int] = field(default_factory=dict)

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
            stopped = HTTPException(503, "The server is stopping. Try again once it is back.")
            await unless(self.stopping, self._serve(request, answer, lambda: is_answered), stopped)
        except HTTPException as error:
            if not is_answered:
                refused = refusal(request, error.status_code, error.detail, error.headers)
                await refused(scope, receive, answer)
        except ClientDisconnect:
            pass
        finally:
            self._sizes.pop(request, None)

    async def _serve(self, request: Request, send: Send, is_answered: Callable[[], bool]) -> None:
        body = await self._body(request)
        # After the body, all that can come is the news that the client has gone.
        gone = asyncio.ensure_future(request.receive())
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(gone)

        work = asyncio.ensure_future(self.app(request.scope, replay, send))
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            if work.done() or is_answered():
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
        origin = headers.get("origin")
        is_foreign = origin is not None and urlsplit(origin).netloc != headers.get("host")
        if is_foreign and origin not in self.access.origins:
            raise HTTPException(
                403, "The request comes from another site's page. Name it with --allow-origin."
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
        limits, seconds = self.limits, self.limits.max_upload_seconds
        # JSON takes many times its size once it is parsed, so only a file may be large.
        is_file = request.scope["path"].endswith(("/file", "/files"))
        most = limits.max_file_bytes if is_file else limits.max_request_bytes
        room = _LARGEST_BODIES * max(limits.max_file_bytes, limits.max_request_bytes)
        remedy = "" if most >= MOST_KNOWLEDGE_BYTES else ", or raise --max-request-bytes"
        too_large = HTTPException(413, f"The request is over {most:,} bytes. Send less{remedy}.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large

        async def read() -> bytes:
            body = bytearray()
            async for part in request.stream():
                body += part
                if len(body) > most:
                    raise too_large
                self._sizes[request] = len(body)
                if len(body) > _SMALL and sum(self._sizes.values()) > room:
                    raise HTTPException(
                        503, "Other uploads are under way. Try again soon.", {"Retry-After": "5"}
                    )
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


def refusal(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """In the shape that each of the two interfaces promises."""
    if not f"{request.url.path}/".startswith(f"{OPENAI}/"):
        return JSONResponse({"detail": message}, status, headers)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    error = {"message": message, "type": kind, "param": None, "code": code}
    # Its clients know a bad body as 400.
    return JSONResponse({"error": error}, 400 if status == 422 else status, headers)


def add_refusals(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def refuse_input(request: Request, error: InputError) -> Response:
        return refusal(request, 400, str(error))

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return refusal(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def refuse_body(request: Request, error: RequestValidationError) -> Response:
        faults = " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        return refusal(request, 422, f"{faults} Send a JSON object, as /openapi.json describes.")

    @app.exception_handler(Exception)
    async def fail(request: Request, _: Exception) -> Response:
        return refusal(request, 500, "The server failed on this request. Its log has the cause.")
