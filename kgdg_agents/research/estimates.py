"""What runs will cost, from the pace of those in their folder, or else of a short trial."""

import json
import math
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean, median

from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from kgdg_agents.errors import InputError
from kgdg_agents.files.writing import replacing
from kgdg_agents.research.papers import TEACHER_FLAGS, Options
from kgdg_agents.research.plan import Job, as_flags, options_of
from kgdg_agents.research.runner import run_jobs
from kgdg_agents.research.steps import Step, settings

BASIS = (
    "Hours and GB are estimates. They scale the time and the files of a run's own work so far, or "
    "else those of another run of its agent in this folder, or else those of a trial of six "
    "updates and two batches of replies on this machine. A trial's replies are too long, and a "
    "plain backbone is faster than its model. Starting up, validation, downloads, swaps and "
    "attention are left out, and a run that stops early takes less."
)
# Seconds and bytes, by what they pay for.
Pace = dict[str, float]

_TRIALS = ".trials.json"
_TRIAL = {
    **{"max_train_steps": 6, "num_epochs": -1, "warmup_updates": 0, "log_every_n_steps": 1},
    **{"eval_dialogues": 2, "validation_max_exs": 2},
}
_TRIAL_OF_AGENT: dict[str, Options] = {
    "kgdg_agents/conddl": {"teacher_forcing_updates": 0},  # The first updates are the cheap ones.
    "kgdg_agents/dcdial": {"stage1_max_train_steps": 4},
}
_OF_THE_DATA = (*TEACHER_FLAGS, "task", "datapath", "corpus_", "train_fraction", "eval_dialogues")
_EPISODES_READ = 200


@dataclass(frozen=True)
class Cost:
    """None is not known."""

    updates: int | None
    seconds: float | None
    size: float | None


def estimate(jobs: Sequence[Job], folder: Path, at_once: int, may_try: bool) -> list[Cost]:
    own = [_pace(job) for job in jobs]
    by_agent, firsts = dict[str, Pace](), dict[str, Job]()
    for job, pace in zip(jobs, own, strict=True):
        by_agent[_agent(job)] = pace | by_agent.get(_agent(job), {})
        firsts.setdefault(_agent(job), job)
    with suppress(KeyboardInterrupt):
        for agent, job in firsts.items():
            if may_try and job[0].kind == "train" and _cost(job, by_agent[agent]).seconds is None:
                by_agent[agent] = _trial(job, folder, at_once) | by_agent[agent]
    return [_cost(job, by_agent[_agent(job)] | pace) for job, pace in zip(jobs, own, strict=True)]


def _agent(job: Job) -> str:
    return str(options_of(job[0]).get("model"))


def _cost(job: Job, pace: Pace) -> Cost:
    def of(name: str) -> float:
        return pace.get(name, math.nan)

    updates, seconds, size = None, 0.0, 0.0
    for step in job:
        options = options_of(step)
        if step.kind == "train":
            updates = _updates(options)
            seconds += (updates or math.nan) * _batch(options) * of("training_turn")
            if _has_stage_1(options):
                seconds += _number(options, "stage1_max_train_steps") * pace.get("stage_1", 0)
            size += of("model_bytes")
        elif step.kind == "replies":
            turns = _turns(options, str(options["datatype"]))
            seconds, size = seconds + turns * of("reply"), size + turns * of("reply_bytes")
    return Cost(updates, *(None if math.isnan(value) else value for value in (seconds, size)))


def _number(options: Options, name: str, default: float = 0) -> float:
    """ParlAI writes -1 for no limit."""
    return max(float(options.get(name) or default), 0)


def _batch(options: Options) -> float:
    return _number(options, "batchsize", 8) * _number(options, "update_freq", 1)


def _has_stage_1(options: Options) -> bool:
    return "false" not in (options.get("semantic_encoder"), options.get("two_stage"))


