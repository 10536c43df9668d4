"""Has moved to `kgdg_agents.words`."""

from kgdg_agents.metrics.measures import cites_gold  # noqa: F401
from kgdg_agents.words import *  # noqa: F403
