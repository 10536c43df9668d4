"""Copies runs without their models or the corpus's text, so that they can be published."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes
from kgdg_agents.files.writing import replacing
from kgdg_agents.research.jobs import write_record
from kgdg_agents.research.runs import PACKED_FORMAT, Run, corpus_flags, runs_in_folder

_DIGITS_OF_A_LOSS = 3


def pack(folder: Path, out: Path, notes: Notes) -> list[str]:
    """Returns the runs' labels. `out` may hold other packed runs, which stay."""
    planned = []
    for run in runs_in_folder("", folder, notes):
        assert run.step is not None
        corpus_flags(run.options, run.path)
        target = out / run.step.folder.relative_to(folder)
        steps = [replace(step, folder=target) for step in (run.step, run.training) if step]
        # A command that ran there left its log, or on a cluster at least ParlAI's metadata.
        has_work = any(target.glob("*.log")) or any(target.glob("*.metadata"))
        if has_work or target.resolve() == run.step.folder.resolve():
            raise InputError(f"{target} holds the work of a run. Pack into another folder.")
        for step in steps:
            if (before := step.recorded()) and before.settings != step.settings:
                raise InputError(f"{target} holds a run of other flags. Pack into another folder.")
        planned.append((replace(run, cases={}), steps))
    for run, steps in planned:
        with replacing(steps[0].file(".jsonl")) as partial:
            partial.write_text("".join(json.dumps(line) + "\n" for line in _replies(run)))
        options = {name: value for name, value in run.options.items() if not _is_local(value)}
        write_record(steps[0].file(".json"), {"format": PACKED_FORMAT, "options": options})
        for step in steps:
            step.save()
    return [run.label for run, _ in planned]


def _replies(run: Run) -> Iterator[dict[str, Any]]:
    for name, reply in sorted(run.replies.items()):
        line: dict[str, Any] = {"example_id": name, "text": reply.text}
        if "declined" in reply.fields or reply.fields.get("origin") == "fallback":
            line["declined"] = reply.fields.get("declined", True)
        if loss := reply.loss:
            line["reference_loss"] = [
                round(loss.total, _DIGITS_OF_A_LOSS),
                loss.tokens,
                loss.is_cut,
            ]
        yield line


def _is_local(value: object) -> bool:
    """Whether it holds a path of the machine that made the run."""
    if isinstance(value, dict):
        return any(map(_is_local, value.values()))
    return isinstance(value, str) and os.path.isabs(value)
