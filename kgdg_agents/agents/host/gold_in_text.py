"""The gold knowledge that stock teachers and mutators can put into a message's text."""

import re
from collections.abc import Mapping
from typing import Any

from kgdg_agents.errors import InputError

_MARKED = re.compile(r"__knowledge__.*?__endknowledge__\s*", re.DOTALL)


def has_gold_in_text(message: Mapping[str, Any]) -> bool:
    is_from_a_teacher = "labels" in message or "eval_labels" in message
    return is_from_a_teacher and bool(_MARKED.search(message.get("text") or ""))


def text_without_gold(message: Mapping[str, Any]) -> str:
    text: str = message.get("text") or ""
    return _MARKED.sub("", text).rstrip() if has_gold_in_text(message) else text


def refuse_gold_in_text(message: Mapping[str, Any], opt: Mapping[str, Any]) -> None:
    """The history never has it, so a run that asked for the gold would go without it unawares."""
    if opt.get("knowledge_mode") != "gold" and has_gold_in_text(message):
        raise InputError(
            "A message has the gold knowledge in its text, as --prepend-gold-knowledge puts it, "
            "and this agent reads knowledge apart from the history. Leave that flag or mutator "
            "out. To use the gold, give ConDDL or a prompted model --knowledge-mode gold."
        )
