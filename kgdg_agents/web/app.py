"""Puts the server together: two interfaces, the page that uses the first, and a guard."""

import asyncio
import socket
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles

from kgdg_agents.api import Bot
from kgdg_agents.web.chats import chat_routes
from kgdg_agents.web.completions import completion_routes
from kgdg_agents.web.guard import Access, Guard, add_refusals
from kgdg_agents.web.limits import Limits
from kgdg_agents.web.service import Json, Service

# Once the server is told to stop, a reply that is under way has this long to finish.
_SECONDS_TO_FINISH = 0.7


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, limits: Limits, access: Access) -> None:
        self._guard = Guard(app, limits, access)
        # Outside the guard: a browser's preflight has no key, and a page may read its refusal.
        origins, anything = list(access.origins), ["*"]
        shared = CORSMiddleware(
            self._guard, origins, allow_methods=anything, allow_headers=anything
        )
        super().__init__(uvicorn.Config(shared, log_level="warning", timeout_graceful_shutdown=1))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_SECONDS_TO_FINISH, self._guard.stopping.set)
        await super().shutdown(sockets)


def create_app(bot: Bot, name: str, limits: Limits, appends_source: bool) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="kgdg-agents", version="1", docs_url=None, redoc_url=None)
    add_refusals(app)
    service = Service(bot, limits)

    @app.get("/health")
    async def health() -> Json:
        """Needs no key, and does not wait for the model."""
        return {"status": "ok", "queued": service.queue.jobs}

    app.include_router(chat_routes(service))
    app.include_router(completion_routes(service, name, appends_source))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
