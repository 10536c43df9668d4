"""How a sentence encoder makes one vector of its tokens, as sentence-transformers' files say."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor

MEAN = "mean"
# From states [B, T, D] and a mask [B, T] that is padded on the right. Only the direction counts.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    MEAN: lambda states, mask: (states * mask[..., None]).sum(1),
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(~mask[..., None], -torch.inf).amax(1),
    "lasttoken": lambda states, mask: states[torch.arange(len(mask)), mask.sum(1) - 1],
}
_OLDER_NAMES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": MEAN,
    "mean_sqrt_len_tokens": MEAN,
}


def pooling_of(name: str, revision: str, is_offline: bool, is_uncased: bool) -> str:
    """One of `POOLINGS`, or else words for the step of its pipeline that we lack."""

    def read(file: str, is_optional: bool = False) -> Any:
        path = _file(name, file, revision, is_offline, is_optional)
        return json.loads(path.read_bytes()) if path else {}

    steps = read("modules.json")
    if not steps:  # A plain encoder, which sentence-transformers also gives the mean.
        return MEAN
    kinds = [step["type"].rpartition(".")[2] for step in steps]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return f"the steps {', '.join(kinds)}"
    # Before the last file, so that a cache which has that one has these too, if they exist.
    if read("sentence_bert_config.json", True).get("do_lower_case") and not is_uncased:
        return "text in lower case"
    settings = read("config_sentence_transformers.json", True)
    if settings.get("prompts", {}).get(settings.get("default_prompt_name")):
        return "a prompt before each text"
    config = read(f"{steps[1]['path']}/config.json")
    older = [key.removeprefix("pooling_mode_") for key in config if "_mode_" in key and config[key]]
    modes = config.get("pooling_mode", older)
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    mode = _OLDER_NAMES.get(mode, mode)
    return mode if mode in POOLINGS else f"{mode or 'an unnamed'} pooling"


def _file(name: str, file: str, revision: str, is_offline: bool, is_optional: bool) -> Path | None:
    """None if the model has no such file. One that could not be fetched is an error."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    if cached := try_to_load_from_cache(name, file, revision=revision):
        return Path(cached) if isinstance(cached, str) else None
    if is_offline and is_optional:
        return None
    try:
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=is_offline))
    except Exception as error:  # The hub and its mirrors give errors of different classes.
        answers = [getattr(each, "response", None) for each in (error, error.__cause__)]
        if any(getattr(answer, "status_code", None) == 404 for answer in answers):
            return None
        raise
