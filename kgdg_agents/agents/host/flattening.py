"""Tells whether a message's text holds a whole conversation, with a line for each turn."""

import re
from collections.abc import Mapping
from typing import Any

from kgdg_agents.agents.host.wizard_of_internet import PAGES

_FLATTEN = re.compile(r"(^|[,+=])flatten($|[,+:])")
# Of teachers whose turns are single lines. Others may send a passage and a question as one turn.
_FIELDS_OF_DIALOGUE_CORPORA = ("text_lines", "checked_sentence", PAGES)


def is_told_to_flatten(opt: Mapping[str, Any]) -> bool:
    """A saved model's flags are not the teacher's, so only this command's count."""
    typed = opt.get("override") or {}
    return any(_FLATTEN.search(typed.get(name) or "") for name in ("mutators", "task", "evaltask"))


def is_flattened(message: Mapping[str, Any], is_told: bool, has_persona: bool) -> bool:
    """For the first message of an episode. The `flatten` mutator leaves no mark of its own."""
    has_labels = "labels" in message or "eval_labels" in message
    is_a_dialogue = has_persona or any(field in message for field in _FIELDS_OF_DIALOGUE_CORPORA)
    return has_labels and bool(message.get("episode_done")) and (is_told or is_a_dialogue)
