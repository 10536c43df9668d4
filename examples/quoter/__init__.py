"""The smallest of models. In `kgdg_agents/agents/`, it is `-m kgdg_agents/quoter`."""

from .agent import QuoterAgent

__all__ = ["QuoterAgent"]
