"""Where ParlAI looks for `-m kgdg_agents/conddl_backward`."""

from kgdg_agents.agents.conddl.backward import ConddlBackwardAgent

__all__ = ["ConddlBackwardAgent"]
