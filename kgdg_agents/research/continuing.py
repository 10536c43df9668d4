"""Starts longer runs from the checkpoints of finished ones, which stay as they are."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.files.writing import replacing
from kgdg_agents.research.plan import options_of
from kgdg_agents.research.steps import SUFFIX, Step, read_step, settings

_BUDGETS = ("max_train_steps", "num_epochs")
_BUDGET_FLAGS = ("--max-train-steps ", "--num-epochs ")
# These mark a run as finished.
_CLOSING_REPORTS = (".valid", ".test")


def continue_from(source: Path, folder: Path, trainings: Sequence[Step]) -> None:
    """A run that `source` never began starts from nothing."""
    if source.resolve() == folder.resolve():
        raise InputError("--continue-from keeps its folder as it is. Give another with --out.")
    records = [source / step.file(SUFFIX).relative_to(folder) for step in trainings]
    pairs = [(read_step(r), s) for r, s in zip(records, trainings, strict=True) if r.exists()]
    if not (pairs := [(before, step) for before, step in pairs if before.has_work()]):
        raise InputError(f"--continue-from {source} holds none of these runs. Check the path.")
    # The record is written last, so a copy that was cut short is made again.
    pairs = [(b, step) for b, step in pairs if not (step.file(SUFFIX).exists() and step.has_work())]
    for before, step in pairs:
        _check(before, step)
    for before, step in pairs:
        step.file(SUFFIX).unlink(missing_ok=True)
        for path in before.folder.glob("model*"):
            if path.suffix not in _CLOSING_REPORTS:
                with replacing(step.folder / path.name) as partial:
                    shutil.copy(path, partial)
        replace(step, seconds=before.seconds, peak_gb=before.peak_gb, machine=before.machine).save()


def _check(before: Step, step: Step) -> None:
    """The longer run must be the one that this command would have made from the start."""
    then, now = options_of(before), options_of(step)
    changed = settings(before.command) ^ settings(step.command)
    refusal = f"Cannot go on from {before.folder}:"
    if others := sorted(flag for flag in changed if not flag.startswith(_BUDGET_FLAGS)):
        raise InputError(
            f"{refusal} only -tstep and -eps may change, and these do: {', '.join(others)}."
        )
    if any(_limit(now.get(name)) < _limit(then.get(name)) for name in _BUDGETS):
        raise InputError(f"{refusal} it had a larger budget. Give a larger -tstep.")
    if changed and then.get("lr_scheduler") in ("linear", "cosine"):
        raise InputError(
            f"{refusal} its {then['lr_scheduler']} schedule has brought the learning rate to zero. "
            "Leave out --continue-from."
        )
    if not (before.is_done() and (before.folder / "model.checkpoint").exists()):
        raise InputError(
            f"{refusal} it is not finished, or its checkpoint is gone. Finish it, or leave it out "
            "with --only."
        )


def _limit(value: str | None) -> float:
    return float(value) if value and float(value) > 0 else math.inf
