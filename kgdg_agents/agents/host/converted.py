"""Restores the fields that `parlai convert_to_parlai` has written as text."""

import ast
import re
from typing import Any

from kgdg_agents.files.tables import PYTHON_STRING

_STRING_OR_BAR = re.compile(rf"({PYTHON_STRING})|\|")


def restored_objects(field: Any) -> Any:
    """ParlAI prints a list's objects with bars between them. Any other value is left as it is."""
    if not (isinstance(field, str) and field.startswith("{'")):
        return field
    # Its reader takes the escapes in their strings for its own.
    printed = field.replace("\n", "\\n").replace("\t", "\\t")
    listed = _STRING_OR_BAR.sub(lambda found: found[1] or ",", printed)
    try:
        return ast.literal_eval(f"[{listed}]")
    except (ValueError, SyntaxError):
        return field


def restored_texts(field: Any) -> list[str]:
    return field.split("|") if isinstance(field, str) else list(field or ())
