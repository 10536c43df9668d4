"""What runs will cost, from the pace of those in their folder, or else of a short trial."""

import json
import math
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from parlai.core.loader import load_agent_module
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from kgdg_agents.errors import InputError
from kgdg_agents.research.experiments import TEACHER_FLAGS, Options, as_flags
from kgdg_agents.research.jobs import Job, JobStep, run_jobs, write_record

# Seconds and bytes, by what they pay for.
Pace = dict[str, float]

_TRIALS = ".trials.json"
_TRIAL = {
    **{"max_train_steps": 6, "num_epochs": -1, "warmup_updates": 0, "log_every_n_steps": 1},
    **{"eval_dialogues": 2, "validation_max_exs": 2},
}
_TRIAL_OF_KIND = {
    # Teacher forcing makes the first updates cheaper than the rest.
    "conddl": {"teacher_forcing_updates": 0},
    "dcdial": {"stage1_max_train_steps": 4},
}
_OF_THE_DATA = (*TEACHER_FLAGS, "task", "datapath", "corpus_", "train_fraction", "eval_dialogues")
_EPISODES_READ = 200


class Cost(NamedTuple):
    """NaN is not known."""

    updates: float
    hours: float
    gigabytes: float


def estimate(jobs: Sequence[Job], folder: Path, at_once: int, may_try: bool) -> list[Cost]:
    """A run with no work of its own goes by the pace of another run of its agent."""
    runs = [(job, job[0].options.get("model"), _pace(job)) for job in jobs]
    by_agent: dict[str | None, Pace] = {}
    for _, agent, pace in runs:
        by_agent[agent] = pace | by_agent.get(agent, {})
    with suppress(KeyboardInterrupt):
        for agent, pace in by_agent.items():
            job = next(job for job, its_agent, _ in runs if its_agent == agent)
            if may_try and job[0].kind == "train" and math.isnan(_cost(job, pace).hours):
                by_agent[agent] = _trial(job, folder, at_once) | pace
    return [_cost(job, by_agent[agent] | pace) for job, agent, pace in runs]


def _cost(job: Job, pace: Pace) -> Cost:
    updates, seconds, size = math.nan, 0.0, 0.0
    for step in job:
        options = step.options
        if step.kind == "train":
            updates = _updates(options)
            seconds += updates * _batch(options) * pace.get("training_turn", math.nan)
            if "false" not in (options.get("semantic_encoder"), options.get("two_stage")):
                seconds += _number(options, "stage1_max_train_steps") * pace.get("stage_1", 0)
            size += pace.get("model_bytes", math.nan)
        elif step.kind == "replies":
            turns = _turns(options, options["datatype"])
            seconds += turns * pace.get("reply", math.nan)
            size += turns * pace.get("reply_bytes", math.nan)
    return Cost(updates, seconds / 3600, size / 1e9)


def _number(options: Options, name: str, default: float = 0) -> float:
    """ParlAI writes -1 for no limit."""
    return max(float(options.get(name) or default), 0)


def _batch(options: Options) -> float:
    return _number(options, "batchsize", 8) * _number(options, "update_freq", 1)


def _updates(options: Options) -> float:
    limits = [_number(options, "max_train_steps")]
    if epochs := _number(options, "num_epochs"):
        limits.append(epochs * _turns(options, "train:ordered") / _batch(options))
    return min((math.ceil(limit) for limit in limits if limit > 0), default=math.nan)


def _turns(options: Options, datatype: str) -> float:
    data = {name: value for name, value in options.items() if name.startswith(_OF_THE_DATA)}
    return _count(*as_flags(data | {"datatype": datatype}))


@cache
def _count(*flags: str) -> float:
    try:
        opt = ParlaiParser(True, False).parse_args(list(flags))
        return create_task_agent_from_taskname(opt)[0].num_examples()
    # The plan is still worth printing if the corpus is missing.
    except (InputError, OSError, RuntimeError) as error:
        print(f"Cannot count the turns of {' '.join(flags)}: {error}", file=sys.stderr)
        return math.nan


def _pace(job: Job) -> Pace:
    """Whatever this job's files tell so far."""
    pace, first = Pace(), job[0]
    per_update = _seconds_an_update(first.folder / "model.checkpoint.trainstats")
    if not per_update and first.kind == "train" and first.is_done() and first.seconds:
        per_update = first.seconds / _updates(first.options)  # Too short for ParlAI's reports.
    if per_update > 0:
        pace["training_turn"] = per_update / _batch(first.options)
        pace["model_bytes"] = sum(path.stat().st_size for path in first.folder.glob("model*"))
    if per_update := _seconds_an_update(first.folder / "model.stage1.trainstats"):
        pace["stage_1"] = per_update
    for step in (step for step in job if step.kind == "replies" and step.is_done()):
        with suppress(OSError, ValueError, KeyError), step.file(".jsonl").open("rb") as log:
            lines = list(islice(log, _EPISODES_READ))
            times = [reply["seconds"] for line in lines for _, reply in json.loads(line)["dialog"]]
            return pace | {"reply": fmean(times), "reply_bytes": sum(map(len, lines)) / len(times)}
    return pace


def _seconds_an_update(path: Path) -> float:
    """The median leaves out the pauses for loading, saving and validation. 0 is not known."""
    with suppress(OSError, ValueError, KeyError):
        reports = json.loads(path.read_bytes())["train_reports"]
        marks = [(report["train_steps"], report["train_time"]) for report in reports]
        return median((t - s) / (b - a) for (a, s), (b, t) in pairwise(marks) if b > a)
    return 0


def _trial(job: Job, folder: Path, at_once: int) -> Pace:
    """The job's own commands with a tiny budget, in a folder that is thrown away."""
    steps = list(map(_shortened, [job[0], *[step for step in job if step.kind == "replies"][:1]]))
    key, trials = " ".join(flag for step in steps for flag in sorted(step.settings)), {}
    with suppress(OSError, ValueError):
        trials = dict(json.loads((folder / _TRIALS).read_bytes()))
    if key in trials:
        return trials[key]
    print(f"Timing a few updates of {job[0].label}. Ctrl-C skips this.", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=folder) as scratch:
        short = [replace(step, folder=Path(scratch)) for step in steps]
        with redirect_stdout(sys.stderr):
            if run_jobs([short], Path(scratch).parent, at_once):
                return {}
        trials[key] = _pace(short)
    write_record(folder / _TRIALS, trials)
    return trials[key]


def _shortened(step: JobStep) -> JobStep:
    # No test turn is scored before its time.
    changes: Options = {"datatype": "valid", "num_examples": 2 * int(_batch(step.options))}
    if step.kind == "train":
        kind = getattr(load_agent_module(step.options["model"]), "kind", "")
        changes = _TRIAL | _TRIAL_OF_KIND.get(kind, {})
    command = [*step.command[:2], *as_flags({**step.options, **changes})]
    return replace(step, command=command, seconds=None, peak_gb=None)
