"""A patch to ParlAI, by which `hf:OWNER/NAME@REVISION` names a model on the Hugging Face hub."""

from functools import cache
from pathlib import Path
from typing import Any

from kgdg_agents.errors import CommandError

PREFIX = "hf:"


def install(build_data: Any) -> None:
    stock = build_data.modelzoo_path

    def modelzoo_path(datapath: str, path: str | None) -> str | None:
        return download(path) if path and path.startswith(PREFIX) else stock(datapath, path)

    build_data.modelzoo_path = modelzoo_path


def is_downloaded(model_file: Path) -> bool:
    from huggingface_hub import constants

    folder = getattr(constants, "HF_HUB_CACHE", constants.HUGGINGFACE_HUB_CACHE)  # Or its old name.
    return Path(folder) in model_file.parents


@cache  # ParlAI asks several times in one command.
def download(name: str) -> str:
    # This module loads with ParlAI, for commands that need neither of these.
    from huggingface_hub import snapshot_download

    from kgdg_agents.models.storage.model_file import kind_of

    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    files = ["model", "model.opt", "model.dict"]
    try:
        folder = snapshot_download(repository, revision=revision or None, allow_patterns=files)
    except Exception as error:  # Each version of the client has its own classes.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise CommandError(
            f"Cannot get {name}: {cause}. Check the network and the name, which reads "
            f"{PREFIX}OWNER/NAME or {PREFIX}OWNER/NAME@REVISION. A private model needs HF_TOKEN."
        ) from error
    path = Path(folder, "model")
    # Any other file would go to the agent that its flags name, which may unpickle it.
    if not (kind_of(path) and path.with_suffix(".opt").is_file()):
        raise CommandError(
            f"{name} holds no kgdg-agents model. Upload a model's three files, named "
            f"{', '.join(files)}."
        )
    return str(path)
