"""Has moved to `measures`."""

from kgdg_agents.metrics.measures import *  # noqa: F403
