"""Tells a reply that declines by its words, and scores the choice to decline."""

import re

from kgdg_agents.dialogue import STOCK_FALLBACK
from kgdg_agents.words import straightened

_FALLBACK = re.compile(
    r"\s+".join(map(re.escape, STOCK_FALLBACK.rstrip(".").split()))
    .replace("can't", "can(?:'t| ?not)")
    .replace(r"I\s+have", r"I(?:\s+have|'ve)"),
    re.IGNORECASE,
)


def declines(text: str) -> bool:
    return bool(_FALLBACK.search(straightened(text)))


def after_declining(text: str) -> str:
    """What a reply goes on to say, which may be a claim like any other."""
    _, *rest = _FALLBACK.split(straightened(text))
    return " ".join(part.lstrip(" .,;!") for part in rest).strip()


def scores(declined: bool, answerable: bool) -> dict[str, float]:
    """Each mean is over the turns that have its key."""
    precision = {"decline_precision": float(not answerable)} if declined else {}
    return precision | ({} if answerable else {"decline_recall": float(declined)})
