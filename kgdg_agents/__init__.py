"""Knowledge-grounded dialogue models for ParlAI.

Every Python process imports this file at start-up (see `_discovery`), so it imports nothing
until one of its names is used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kgdg_agents.api import Bot, Chat, Draft, Reply, load
    from kgdg_agents.dialogue import Evidence, File, Piece
    from kgdg_agents.errors import InputError

__all__ = ["Bot", "Chat", "Draft", "Evidence", "File", "InputError", "Piece", "Reply", "load"]

if not TYPE_CHECKING:  # Otherwise a type checker would take any name for one of ours.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kgdg_agents.errors import require_parlai

        require_parlai()
        from kgdg_agents import api

        return getattr(api, name)
