"""The steps of `kgdg compare`: one evaluation for each system."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.research.steps import FOLDER, Step

_DATATYPE = ("-dt", "--datatype")
_OURS = ("--world-logs", "--report-filename", "-rf")


def plan_comparison(
    systems: Sequence[tuple[str, list[str]]], common: list[str], folder: Path
) -> list[Step]:
    common = [word for word in common if word != "--"]
    if not _value_of(common, *_DATATYPE):
        common = ["--datatype", "test", *common]
    steps: dict[str, Step] = {}
    for rank, (label, own) in enumerate(systems):
        _check([*common, *own])
        name = re.sub(r"[^\w.]+", "-", label.casefold()).strip("-.") or f"system-{rank + 1}"
        if name in steps:
            raise InputError(f"Two systems are called {label}, or nearly. Give each its own name.")
        files = ["--world-logs", f"{FOLDER}/replies.jsonl", "-rf", f"{FOLDER}/replies.json"]
        steps[name] = Step(
            folder=folder / name,
            name="replies",
            kind="replies",
            command=["parlai", "eval_model", *common, *own, *files],
            last_file="replies.json",
            paper="",
            size="",
            experiment="",
            label=label,
            rank=rank,
            seed=None,
            train_fraction=1.0,
            examples=_value_of(common, *_DATATYPE),
        ).resumed()
    return list(steps.values())


def _value_of(words: list[str], *spellings: str) -> str:
    parts = [part for word in words for part in (word.split("=", 1) if word[:1] == "-" else [word])]
    return next((value for flag, value in pairwise(parts) if flag in spellings), "")


def _check(words: list[str]) -> None:
    task = _value_of(words, "-t", "--task")
    if not task or "," in task:
        raise InputError("A comparison is on one task. Give it as -t TASK, such as -t kgdg:wow.")
    if _value_of(words, "-ne", "--num-examples"):
        raise InputError("-ne takes other turns at each batch size. Use --eval-dialogues.")
    if _value_of(words, *_OURS):
        raise InputError("Each system's log and report go under --out. Leave out their flags.")
