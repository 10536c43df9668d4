"""Fetches a corpus through ParlAI's own builder, so that its data folder serves both of us."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import read_text

_FOLDERS = {
    "cmu_dog": "cmu_dog",
    "convai2": "ConvAI2",
    "personachat": "Persona-Chat",
    "wizard_of_wikipedia": "wizard_of_wikipedia",
}


def corpus_file(datapath: str, task: str, name: str) -> Path:
    builder = import_module(f"parlai.tasks.{task}.build")
    folder = Path(datapath, _FOLDERS[task])
    (archive,) = builder.RESOURCES
    try:
        builder.build({"datapath": datapath})
    except (RuntimeError, OSError, AssertionError) as error:
        # ParlAI asserts the checksum. It keeps a bad archive, and never fetches it again.
        cause = "its checksum is wrong" if isinstance(error, AssertionError) else str(error)
        raise InputError(
            f"Cannot get {task}: {cause.rstrip('.')}. Download {archive.url} elsewhere, save it "
            f"as {folder / archive.file_name} without unpacking it, and run this again."
        ) from error
    if not (folder / name).is_file():
        raise InputError(
            f"{folder / name} is missing, though the folder is marked as built. Take it from "
            f"{archive.url}, or move the folder away to have it fetched again."
        )
    return folder / name


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, "corpus file"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Download it again."
        ) from error
