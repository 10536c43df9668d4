"""Run a paper's experiments through ParlAI's scripts, or go on with them."""

import argparse
import shlex
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from kgdg_agents.agents.host.presets import PROJECTS
from kgdg_agents.cli import report
from kgdg_agents.errors import InputError
from kgdg_agents.research.continuing import continue_from
from kgdg_agents.research.papers import CORPORA, PAPERS, load_paper
from kgdg_agents.research.plan import Job, Request, checkpoint_job, plan_jobs, read_options
from kgdg_agents.research.report.swap_table import swap_table
from kgdg_agents.research.runner import run_jobs
from kgdg_agents.research.steps import steps_in
from kgdg_agents.research.tables import as_markdown

if TYPE_CHECKING:
    from kgdg_agents.research.estimates import Cost

_INTERRUPTED = 130


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # ParlAI's --seed is not our --seeds.
    parser.epilog = "Other flags go to train_model, such as -tstep 500 or --lora-rank 8."
    add = parser.add_argument
    add("paper", choices=PROJECTS, help="cmu_dog: both papers' models, in one table")
    add(
        "--size",
        help="small (the default) suits a CPU, and paper needs a GPU. "
        "cmu_dog has cpu, and gpu (the default where there is one)",
    )
    add("--corpus", choices=CORPORA, help="by default, the paper's first")
    add("--seeds", type=int, nargs="+", default=[1], metavar="N", help="by default, 1")
    add("--only", nargs="+", default=[], metavar="NAME", help="experiments or runs, as in the plan")
    add("--checkpoint", metavar="FILE", help="train nothing, and run the swaps on this model file")
    add("--out", type=Path, metavar="FOLDER", help="by default, kgdg-runs/PAPER-CORPUS-SIZE")
    add("--eval-flags", default="", metavar="'FLAGS'", help="more flags for eval_model, in quotes")
    for name in PAPERS:
        add(f"--{name}-flags", default="", metavar="'FLAGS'", help=f"for training {name} alone")
    add(
        "--score",
        choices=["test", "valid", "none"],
        default="test",
        help="what to evaluate on; a later command can add another",
    )
    add(
        "--continue-from",
        type=Path,
        metavar="FOLDER",
        help="start from copies of that folder's finished runs, and train to a larger -tstep",
    )
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time; they share the cores")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--plan", action="store_true", help="estimate the time and disk, and stop")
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
    if not flags.checkpoint:
        _check_folder(request)
    if flags.plan:
        return _print_plan(flags, request, jobs)
    with FileLock(request.folder / ".lock"):  # Another command may be starting too.
        if flags.continue_from:
            trainings = [job[0] for job in jobs if job[0].kind == "train"]
            continue_from(flags.continue_from.expanduser(), request.folder, trainings)
        jobs = [[step.resumed() for step in job] for job in planned]
        for step in (step for job in jobs for step in job):
            step.save()
    unfinished = [job for job in jobs if not _is_finished(job)]
    # The plan stays out of a file of commands.
    print(_described(request, jobs), file=sys.stderr if flags.commands else sys.stdout, flush=True)
    if flags.commands:
        for job in unfinished:
            print(" && ".join(step.shell() for step in job))
        return
    run_to_the_end(unfinished, request.folder, flags.jobs)
    if flags.checkpoint:
        print(as_markdown(swap_table(jobs[0])))
    if request.fold == "none":
        print("To score the models, run this again without --score none.")
    elif request.paper not in PAPERS and all(map(_is_finished, jobs)):
        _report(request.folder, {**request.training, **request.scoring}.get("word_vectors"))
    else:
        print(f"For the tables and figures: kgdg report {shlex.quote(str(request.folder))}")


def _is_finished(job: Job) -> bool:
    """A model may be deleted once it has been evaluated."""
    return all(step.is_done() for step in [s for s in job if s.kind != "train"] or job)


def run_to_the_end(jobs: Sequence[Job], folder: Path, at_once: int) -> None:
    try:
        failures = run_jobs(jobs, folder, at_once)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    if failures:
        raise InputError(f"{failures} of {len(jobs)} runs failed. Run this again to retry them.")


