"""Run a paper's experiments, or those of your own file, or go on with them."""

import argparse
import math
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from kgdg_agents.cli import report
from kgdg_agents.cli.score import scorer_of
from kgdg_agents.errors import InputError
from kgdg_agents.research import plan
from kgdg_agents.research.experiments import (
    CORPORA,
    PAPERS,
    SET_BY_THE_PLAN,
    load_project,
    merged,
    read_options,
    read_project,
)
from kgdg_agents.research.jobs import Job, continue_from, run_jobs
from kgdg_agents.research.tables import as_markdown

if TYPE_CHECKING:
    from kgdg_agents.research.estimates import Cost

_INTERRUPTED = 130
_FOR_PAPERS_ALONE = ("size", "corpus", "checkpoint", "conddl_flags", "dcdial_flags")
_COMPARED = [
    *("f1", "supported", "corpus_bleu_4", "dist_2", "avg_len", "copy_rate"),
    *("knowledge_acc", "knowledge_recall@5", "knowledge_mrr"),
    *("decline_precision", "decline_recall", "seconds"),
]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # ParlAI's --seed is not our --seeds.
    parser.epilog = "Other flags go to train_model, such as -tstep 500 or --lora-rank 8."
    add = parser.add_argument
    add("project", help="conddl, dcdial, cmu_dog (both in one table), or your own .toml file")
    add(
        "--size",
        help="small (the default) suits a CPU, and paper needs a GPU. "
        "cmu_dog has cpu, and gpu (the default where there is one)",
    )
    add("--corpus", choices=CORPORA, help="by default, the paper's first")
    add_list = partial(add, nargs="+", action="extend")
    add_list("--seeds", type=int, metavar="N", help="by default 1, or those of your file")
    add_list("--only", default=[], metavar="NAME", help="experiments or runs, as in the plan")
    add("--checkpoint", metavar="FILE", help="train nothing, and run the swaps on this model file")
    add("--out", type=Path, metavar="FOLDER", help="by default, a folder in kgdg-runs")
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
    request = _request(flags)
    if flags.checkpoint:
        planned = [plan.checkpoint_job(request, flags.checkpoint)]
    else:
        planned = plan.plan_jobs(request)
        plan.check_folder(request)
    jobs = [[step.resumed() for step in job] for job in planned]
    is_own = not request.project.name or ":" in request.training.get("model", "")
    if is_own and not flags.commands:  # Those commands may be for another machine.
        _check_commands(flags.project, jobs)
    if flags.plan:
        return _print_estimates(flags, request, jobs)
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
    _run_to_the_end(unfinished, request.folder, flags.jobs)
    if flags.checkpoint:
        from kgdg_agents.research.swaps import swap_table

        print(as_markdown(swap_table(jobs[0])))
    if request.fold == "none":
        print("To score the models, run this again without --score none.")
    elif request.project.name not in PAPERS and all(map(_is_finished, jobs)):
        _report(request.folder, {**request.training, **request.scoring}.get("word_vectors"))
    else:
        print(f"For the tables and figures: kgdg report {shlex.quote(str(request.folder))}")


def _check_commands(source: str, jobs: Sequence[Job]) -> None:
    """One clear error now, and not a failure of each run, or one after hours of training."""
    from kgdg_agents.agents.loading import check_command, import_agent

    for job in {job[0].label: job for job in jobs}.values():  # Seeds differ in nothing else.
        if ":" in (model := job[0].options["model"]):
            import_agent(model)
        for step in (step for step in job if step.command[0] == "parlai"):
            _, script, *arguments = step.arguments()
            try:
                check_command(script, ["--model", model, *arguments])
            except InputError as error:
                raise InputError(f"{source}, {script} of {job[0].label}: {error}") from error


def _is_finished(job: Job) -> bool:
    """A model may be deleted once it has been evaluated."""
    return all(step.is_done() for step in [s for s in job if s.kind != "train"] or job)


def _run_to_the_end(jobs: Sequence[Job], folder: Path, at_once: int) -> None:
    try:
        failures = run_jobs(jobs, folder, at_once)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    if failures:
        raise InputError(f"{failures} of {len(jobs)} runs failed. Run this again to retry them.")


def _request(flags: argparse.Namespace) -> plan.Request:
    is_own = flags.project.lower().endswith(".toml")
    if is_own and (given := [name for name in _FOR_PAPERS_ALONE if getattr(flags, name)]):
        raise InputError(f"--{given[0].replace('_', '-')} is for our papers. Leave it out.")
    path = Path(flags.project).expanduser()
    project = read_project(path) if is_own else load_project(flags.project)
    sizes, is_joint = list(project.scoring), project.name == "cmu_dog"
    size = flags.size or sizes[-1 if is_joint and _has_gpu(flags) else 0]
    corpus = flags.corpus or project.corpus
    only = [name for names in flags.only for name in names.split(",") if name]
    if size not in sizes:
        raise InputError(f"{project.name} has no --size {size}. Give {' or '.join(sizes)}.")
    if is_joint and (corpus != project.corpus or flags.checkpoint):
        raise InputError("cmu_dog takes neither --corpus nor --checkpoint. Name a paper.")
    if flags.jobs < 1:
        raise InputError(f"--jobs {flags.jobs} is out of range. Give at least 1.")
    if flags.checkpoint and set(only) - {"swaps"}:
        raise InputError("--checkpoint runs the swaps alone. Leave out --only.")
    is_local = flags.checkpoint and not flags.checkpoint.startswith(("zoo:", "hf:"))
    if is_local and not Path(flags.checkpoint).is_file():
        raise InputError(f"--checkpoint {flags.checkpoint} is not a model file. Check the path.")
    name = path.stem if is_own else "-".join(dict.fromkeys([project.name, corpus, size]))
    folder = flags.out or Path("kgdg-runs", name + "-checkpoint" * bool(flags.checkpoint))
    refused = SET_BY_THE_PLAN - {"model"} if flags.checkpoint else SET_BY_THE_PLAN
    training = merged(project.training, read_options(flags.others, refused))
    scoring = read_options(flags.eval_flags, source="--eval-flags")
    if "eval_dialogues" in training:
        scoring["eval_dialogues"] = training.pop("eval_dialogues")
    of_agents = {
        n: read_options(getattr(flags, f"{n}_flags"), source=f"--{n}-flags") for n in PAPERS
    }
    runs = folder.expanduser(), flags.seeds or project.seeds, only
    return plan.Request(project, size, corpus, *runs, training, scoring, flags.score, of_agents)


