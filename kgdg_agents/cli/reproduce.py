"""Run a paper's experiments through ParlAI's scripts, or go on with them."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.research.papers import CORPORA, PAPERS, SIZES, load_paper
from kgdg_agents.research.plan import Job, Request, checkpoint_job, plan_jobs, read_options
from kgdg_agents.research.report.swap_table import swap_table
from kgdg_agents.research.runner import run_jobs
from kgdg_agents.research.steps import Step, require_same_flags, steps_in
from kgdg_agents.research.tables import as_markdown

_INTERRUPTED = 130


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # ParlAI's --seed is not our --seeds.
    parser.epilog = "Other flags go to train_model, such as --cmu-dog-split clean or --lora-rank 8."
    add = parser.add_argument
    add("paper", choices=PAPERS)
    add("--size", choices=SIZES, default="small", help="small (the default) suits a CPU")
    add("--corpus", choices=CORPORA, help="by default, the paper's first")
    add("--seeds", type=int, nargs="+", default=[1], metavar="N", help="by default, 1")
    add("--only", nargs="+", default=[], metavar="NAME", help="experiments, as the plan names them")
    add("--checkpoint", metavar="FILE", help="train nothing, and run the swaps on this model file")
    add("--out", type=Path, metavar="FOLDER", help="by default, kgdg-runs/PAPER-CORPUS-SIZE")
    add("--eval-flags", default="", metavar="'FLAGS'", help="more flags for eval_model, in quotes")
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time; they share the cores")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--plan", action="store_true", help="print the plan, and stop")
    instead("--commands", action="store_true", help="print one shell line for each unfinished run")
    parser.set_defaults(run=run, others=[])


def run(flags: argparse.Namespace) -> None:
    if flags.jobs < 1:
        raise InputError(f"--jobs {flags.jobs} is out of range. Give at least 1.")
    request = _request(flags)
    if flags.checkpoint and set(request.experiments) - {"swaps"}:
        raise InputError("--checkpoint runs the swaps alone. Leave out --only.")
    is_in_zoo = (flags.checkpoint or "").startswith("zoo:")
    if flags.checkpoint and not (is_in_zoo or Path(flags.checkpoint).is_file()):
        raise InputError(f"--checkpoint {flags.checkpoint} is not a model file. Check the path.")
    planned = (
        [checkpoint_job(request, flags.checkpoint)] if flags.checkpoint else plan_jobs(request)
    )
    jobs = [[step.resumed() for step in job] for job in planned]
    _check_folder(request, jobs)
    # A model may be deleted once it has been evaluated.
    unfinished = [job for job in jobs if any(s.kind != "train" and not s.is_done() for s in job)]
    # The plan stays out of a file of commands.
    print(_described(request, jobs), file=sys.stderr if flags.commands else sys.stdout, flush=True)
    if flags.plan:
        return
    for step in (step for job in jobs for step in job):
        step.save()
    if flags.commands:
        for job in unfinished:
            print(" && ".join(step.shell() for step in job))
        return
    run_to_the_end(unfinished, request.folder, flags.jobs)
    if flags.checkpoint:
        print(as_markdown(swap_table(jobs[0])))
    print(f"For the tables and figures: kgdg report {shlex.quote(str(request.folder))}")


def run_to_the_end(jobs: Sequence[Job], folder: Path, at_once: int) -> None:
    try:
        failures = run_jobs(jobs, folder, at_once)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    if failures:
        raise InputError(f"{failures} of {len(jobs)} runs failed. Run this again to retry them.")


def _request(flags: argparse.Namespace) -> Request:
    corpus = flags.corpus or load_paper(flags.paper).corpus
    name = f"{flags.paper}-{corpus}-{flags.size}" + "-checkpoint" * bool(flags.checkpoint)
    folder = flags.out or Path("kgdg-runs", name)
    try:
        scoring = read_options(shlex.split(flags.eval_flags))
    except ValueError as error:
        raise InputError(f"--eval-flags: {error}") from error
    training = read_options([word for word in flags.others if word != "--"])
    if "eval_dialogues" in training:
        scoring["eval_dialogues"] = training.pop("eval_dialogues")
    return Request(
        flags.paper,
        flags.size,
        corpus,
        folder.expanduser(),
        flags.seeds,
        [name for names in flags.only for name in names.split(",") if name],
        training,
        scoring,
    )


def _check_folder(request: Request, jobs: Sequence[Job]) -> None:
    """A report compares the runs of one folder as if only their ablations differed."""
    now = ["--size", request.size, *(jobs[0][0].added_flags if jobs else ())]
    for step in filter(Step.has_work, steps_in(request.folder)):
        require_same_flags(request.folder, ["--size", step.size, *step.added_flags], now)


def _described(request: Request, jobs: Sequence[Job]) -> str:
    rows = [("Experiment", "Run", "Steps")]
    for job in jobs:
        steps = ", ".join(step.name + " (done)" * step.is_done() for step in job)
        experiments = "+".join(dict.fromkeys(step.experiment for step in job))
        rows.append((experiments, str(job[0].folder.relative_to(request.folder)), steps))
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    data = request.training.get("task", request.corpus)
    title = f"{load_paper(request.paper).title} on {data}, size {request.size}"
    lines = [f"{row[0]:<{first}}  {row[1]:<{second}}  {row[2]}" for row in rows]
    return "\n".join([f"{title}: {len(jobs)} runs in {request.folder}", *lines])
