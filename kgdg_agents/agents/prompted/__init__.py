"""`-m kgdg_agents/prompted`."""

from kgdg_agents.agents.prompted.agent import PromptedAgent

__all__ = ["PromptedAgent"]
