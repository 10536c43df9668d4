"""Where ParlAI looks for `-m kgdg_agents/dcdial_stage1`."""

from kgdg_agents.agents.dcdial.agent import DcdialStage1Agent

__all__ = ["DcdialStage1Agent"]
