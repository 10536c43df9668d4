"""Turns a model's configuration dataclasses into flags, and flags back into them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from kgdg_agents.agents.flags.shared import flag, require, spelled, typed_flags
from kgdg_agents.errors import InputError

START_ANEW = "Leave it out, or start a new model: another -mf, and no --init-model."
_BACKBONES = ("backbone", "selector_backbone", "selector_reranker")


def add_flags(
    parser: ParlaiParser,
    helps: Mapping[str, Mapping[str, str]],
    defaults: Mapping[str, Any],
    choices: Mapping[str, Sequence[str]],
    main: Container[str] | None = None,
) -> None:
    """`helps` holds each group's title, and the help text of each of its flags.

    With `main`, the other flags show only under --helpall.
    """
    for title, texts in helps.items():
        group = parser.add_argument_group(title)
        for name, text in texts.items():
            value = defaults[name]
            group.add_argument(
                flag(name),
                type=type(value),
                default=value,
                choices=choices.get(name),
                help=text,
                hidden=main is not None and name not in main,
            )


def require_at_least(opt: Opt, least_values: Mapping[str, float]) -> None:
    for name, least in least_values.items():
        require(opt, name, float(least).__le__, f"at least {least}")


def settings_values(opt: Opt, settings_class: type) -> dict[str, Any]:
    require(opt, "dropout", lambda value: 0 <= value < 1, "at least 0 and below 1")
    history = opt.get("text_truncate") or opt["truncate"]
    reply = opt.get("label_truncate") or opt["truncate"]
    if min(history, reply) < 2:
        raise InputError("--truncate, --text-truncate and --label-truncate must be at least 2.")
    values = {field.name: opt.get(field.name) for field in fields(settings_class)}
    return values | {
        "text_truncate": history,
        "label_truncate": reply,
        "seed": opt.get("seed") or 0,
    }


def reconcile(saved: Any, opt: Opt, hints: Mapping[str, str]) -> Any:
    """A saved model's architecture, after checking that no typed flag asks for another."""
    architecture, typed = saved, typed_flags(opt)
    for name, value in asdict(saved).items():
        wanted = typed.get(name, value)
        if name in _BACKBONES and saved.lora_rank and value and wanted:
            # A backbone may have moved. Loading checks that its weights are the same.
            architecture = replace(architecture, **{name: wanted})
        elif wanted != value and not (name in _BACKBONES and _same_folder(wanted, value)):
            raise InputError(
                f"{spelled(name, wanted)} conflicts with the saved model, which was trained with "
                f"{spelled(name, value)}. {START_ANEW} {hints.get(name, '')}".strip()
            )
    return architecture


def refuse_conflicts(conflicts: Iterable[tuple[object, str]]) -> None:
    for holds, message in conflicts:
        if holds:
            raise InputError(message)


def _same_folder(first: str, second: str) -> bool:
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()
