"""What ParlAI's own teachers, mutators and converter do to a message, and how to undo it."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.tables import PYTHON_STRING

# Wizard of the Internet's fields.
PAGES, SELECTED, _NO_PAGES = "__retrieved-docs__", "__selected-sentences__", "__noretrieved-docs__"
# This mutator puts a whole conversation into one text, with a line for each turn.
_FLATTEN = re.compile(r"(^|[,+=])flatten($|[,+:])")
# These fields mark teachers whose turns are single lines. Others may send a passage and a question
# as one turn.
_FIELDS_OF_DIALOGUE_CORPORA = ("text_lines", "checked_sentence", PAGES)
_MARKED = re.compile(r"__knowledge__.*?__endknowledge__\s*", re.DOTALL)
_STRING_OR_BAR = re.compile(rf"({PYTHON_STRING})|\|")


def is_told_to_flatten(opt: Mapping[str, Any]) -> bool:
    """A saved model's flags are not the teacher's, so only this command's count."""
    typed = opt.get("override") or {}
    return any(_FLATTEN.search(typed.get(name) or "") for name in ("mutators", "task", "evaltask"))


def is_flattened(message: Mapping[str, Any], is_told: bool, has_persona: bool) -> bool:
    """For the first message of an episode. The `flatten` mutator leaves no mark of its own."""
    has_labels = "labels" in message or "eval_labels" in message
    is_a_dialogue = has_persona or any(field in message for field in _FIELDS_OF_DIALOGUE_CORPORA)
    return has_labels and bool(message.get("episode_done")) and (is_told or is_a_dialogue)


def has_gold_in_text(message: Mapping[str, Any]) -> bool:
    is_from_a_teacher = "labels" in message or "eval_labels" in message
    return is_from_a_teacher and bool(_MARKED.search(message.get("text") or ""))


def text_without_gold(message: Mapping[str, Any]) -> str:
    text: str = message.get("text") or ""
    return _MARKED.sub("", text).rstrip() if has_gold_in_text(message) else text


def refuse_gold_in_text(message: Mapping[str, Any], opt: Mapping[str, Any]) -> None:
    """Refuses a teacher that puts the gold knowledge in a message's text.

    We keep it out of the history, so the run would silently go without the gold that it asked for.
    """
    if opt.get("knowledge_mode") != "gold" and has_gold_in_text(message):
        raise InputError(
            "A message has the gold knowledge in its text, as --prepend-gold-knowledge puts it, "
            "and this agent reads knowledge apart from the history. Leave that flag or mutator "
            "out. To use the gold, give ConDDL or a prompted model --knowledge-mode gold."
        )


def restored_objects(field: Any) -> Any:
    """`convert_to_parlai` prints a list's objects with bars between them. Others stay as given."""
    if not (isinstance(field, str) and field.startswith("{'")):
        return field
    # ParlAI's reader has turned the strings' escapes into real line breaks and tabs.
    printed = field.replace("\n", "\\n").replace("\t", "\\t")
    listed = _STRING_OR_BAR.sub(lambda found: found[1] or ",", printed)
    try:
        return ast.literal_eval(f"[{listed}]")
    except (ValueError, SyntaxError):
        return field


def restored_texts(field: Any) -> list[str]:
    return field.split("|") if isinstance(field, str) else list(field or ())


def internet_knowledge(message: Mapping[str, Any]) -> list[dict[str, str]]:
    """Of the stock `wizard_of_internet`: a piece for each line of each page, as wizards marked."""
    pages = restored_texts(message[PAGES])

    def for_each_page(field: str) -> list[str]:
        given = restored_texts(message.get(field))
        return given if len(given) == len(pages) else [""] * len(pages)

    titles, urls = map(for_each_page, ("__retrieved-docs-titles__", "__retrieved-docs-urls__"))
    return [
        {"text": line, "title": title, "source": url}
        for page, title, url in zip(pages, titles, urls, strict=True)
        if page != _NO_PAGES
        for line in page.split("\n")
    ]


def internet_gold(message: Mapping[str, Any]) -> list[dict[str, str]]:
    return [{"text": line} for line in restored_texts(message[SELECTED])]
