"""Has moved to `kgdg_agents.words`."""

from kgdg_agents.words import *  # noqa: F403