def _has_gpu(flags: argparse.Namespace) -> bool:
    import torch

    return "--no-cuda" not in flags.others and torch.cuda.is_available()


def _report(folder: Path, word_vectors: str | None) -> None:
    parser = argparse.ArgumentParser()
    report.add_flags(parser)
    scoring = ["--no-meteor", *(["--word-vectors", word_vectors] if word_vectors else [])]
    flags = parser.parse_args(["--out", str(folder / "report"), *scoring, "--", str(folder)])
    print("Scoring the replies.", file=sys.stderr)
    for table in report.write(flags).tables:
        if table.title.startswith(("Scores", "Paired tests", "Against", "Variants")):
            print(as_markdown(table))


def _described(request: plan.Request, jobs: Sequence[Job], costs: Sequence["Cost"] = ()) -> str:
    rows = [["Experiment", "Run", *(["Updates", "Hours", "GB"] if costs else []), "Steps"]]
    for index, job in enumerate(jobs):
        steps = ", ".join(step.name + " (done)" * step.is_done() for step in job)
        experiments = "+".join(dict.fromkeys(step.experiment for step in job))
        figures = zip(costs[index], (0, 2, 2), strict=True) if costs else ()
        cost = ["-" if math.isnan(value) else f"{value:,.{digits}f}" for value, digits in figures]
        rows.append([experiments, str(job[0].folder.relative_to(request.folder)), *cost, steps])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    title = f"{request.project.title} on {request.training.get('task', request.corpus)}"
    title += f", size {request.size}" * bool(request.size)
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"{title}: {len(jobs)} runs in {request.folder}", *lines])


def _print_estimates(flags: argparse.Namespace, request: plan.Request, jobs: Sequence[Job]) -> None:
    from kgdg_agents.research.estimates import estimate

    may_try = request.size == next(iter(request.project.scoring)) or _has_gpu(flags)
    costs = estimate(jobs, request.folder, flags.jobs, may_try)
    print(_described(request, jobs, costs), end="\n\n")
    if known := [cost for cost in costs if cost.hours > 0 and cost.gigabytes > 0]:
        _, hours, gigabytes = map(sum, zip(*known, strict=True))
        print(
            f"From the start and one after another, the runs with an estimate take {hours:.1f} "
            f"hours and {gigabytes:.1f} GB.\nThat scales the work in this folder, or else a short "
            "trial. It leaves out start-up, validation,\ndownloads, swaps and attention."
        )
    if not may_try:
        print(f"No trial was made: --size {request.size} is for a GPU, and none is here.")


def add_compare_flags(parser: argparse.ArgumentParser) -> None:
    """Evaluate several systems on the same turns, and report them beside trivial baselines."""
    parser.allow_abbrev = False
    parser.epilog = "Other flags go to every eval_model, such as -t kgdg:wow --eval-dialogues 60."
    parser.add_argument(
        "--system",
        action="append",
        required=True,
        metavar="'NAME=FLAGS'",
        help="a name, and eval_model's flags for it, such as 'Mine=-mf runs/model'. Repeat it",
    )
    report.add_report_flags(parser, Path("kgdg-runs/compare"), _COMPARED)
    parser.set_defaults(run=_compare, others=[])


def _compare(flags: argparse.Namespace) -> None:
    folder = flags.out.expanduser()
    steps = plan.plan_comparison([_system(given) for given in flags.system], flags.others, folder)
    # A wrong column or scoring model should not wait for hours of replies.
    scorer_of(flags, report.checked_columns(flags)).learned.load()
    for step in steps:
        step.save()
        if step.is_done():
            print(f"{step.label} is evaluated already. To do that again, remove {step.folder}")
    unfinished = [[step] for step in steps if not step.is_done()]
    _run_to_the_end(unfinished, folder, at_once=1)  # Runs that shared the cores would seem slower.
    print("Scoring the replies.", file=sys.stderr)
    flags.runs = [str(step.folder) for step in steps]
    print(as_markdown(report.write(flags).tables[0]))


def _system(given: str) -> tuple[str, list[str]]:
    name, _, flags = given.partition("=")
    try:
        words = shlex.split(flags)
    except ValueError as error:
        raise InputError(f"--system {given}: {error}. Check its quotes.") from error
    if not (name.strip() and words and words[0].startswith("-")):
        raise InputError(f"--system {given} is not NAME=FLAGS. Write 'Mine=-mf runs/model'.")
    return name.strip(), words
