"""The routes under `/api/v1`, whose chats are kept on the server. docs/api.md lists them."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from kgdg_agents.api import Chat, Reply
from kgdg_agents.chat.index import Index
from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.sources import read_as_one_of_many, read_path
from kgdg_agents.web.batching import Asked
from kgdg_agents.web.reading import read_upload, safe_name
from kgdg_agents.web.service import Json, Service, cited, described


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class EarlierTurn(_Body):
    text: str
    by_bot: bool = False


class NewChat(_Body):
    knowledge: Any = None
    persona: str | list[str] | None = None


class NewKnowledge(_Body):
    knowledge: Any
    keep_files: bool = False


class NewPersona(_Body):
    persona: str | list[str]


class NewHistory(_Body):
    turns: list[EarlierTurn]


class Said(_Body):
    text: str
    pin: int | None = None
    keywords: list[str] = []
    sketch: str | None = None
    strict: bool | None = None


def chat_routes(service: Service) -> APIRouter:
    routes, bot, sessions = APIRouter(prefix="/api/v1"), service.bot, service.sessions

    @routes.get("/model")
    async def describe_model() -> Json:
        """What the model can be steered by, and the server's limits."""
        abilities = {"takes_keywords": bot.takes_keywords, "takes_sketches": bot.takes_sketches}
        settings = {"strict": service.strict, "limits": asdict(service.limits)}
        return {"kind": bot.kind, "is_persona_model": bot.is_persona_model} | abilities | settings

    @routes.post("/chats", status_code=201)
    async def open_chat(body: NewChat | None = None) -> Json:
        """Without knowledge of its own, a chat has the server's."""
        sessions.check_room()
        body = body or NewChat()
        async with service.opening(body.knowledge, body.persona, is_kept=True) as (session, notes):
            return {"id": sessions.add(session), **_listed(session.chat, notes)}

    @routes.get("/chats/{key}")
    async def describe_chat(key: str) -> Json:
        """The share of a new document that is indexed, or null if none is being read."""
        session = sessions.get(key)
        progress = session.coming.progress if session.coming else 0.0
        return {"indexing": progress if session.changing.locked() else None}

    @routes.get("/chats/{key}/knowledge")
    async def list_knowledge(key: str) -> Json:
        """The chat's files and pieces."""
        return _listed(sessions.get(key).chat)

    @routes.put("/chats/{key}/knowledge")
    async def replace_knowledge(key: str, body: NewKnowledge) -> Json:
        """Answers once the knowledge is indexed. The persona and the history stay."""
        session = sessions.get(key)
        combine = session.chat._with_text if body.keep_files else session.chat._with_documents
        return _listed(session.chat, await service.give(session, combine, body.knowledge))

    @routes.put("/chats/{key}/persona")
    async def replace_persona(key: str, body: NewPersona) -> Json:
        """An empty one removes it. The documents and the history stay."""
        session = sessions.get(key)
        await service.give_persona(session, body.persona)
        return _listed(session.chat)

    @routes.put("/chats/{key}/file")
    async def replace_with_file(key: str, name: str, request: Request) -> Json:
        """The body is the file's bytes, and its name says how to read them."""
        session = sessions.get(key)
        read = partial(read_upload, read_path, name, await request.body())
        notes = await service.change(session, session.chat._with_documents, read, is_long=True)
        return _listed(session.chat, notes)

    @routes.post("/chats/{key}/files")
    async def add_file(key: str, name: str, request: Request) -> Json:
        """Adds the file in the body to the documents, in place of any file of that name."""
        session = sessions.get(key)
        read = partial(read_upload, read_as_one_of_many, name, await request.body())
        notes = await service.change(session, session.chat._with_files, read, is_long=True)
        return _listed(session.chat, notes) | {"added": safe_name(name)}

    @routes.get("/chats/{key}/files")
    async def list_files(key: str) -> Json:
        """The name of each, and the pages of a PDF."""
        return {"files": list(map(asdict, sessions.get(key).chat.files))}

    @routes.delete("/chats/{key}/files")
    async def remove_file(key: str, name: str) -> Json:
        """Takes it out of this chat's knowledge."""
        session = sessions.get(key)
        await service.change(session, lambda _: session.chat._without_file(name), lambda: ((), []))
        return _listed(session.chat)

    @routes.put("/chats/{key}/history", status_code=204)
    async def replace_history(key: str, body: NewHistory) -> None:
        """Carries on from these turns, in place of what was said."""
        chat, said = sessions.get(key).chat, [(turn.text, turn.by_bot) for turn in body.turns]
        await service.queue.run(lambda: chat._resume(said))

    @routes.post("/chats/{key}/replies")
    async def reply(key: str, body: Said) -> Json:
        """`pin` is the index of a piece to reply from."""
        chat = sessions.get(key).chat
        asked = Asked(
            chat, body.text, _pin(chat, body.pin), body.keywords, body.sketch, body.strict
        )
        return _shown(*await service.reply(asked))

    @routes.delete("/chats/{key}", status_code=204)
    async def close_chat(key: str, after: NonNegativeInt = 0) -> None:
        """Stops its reading and indexing. With `after`, it has so many seconds to be used again."""
        if after:
            sessions.keep(sessions.get(key), after)
        else:
            sessions.close(key)

    return routes


def _listed(chat: Chat, notes: Sequence[str] = ()) -> Json:
    files, pieces = list(map(asdict, chat.files)), list(map(described, chat.knowledge))
    return {"files": files, "pieces": pieces, "notes": list(notes)}


def _pin(chat: Chat, pin: int | None) -> Piece | None:
    pieces = chat.knowledge
    if pin is not None and pin not in range(len(pieces)):
        raise InputError(
            f"`pin` is {pin}, and the chat has {len(pieces)} pieces. Give an index, from 0."
        )
    return None if pin is None else pieces[pin]


def _shown(reply: Reply, index: Index) -> Json:
    def placed(item: Evidence) -> Json:
        lists = {"passage": item.passage or (item.piece,), "marked": item.marked}
        indices = {name: [index.indices[piece] for piece in lists[name]] for name in lists}
        texts = {"marked_texts": [piece.answer for piece in item.marked]}
        return cited(item) | indices | texts | {"index": index.indices[item.piece]}

    def listed(evidence: Sequence[Evidence]) -> list[Json]:
        return list(map(placed, evidence))

    draft = reply.draft and {"text": reply.draft.text, "evidence": listed(reply.draft.evidence)}
    passages = {"evidence": listed(reply.evidence), "nearest": listed(reply.nearest)}
    return vars(reply) | passages | {"draft": draft}
