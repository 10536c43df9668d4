"""Reads a model's `.opt` file, in place of ParlAI's reader, which runs the code in a pickle."""

import io
import json
import pickle
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from kgdg_agents.errors import InputError, as_command_error

OURS = "kgdg_agents/"


class _PickledOpt(dict[str, Any]):
    def __setstate__(self, state: Any) -> None:
        self.update(state[-1])


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.startswith("parlai.") and name == "Opt":  # It has moved twice.
            return _PickledOpt
        for plain in (OrderedDict, set, frozenset):
            if name == plain.__name__:
                return plain
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def install(opt_module: Any) -> None:
    """For every model, since ParlAI reads the flags before it knows whose they are."""

    def load(cls: Any, optfile: str) -> Any:
        with opt_module.PathManager.open(optfile, "rb") as file, as_command_error():
            flags = _parsed(file.read(), Path(optfile))
        return cls({k: v for k, v in flags.items() if k not in opt_module.__AUTOCLEAN_KEYS__})

    opt_module.Opt.load = classmethod(load)


def flags_beside(model_file: Path | str) -> dict[str, Any]:
    """Empty if there are none."""
    path = Path(f"{model_file}.opt")
    return _parsed(path.read_bytes(), path) if path.is_file() else {}


def _parsed(content: bytes, path: Path) -> dict[str, Any]:
    try:
        is_pickle = content.startswith(pickle.PROTO)
        flags = {
            **(_PlainUnpickler(io.BytesIO(content)).load() if is_pickle else json.loads(content))
        }
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path} is not JSON flags, nor a pickle of plain data ({error}). "
            "Copy it again from the model."
        ) from error
    model = str(flags.get("model"))
    is_beside_ours = _is_our_file(path.with_suffix(""))
    if is_beside_ours or model.startswith(OURS):
        flags.pop("dict_class", None)  # ParlAI would import and call it. The agent names its own.
    if is_beside_ours and not _is_grounded(model):
        raise InputError(
            f"{path} names {model}, which is no agent for the kgdg-agents model beside it. "
            "Correct its `model`, or copy it again from the model."
        )
    return flags


def _is_our_file(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, framework="pt") as file:
        return "kgdg_agents" in (file.metadata() or {})
    return False


def _is_grounded(model: str) -> bool:
    """ParlAI calls whatever the flags name, be it `subprocess:Popen`."""
    # These import ParlAI's options, which import this module.
    from parlai.core.loader import load_agent_module

    from kgdg_agents.agents.base import GroundedAgent

    with suppress(ImportError, AttributeError, TypeError):
        return issubclass(load_agent_module(model), GroundedAgent)
    return False