def _request(flags: argparse.Namespace) -> Request:
    paper = load_paper(flags.paper)
    for_cpu, for_gpu = paper.scoring
    is_joint = flags.paper not in PAPERS
    size = flags.size or (for_gpu if is_joint and _has_gpu(flags) else for_cpu)
    corpus = flags.corpus or paper.corpus
    if size not in paper.scoring:
        raise InputError(f"{flags.paper} has no --size {size}. Give {for_cpu} or {for_gpu}.")
    if is_joint and (corpus != paper.corpus or flags.checkpoint):
        raise InputError(f"{flags.paper} takes neither --corpus nor --checkpoint. Name a paper.")
    name = "-".join(dict.fromkeys([flags.paper, corpus, size]))
    folder = flags.out or Path("kgdg-runs", name + "-checkpoint" * bool(flags.checkpoint))
    scoring = _quoted_options(flags, "eval")
    training = read_options([word for word in flags.others if word != "--"])
    if "eval_dialogues" in training:
        scoring["eval_dialogues"] = training.pop("eval_dialogues")
    return Request(
        flags.paper,
        size,
        corpus,
        folder.expanduser(),
        flags.seeds,
        [name for names in flags.only for name in names.split(",") if name],
        training,
        scoring,
        flags.score,
        {name: _quoted_options(flags, name) for name in PAPERS},
    )


def _quoted_options(flags: argparse.Namespace, name: str) -> dict[str, str | None]:
    try:
        return read_options(shlex.split(getattr(flags, f"{name}_flags")))
    except ValueError as error:
        raise InputError(f"--{name}-flags: {error}") from error


def _has_gpu(flags: argparse.Namespace) -> bool:
    import torch  # It takes seconds to import, which `kgdg --help` should not.

    return "--no-cuda" not in flags.others and torch.cuda.is_available()


def _check_folder(request: Request) -> None:
    """A report compares the runs of one folder as if only their ablations differed.

    So those that this command leaves alone must be what it would have made of them, too.
    """
    seeds = sorted({step.seed for step in steps_in(request.folder) if step.seed is not None})
    for seed in seeds or request.seeds:
        for job in plan_jobs(replace(request, experiments=(), seeds=[seed])):
            for step in job:
                step.resumed()


def _report(folder: Path, word_vectors: str | None) -> None:
    parser = argparse.ArgumentParser()
    report.add_flags(parser)
    scoring = ["--no-meteor", *(["--word-vectors", word_vectors] if word_vectors else [])]
    flags = parser.parse_args(["--out", str(folder / "report"), *scoring, "--", str(folder)])
    print("Scoring the replies.", file=sys.stderr)
    for table in report.write(flags).tables:
        if table.title.startswith(("Scores", "Paired tests")):
            print(as_markdown(table))


def _described(request: Request, jobs: Sequence[Job], costs: Sequence["Cost"] = ()) -> str:
    rows = [["Experiment", "Run", *(["Updates", "Hours", "GB"] if costs else []), "Steps"]]
    for index, job in enumerate(jobs):
        steps = ", ".join(step.name + " (done)" * step.is_done() for step in job)
        experiments = "+".join(dict.fromkeys(step.experiment for step in job))
        cost = _shown(costs[index]) if costs else []
        rows.append([experiments, str(job[0].folder.relative_to(request.folder)), *cost, steps])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    data = request.training.get("task", request.corpus)
    title = f"{load_paper(request.paper).title} on {data}, size {request.size}"
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"{title}: {len(jobs)} runs in {request.folder}", *lines])


def _shown(cost: "Cost") -> list[str]:
    return [
        "-" if cost.updates is None else f"{cost.updates:,}",
        "-" if cost.seconds is None else f"{cost.seconds / 3600:.2f}",
        "-" if cost.size is None else f"{cost.size / 1e9:.2f}",
    ]


def _print_plan(flags: argparse.Namespace, request: Request, jobs: Sequence[Job]) -> None:
    from kgdg_agents.research import estimates  # It imports ParlAI.

    for_cpu, _ = load_paper(request.paper).scoring
    may_try = request.size == for_cpu or _has_gpu(flags)
    costs = estimates.estimate(jobs, request.folder, flags.jobs, may_try)
    print(_described(request, jobs, costs), end="\n\n")
    if known := [(c.seconds, c.size) for c in costs if c.seconds and c.size]:
        seconds, size = map(sum, zip(*known, strict=True))
        print(
            f"From the start and one after another, the runs with an estimate take "
            f"{seconds / 3600:.1f} hours and {size / 1e9:.1f} GB."
        )
    print(textwrap.fill(estimates.BASIS, 100))
    if not may_try:
        print(f"No trial was made: --size {request.size} is for a GPU, and none is here.")
