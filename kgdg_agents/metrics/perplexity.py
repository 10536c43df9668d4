"""Has moved to `statistics`."""

from kgdg_agents.metrics.statistics import *  # noqa: F403
