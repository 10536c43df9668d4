"""`-m kgdg_agents/dcdial`."""

from kgdg_agents.agents.dcdial.agent import DcdialAgent

__all__ = ["DcdialAgent"]
