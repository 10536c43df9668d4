"""ParlAI agents, found as `-m kgdg_agents/NAME`."""
