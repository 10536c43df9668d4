"""Reads a model's `.opt` file. ParlAI's own reader would unpickle one that is not text."""

import json
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import read_text


def read_flags(path: Path) -> dict[str, Any]:
    remedy = "Copy it again from the model. A pickled one is never read, as it could run code."
    if not path.is_file():
        raise InputError(f"{path} is missing. Check the path, or copy it along with its model.")
    try:
        flags = json.loads(read_text(path, "model's flags"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON. {remedy}") from error
    if not isinstance(flags, dict):
        raise InputError(f"{path} holds no flags. {remedy}")
    return flags


def flags_beside(model_file: Path | str) -> dict[str, Any]:
    """Empty if there are none."""
    path = Path(f"{model_file}.opt")
    return read_flags(path) if path.exists() else {}
