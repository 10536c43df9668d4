"""The routes under `/api/v1`, whose chats are kept on the server. docs/api.md lists them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict

from kgdg_agents.api import Chat, Reply
from kgdg_agents.chat.index import Index
from kgdg_agents.dialogue import Evidence
from kgdg_agents.web.batching import Asked
from kgdg_agents.web.service import Json, Service, cited, described, reader_of
from kgdg_agents.web.uploads import read_upload


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class EarlierTurn(_Body):
    text: str
    by_bot: bool = False


class NewChat(_Body):
    knowledge: Any = None


class NewKnowledge(_Body):
    knowledge: Any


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
        return {"kind": bot.kind} | abilities | settings

    @routes.post("/chats", status_code=201)
    async def open_chat(body: NewChat | None = None) -> Json:
        """Without knowledge of its own, a chat has the server's."""
        sessions.check_room()
        async with service.opening(body and body.knowledge, (), is_kept=True) as (session, notes):
            return {"id": sessions.add(session), **_listed(session.chat, notes)}

    @routes.get("/chats/{key}")
    async def describe_chat(key: str) -> Json:
        """The share of a new document that is indexed, or null if none is being read."""
        session = sessions.get(key)
        progress = session.coming.progress if session.coming else 0.0
        return {"indexing": progress if session.changing.locked() else None}

    @routes.put("/chats/{key}/knowledge")
    async def replace_knowledge(key: str, body: NewKnowledge) -> Json:
        """Answers once the knowledge is indexed. The history stays."""
        session = sessions.get(key)
        return _listed(session.chat, await service.give(session, reader_of(body.knowledge)))

    @routes.put("/chats/{key}/file")
    async def upload(key: str, name: str, request: Request) -> Json:
        """The body is the file's bytes, and its name says how to read them."""
        session, content = sessions.get(key), await request.body()
        return _listed(
            session.chat, await service.give(session, lambda: read_upload(name, content))
        )

    @routes.put("/chats/{key}/history", status_code=204)
    async def replace_history(key: str, body: NewHistory) -> None:
        """Carries on from these turns, in place of what was said."""
        chat, said = sessions.get(key).chat, [(turn.text, turn.by_bot) for turn in body.turns]
        await service.queue.run(lambda: chat._resume(said))

    @routes.post("/chats/{key}/replies")
    async def reply(key: str, body: Said) -> Json:
        """`pin` is the index of a piece to reply from."""
        return _shown(*await service.reply(Asked(sessions.get(key).chat, **body.model_dump())))

    @routes.delete("/chats/{key}", status_code=204)
    async def close_chat(key: str) -> None:
        """Also stops any indexing that no other chat waits for."""
        sessions.close(key)

    return routes


def _listed(chat: Chat, notes: list[str]) -> Json:
    return {"pieces": [described(piece) for piece in chat.knowledge], "notes": notes}


def _shown(reply: Reply, index: Index) -> Json:
    def placed(item: Evidence) -> Json:
        lists = {"passage": item.passage or (item.piece,), "marked": item.marked}
        indices = {name: [index.indices[piece] for piece in lists[name]] for name in lists}
        return cited(item) | indices | {"index": index.indices[item.piece]}

    def listed(evidence: Sequence[Evidence]) -> list[Json]:
        return list(map(placed, evidence))

    draft = reply.draft and {"text": reply.draft.text, "evidence": listed(reply.draft.evidence)}
    passages = {"evidence": listed(reply.evidence), "nearest": listed(reply.nearest)}
    return vars(reply) | passages | {"draft": draft}
