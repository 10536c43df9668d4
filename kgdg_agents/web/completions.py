"""The routes under `/v1`: OpenAI's chat completions, in which the client keeps the chat."""

import json
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from kgdg_agents.api import Reply
from kgdg_agents.chat.index import PERSONA
from kgdg_agents.chat.query import bounded
from kgdg_agents.errors import InputError
from kgdg_agents.web.batching import Asked
from kgdg_agents.web.guard import OPENAI
from kgdg_agents.web.service import Json, Service, cited

_WORDS = re.compile(r"\s*\S+\s*")
_APPENDED = re.compile(r"\n\nSource(, not verified)?: .*\Z")
_TAG = re.compile(r"</?\w+>")
_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
# What a response tells of a reply, beside its passages.
_FIELDS = ("origin", "verified", "notes", "dropped")


class Part(BaseModel):
    type: str
    text: str | None = None


class Message(BaseModel):
    role: str
    content: str | list[Part] | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Completion(BaseModel):
    """Other parameters, such as `model` and `temperature`, are ignored."""

    messages: list[Message]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    knowledge: Any = Field(None, description="Takes the place of the server's.")
    persona: str | list[str] | None = None
    keywords: list[str] = []
    sketch: str | None = None
    strict: bool | None = None


def completion_routes(service: Service, name: str, appends_source: bool) -> APIRouter:
    routes = APIRouter(prefix=OPENAI)
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "kgdg-agents"}

    @routes.get("/models")
    async def list_models() -> Json:
        """The one model of this server."""
        return {"object": "list", "data": [model]}

    @routes.get("/models/{asked:path}")
    async def get_model(asked: str) -> Json:
        """The server's one model, by its name."""
        if asked != name:
            raise HTTPException(404, f"There is no such model. This server has {name}.")
        return model

    @routes.post("/chat/completions")
    async def complete(body: Completion) -> Response:
        """The response, or a stream's last chunk, also has the reply's `origin` and `evidence`."""
        *history, (text, _) = _said(body.messages)
        async with service.opening(body.knowledge, body.persona) as (session, _):
            if history:
                await service.queue.run(lambda: session.chat._resume(history))
            asked = Asked(session.chat, text, None, body.keywords, body.sketch, body.strict)
            reply, _ = await service.reply(asked)
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": name,
        }
        grounds = {field: getattr(reply, field) for field in _FIELDS} | {
            "evidence": list(map(cited, reply.evidence)),
            "nearest": list(map(cited, reply.nearest)),
        }
        content = _with_source(reply) if appends_source else reply.text
        usage = _usage(service, text, content)
        if body.stream:
            counts = usage if body.stream_options and body.stream_options.include_usage else None
            events = _events(_chunks(head, content, grounds, counts))
            return StreamingResponse(events, media_type="text/event-stream")
        message = {"role": "assistant", "content": content}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        whole = {"object": "chat.completion", "choices": [choice], "usage": usage}
        return JSONResponse(head | whole | grounds)

    # Or the page's files would answer, and refuse the method.
    @routes.api_route("", methods=_METHODS, include_in_schema=False)
    @routes.api_route("/{path:path}", methods=_METHODS, include_in_schema=False)
    async def refuse() -> None:
        raise HTTPException(
            404,
            "There is no such route. This server has GET /v1/models and POST /v1/chat/completions.",
        )

    return routes


def _said(messages: Sequence[Message]) -> list[tuple[str, bool]]:
    """Each text, and whether the bot said it. These models follow no system prompt."""
    said = []
    for number, message in enumerate(messages):
        if message.role not in ("user", "assistant"):
            continue
        content = message.content or ""
        parts = [Part(type="text", text=content)] if isinstance(content, str) else content
        # An image further back must not end the whole chat.
        if number == len(messages) - 1 and (other := [p.type for p in parts if p.text is None]):
            raise InputError(
                f"messages.{number} has a part of type {other[0]!r:.40}. Send text alone."
            )
        text, by_bot = "\n".join(p.text for p in parts if p.text), message.role == "assistant"
        said.append((_APPENDED.sub("", text) if by_bot else _after_context(text), by_bot))
    if not said or said[-1][1] or not said[-1][0].strip():
        raise InputError("There is nothing to reply to. End `messages` with a user's text.")
    return said


def _after_context(text: str) -> str:
    """A client with a search of its own puts instructions and a <context> before what was typed.

    A question in that text would be taken for the user's own.
    """
    _, closing, typed = text.rpartition("</context>\n")
    # Some repeat the question between tags.
    lines = dict.fromkeys(line for line in typed.splitlines() if not _TAG.fullmatch(line))
    return (closing and "\n".join(lines).strip()) or text


def _with_source(reply: Reply) -> str:
    sources = dict.fromkeys(e.source for e in reply.evidence if e.source not in ("", PERSONA))
    label = "Source" if reply.verified else "Source, not verified"
    return f"{reply.text}\n\n{label}: {'; '.join(sources)}" if sources else reply.text


def _usage(service: Service, text: str, reply: str) -> Json:
    asked, written = (service.bot._agent.count_tokens(bounded(each)) for each in (text, reply))
    return {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": asked + written}


def _chunks(head: Json, text: str, grounds: Json, usage: Json | None) -> Iterator[Json]:
    """The text has been checked as a whole, so no word is sent that would be taken back."""
    head = head | {"object": "chat.completion.chunk"}

    def chunk(delta: Json, reason: str | None = None) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"content": word}) for word in _WORDS.findall(text))
    yield chunk({}, "stop") | grounds
    if usage:
        yield head | {"choices": [], "usage": usage}


async def _events(chunks: Iterator[Json]) -> AsyncIterator[str]:
    for chunk in chunks:
        yield f"data: {json.dumps(chunk)}\n\n"
    yield "data: [DONE]\n\n"
