"""The routes of the JSON API, and the page that uses them. docs/api.md lists them."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict

from kgdg_agents.api import Bot, Chat
from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.web.limits import Guard, Limits, Queue, refusal
from kgdg_agents.web.sessions import Sessions
from kgdg_agents.web.uploads import read_upload

Json = dict[str, Any]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewChat(_Body):
    knowledge: Any = None


class NewKnowledge(_Body):
    knowledge: Any


class Said(_Body):
    text: str
    pin: int | None = None
    keywords: list[str] = []
    sketch: str | None = None
    strict: bool | None = None


def create_app(bot: Bot, limits: Limits, hosts: frozenset[str] | None) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="kgdg-agents", version="1", docs_url=None, redoc_url=None)
    app.middleware("http")(Guard(limits, hosts))
    app.exception_handler(InputError)(_refuse_input)
    app.exception_handler(RequestValidationError)(_refuse_body)
    sessions, queue = Sessions(limits), Queue(limits.max_queue)
    strict = bot._agent.options.strict

    @app.get("/api/v1/model")
    async def describe() -> Json:
        abilities = {"kind": bot.kind, "takes_keywords": bot.takes_keywords, "strict": strict}
        return abilities | {"takes_sketches": bot.takes_sketches, "limits": asdict(limits)}

    @app.post("/api/v1/chats", status_code=201)
    async def open_chat(body: NewChat | None = None) -> Json:
        sessions.check_room()
        chat = await queue.run(bot.chat)
        listed = _listed(chat, [])
        if body and body.knowledge is not None:
            listed = await queue.run(lambda: _give(chat, *_read(body.knowledge)))
        return {"id": sessions.add(chat), **listed}

    @app.put("/api/v1/chats/{key}/knowledge")
    async def replace_knowledge(key: str, body: NewKnowledge) -> Json:
        chat = sessions.get(key)
        return await queue.run(lambda: _give(chat, *_read(body.knowledge)))

    @app.put("/api/v1/chats/{key}/file")
    async def upload(key: str, name: str, request: Request) -> Json:
        chat, content = sessions.get(key), await request.body()
        return await queue.run(lambda: _give(chat, *read_upload(name, content)))

    @app.post("/api/v1/chats/{key}/replies")
    async def reply(key: str, body: Said) -> Json:
        chat = sessions.get(key)
        if strict:  # A visitor may not turn off checks that the server was told to make.
            body.strict = True
        return await queue.run(lambda: _answer(chat, body))

    @app.delete("/api/v1/chats/{key}", status_code=204)
    async def close_chat(key: str) -> None:
        sessions.close(key)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


def _read(knowledge: Any) -> tuple[tuple[Piece, ...], list[str]]:
    notes = Notes()
    return read_given(knowledge, notes), list(notes)


def _give(chat: Chat, pieces: Sequence[Piece], notes: list[str]) -> Json:
    chat.knowledge = pieces
    return _listed(chat, notes)


def _listed(chat: Chat, notes: list[str]) -> Json:
    return {"pieces": [_described(piece) for piece in chat.knowledge], "notes": notes}


def _described(piece: Piece) -> Json:
    return {"text": piece.text, "title": piece.title, "source": piece.source}


def _answer(chat: Chat, said: Said) -> Json:
    pieces = chat.knowledge
    if said.pin is not None and said.pin not in range(len(pieces)):
        raise InputError(
            f"`pin` is {said.pin}, and the chat has {len(pieces)} pieces. Give an index, from 0."
        )
    pin = None if said.pin is None else pieces[said.pin]
    reply = chat.reply(
        said.text, pin=pin, keywords=said.keywords, sketch=said.sketch, strict=said.strict
    )

    def listed(evidence: Sequence[Evidence]) -> list[Json]:
        return [_cited(item, pieces) for item in evidence]

    draft = reply.draft and {"text": reply.draft.text, "evidence": listed(reply.draft.evidence)}
    passages = {"evidence": listed(reply.evidence), "nearest": listed(reply.nearest)}
    return vars(reply) | passages | {"draft": draft}


def _cited(item: Evidence, pieces: Sequence[Piece]) -> Json:
    return _described(item.piece) | {
        "text": item.text,
        "score": item.score,
        "confidence": item.confidence,
        "index": pieces.index(item.piece),
        "passage": [pieces.index(piece) for piece in item.passage or (item.piece,)],
    }


async def _refuse_input(_: Request, error: InputError) -> Response:
    return refusal(400, str(error))


async def _refuse_body(_: Request, error: RequestValidationError) -> Response:
    faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
    return refusal(422, f"{' '.join(faults)} Send a JSON object, as /openapi.json describes.")
