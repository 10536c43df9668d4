"""Puts the server together: two interfaces, the page that uses the first, and a guard."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from kgdg_agents.api import Bot
from kgdg_agents.web.chats import chat_routes
from kgdg_agents.web.completions import completion_routes
from kgdg_agents.web.guard import Access, Guard
from kgdg_agents.web.limits import Limits
from kgdg_agents.web.refusals import add_refusals
from kgdg_agents.web.service import Json, Service


def create_app(bot: Bot, name: str, limits: Limits, access: Access) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="kgdg-agents", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, limits=limits, access=access)
    add_refusals(app)
    service = Service(bot, limits)

    @app.get("/health")
    async def health() -> Json:
        """Needs no key, and does not wait for the model."""
        return {"status": "ok", "queued": service.queue.jobs}

    app.include_router(chat_routes(service))
    app.include_router(completion_routes(service, name))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
