"""`-m kgdg_agents/conddl`."""

from kgdg_agents.agents.conddl.agent import ConddlAgent

__all__ = ["ConddlAgent"]
