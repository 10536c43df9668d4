"""Reads a model's `.opt` file, in place of ParlAI's reader, so that a stranger's runs no code.

ParlAI would run the code in a pickle, and import and call whatever class the flags name.
"""

import io
import json
import pickle
import re
import sys
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from kgdg_agents.errors import CommandError, InputError, as_command_error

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
    return _checked(flags, path)


def _checked(flags: dict[str, Any], path: Path) -> dict[str, Any]:
    # This module loads with ParlAI's options, before those can be imported.
    from kgdg_agents.models.storage.migrate import migrate_flags
    from kgdg_agents.models.storage.model_file import kind_of

    model, kind = str(flags.get("model")), kind_of(path.with_suffix(""))
    if kind or model.startswith(OURS):
        flags.pop("dict_class", None)  # The agent names its own.
    if not kind:
        return flags
    if "model" in flags and not grounded_agent(model):
        flags["model"] = _refusing_agent(model, kind, path)
    return migrate_flags(flags, kind)


def grounded_agent(model: object) -> Any:
    """The class, if it is one of ours or a subclass that the user has imported or named."""
    from parlai.core.loader import AGENT_REGISTRY, load_agent_module

    from kgdg_agents.agents.base import GroundedAgent

    module, _, name = str(model).partition(":")
    found = AGENT_REGISTRY.get(str(model))
    if module in sys.modules:
        found = vars(sys.modules[module]).get(name)  # `getattr` may import too.
    elif re.fullmatch(rf"{OURS}\w+", str(model)):
        with suppress(ImportError, AttributeError):
            found = load_agent_module(model)
    return found if isinstance(found, type) and issubclass(found, GroundedAgent) else None


def _refusing_agent(model: str, kind: str, path: Path) -> str:
    """The name of an agent that stops the command. A typed -m takes its place."""
    from parlai.core.loader import register_agent

    class Unnamed:
        def __init__(self, *_: Any) -> None:
            self.add_cmdline_args()

        @staticmethod
        def add_cmdline_args(*_: Any) -> NoReturn:
            raise CommandError(
                f"{path} names {model!r}, which is not our agent for a {kind} model, and a model's "
                "files never choose which code runs. If that is a class that you trust, name it "
                "yourself: add -m MODULE:CLASS, or give `load` its `model`."
            )

    name = f"{model!r}, which only {path} names"
    register_agent(name)(Unnamed)
    return name