def _updates(options: Options) -> int | None:
    limits = [_number(options, "max_train_steps")]
    if epochs := _number(options, "num_epochs"):
        limits.append(epochs * _turns(options, "train:ordered") / _batch(options))
    return min((math.ceil(limit) for limit in limits if limit > 0), default=None)


def _turns(options: Options, datatype: str) -> float:
    data = {name: value for name, value in options.items() if name.startswith(_OF_THE_DATA)}
    return _count(*as_flags(data | {"datatype": datatype}))


@cache
def _count(*flags: str) -> float:
    try:
        opt = ParlaiParser(True, False).parse_args(list(flags))
        return create_task_agent_from_taskname(opt)[0].num_examples()
    except (InputError, OSError, RuntimeError) as error:  # A plan is of use without its corpus.
        print(f"Cannot count the turns of {' '.join(flags)}: {error}", file=sys.stderr)
        return math.nan


def _pace(job: Job) -> Pace:
    """Whatever this job's files tell so far."""
    pace, folder = Pace(), job[0].folder
    per_update = _seconds_an_update(folder / "model.checkpoint.trainstats")
    if not per_update and job[0].kind == "train" and job[0].is_done() and job[0].seconds:
        # It was too short for ParlAI's reports.
        per_update = job[0].seconds / (_updates(options_of(job[0])) or math.inf)
    if per_update:
        pace["training_turn"] = per_update / _batch(options_of(job[0]))
        pace["model_bytes"] = sum(path.stat().st_size for path in folder.glob("model*"))
    if per_update := _seconds_an_update(folder / "model.stage1.trainstats"):
        pace["stage_1"] = per_update
    for step in job:
        if step.kind == "replies" and step.is_done() and "reply" not in pace:
            pace |= _of_replies(step)
    return pace


def _seconds_an_update(path: Path) -> float | None:
    """The median leaves out the pauses for loading, saving and validation."""
    with suppress(OSError, ValueError, KeyError):
        reports = json.loads(path.read_bytes())["train_reports"]
        marks = [(report["train_steps"], report["train_time"]) for report in reports]
        return median((t - s) / (b - a) for (a, s), (b, t) in pairwise(marks) if b > a)
    return None


def _of_replies(step: Step) -> Pace:
    with suppress(OSError, ValueError, KeyError), step.file(".jsonl").open("rb") as log:
        lines = list(islice(log, _EPISODES_READ))
        seconds = [reply["seconds"] for line in lines for _, reply in json.loads(line)["dialog"]]
        return {"reply": fmean(seconds), "reply_bytes": sum(map(len, lines)) / len(seconds)}
    return {}


def _trial(job: Job, folder: Path, at_once: int) -> Pace:
    """The job's own commands with a tiny budget, in a folder that is thrown away."""
    steps = list(map(_shortened, [job[0], *[step for step in job if step.kind == "replies"][:1]]))
    key, trials = " ".join(flag for step in steps for flag in sorted(settings(step.command))), {}
    with suppress(OSError, ValueError):
        trials = dict(json.loads((folder / _TRIALS).read_bytes()))
    if key in trials:
        return trials[key]
    print(f"Timing a few updates of {job[0].label}. Ctrl-C skips this.", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=folder) as scratch:
        short = [replace(step, folder=Path(scratch) / "trial") for step in steps]
        short[0].folder.mkdir()
        with redirect_stdout(sys.stderr):
            if run_jobs([short], Path(scratch), at_once):
                return {}
        trials[key] = _pace(short)
    with replacing(folder / _TRIALS) as partial:
        partial.write_text(json.dumps(trials))
    return trials[key]


def _shortened(step: Step) -> Step:
    options: Options = options_of(step)
    if step.kind == "train":
        changes = _TRIAL | dict(_TRIAL_OF_AGENT.get(options["model"], {}))
    else:  # No test turn is scored before its time.
        changes = {"datatype": "valid", "num_examples": 2 * int(_batch(options))}
    command = [*step.command[:2], *as_flags({**options, **changes})]
    return replace(step, command=command, seconds=None, peak_gb=None)
