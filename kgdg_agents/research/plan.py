"""Turns a project's variants, or the systems of a comparison, into jobs of ParlAI commands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from kgdg_agents.agents.host.presets import read_preset
from kgdg_agents.errors import InputError
from kgdg_agents.research.experiments import (
    SWAPS,
    TEACHER_FLAGS,
    Evaluation,
    Options,
    Project,
    Variant,
    as_flags,
    merged,
    read_options,
)
from kgdg_agents.research.jobs import FOLDER, Job, JobStep, steps_in

# A saved model brings its own flags to an evaluation. These must be typed again.
_FOR_EVERY_COMMAND = (
    *TEACHER_FLAGS,
    *("task", "datapath", "knowledge_in_text", "meteor", "word_vectors", "no_cuda"),
    *("corpus_", "metrics", "supported_", "bertscore_"),
)


@dataclass(frozen=True)
class Request:
    project: Project
    size: str
    corpus: str
    folder: Path
    seeds: Sequence[int] = (1,)
    # Experiments or variants. Empty: all of them.
    only: Sequence[str] = ()
    training: Options = field(default_factory=dict)
    scoring: Options = field(default_factory=dict)
    # What the trained models are scored on: test, valid or none.
    fold: str = "test"
    # For the training of one agent alone, by its paper's name.
    of_agents: Mapping[str, Options] = field(default_factory=dict)


def plan_jobs(request: Request) -> list[Job]:
    variants = request.project.variants(request.size, request.corpus)
    known = dict.fromkeys(e.experiment or v.experiment for v in variants for e in v.evaluations)
    if unknown := set(request.only) - {*known, *(variant.name for variant in variants)}:
        raise InputError(
            f"There is no experiment {min(unknown)}. Give {', '.join(known)}, or a run."
        )
    wanted, jobs = set(request.only or known), []
    # One seed's table is whole before the next seed starts.
    for index, seed in enumerate(dict.fromkeys(request.seeds)):
        for rank, variant in enumerate(variants):
            own = wanted | ({variant.experiment} if variant.name in wanted else set())
            chosen = [e for e in variant.evaluations if (e.experiment or variant.experiment) in own]
            if "task" in request.training:  # WoW's unseen topics belong to WoW.
                chosen = [evaluation for evaluation in chosen if "task" not in evaluation.options]
            if chosen and (variant.takes_seeds or not index):
                scored = replace(variant, evaluations=_on_fold(chosen, request.fold))
                jobs.append(list(_steps(request, scored, rank, seed)))
    return [job for job in jobs if job]


def check_folder(request: Request) -> None:
    """A report compares the runs of one folder as if only their ablations differed.

    So those that this command leaves alone must be what it would have made of them, too.
    """
    seeds = sorted({step.seed for step in steps_in(request.folder) if step.seed is not None})
    for seed in seeds or request.seeds:
        for job in plan_jobs(replace(request, only=(), seeds=[seed])):
            for step in job:
                step.resumed()


def checkpoint_job(request: Request, model_file: str) -> Job:
    """The swaps, on a model that was trained elsewhere. All flags then go to its evaluation."""
    options = {**request.project.scoring[request.size], **request.training, **request.scoring}
    swaps = replace(SWAPS, options={"model_file": model_file, **options})
    return list(_steps(request, Variant("swaps", "checkpoint", model_file, None, [swaps]), 0, 0))


def _on_fold(evaluations: Sequence[Evaluation], fold: str) -> list[Evaluation]:
    """Evaluations on validation data are renamed, so that test ones can join their folder."""
    if fold != "valid":
        return list(evaluations) if fold == "test" else []
    return [
        evaluation
        if "datatype" in evaluation.options
        else replace(
            evaluation,
            name=f"{evaluation.name}-validation".removeprefix("test-"),
            options={**evaluation.options, "datatype": "valid"},
            examples=evaluation.examples.replace("test", "validation"),
        )
        for evaluation in evaluations
    ]


def _steps(request: Request, variant: Variant, rank: int, seed: int) -> Iterator[JobStep]:
    training, trains = _training_options(request, variant), variant.options is not None
    common = {name: v for name, v in training.items() if name.startswith(_FOR_EVERY_COMMAND)}
    scoring = merged(request.project.scoring[request.size], request.scoring)
    _check_examples({**training, **scoring})
    first = JobStep(
        folder=request.folder / variant.name / (f"seed-{seed}" if trains else ""),
        name="train",
        kind="train",
        command=[],
        last_file="model.test",
        label=variant.label,
        rank=rank,
        paper=request.project.name,
        size=request.size,
        experiment=variant.experiment,
        seed=seed if trains else None,
        train_fraction=float(_share(training)) if trains else 1.0,
    )
    if trains:
        common["model_file"] = f"{FOLDER}/model"
        options = {**training, **common, "seed": seed}
        yield replace(first, command=["parlai", "train_model", *as_flags(options)])
        if ":" in training["model"]:  # A model file alone never imports a user's class.
            common["model"] = training["model"]
    else:
        scoring = {n: v for n, v in scoring.items() if n in ("eval_dialogues", "datatype")}
    for evaluation in variant.evaluations:
        yield _evaluation(first, evaluation, common | {"datatype": "test"}, scoring)


def _training_options(request: Request, variant: Variant) -> Options:
    """The presets, then the flags that all runs share, and last the variant's own."""
    names = [request.corpus, *(["small"] if request.size == "small" else [])]
    of_paper = [f"{request.project.name}/{name}" for name in names]
    options: dict[str, Any] = {}
    for preset in of_paper if variant.presets is None else variant.presets:
        options |= read_preset(*preset.split("/"))
    if "task" in request.training:  # The preset's teacher goes, and its flags with it.
        options = {n: v for n, v in options.items() if not n.startswith(TEACHER_FLAGS)}
    of_agent = request.of_agents.get(options.get("model", "").rpartition("/")[2], {})
    options = merged(options, request.training, of_agent, variant.options or {})
    if (share := _share(request.training) * _share(variant.options or {})) != 1:
        options["train_fraction"] = share
    return options


def _share(options: Options) -> Fraction:
    try:
        return Fraction(str(options.get("train_fraction", 1)))
    except (ValueError, ZeroDivisionError) as error:
        raise InputError("--train-fraction is amiss. Give a share, such as 0.25 or 1/8.") from error


def _check_examples(options: Options) -> None:
    if not options.get("task"):
        raise InputError("No task is given. Add -t TASK, such as -t kgdg:wow.")
    if "," in options["task"]:
        raise InputError("-t names several tasks, and a table is of one. Give each its own --out.")
    if "num_examples" in options:
        raise InputError("-ne takes other turns at each batch size. Use --eval-dialogues.")


def _evaluation(
    first: JobStep, evaluation: Evaluation, common: Options, scoring: Options
) -> JobStep:
    stem, is_scored = f"{FOLDER}/{evaluation.name}", evaluation.script in ("", SWAPS.script)
    options = merged(common, scoring if is_scored else {}, evaluation.options)
    if options.get("precision") == "int8":
        options["no_cuda"] = None
    if evaluation.script:
        command = ["python", "-m", evaluation.script, *as_flags(options), "--output"]
    else:
        logs = ["--world-logs", f"{stem}.jsonl", "--report-filename"]
        command = ["parlai", "eval_model", *as_flags(options), *logs]
    return replace(
        first,
        name=evaluation.name,
        kind=evaluation.script or "replies",
        command=[*command, f"{stem}.json"],
        last_file=f"{evaluation.name}.json",
        experiment=evaluation.experiment or first.experiment,
        label=", ".join(filter(None, (first.label, evaluation.label))),
        examples=evaluation.examples,
    )


def plan_comparison(
    systems: Sequence[tuple[str, list[str]]], common: list[str], folder: Path
) -> list[JobStep]:
    """For `kgdg compare`: one evaluation for each system, with its flags as they were typed."""
    common = [word for word in common if word != "--"]
    refused = ("world_logs", "report_filename")
    if not (datatype := read_options(common, refused).get("datatype")):
        datatype, common = "test", ["--datatype", "test", *common]
    files = ["--world-logs", f"{FOLDER}/replies.jsonl", "-rf", f"{FOLDER}/replies.json"]
    steps: dict[str, JobStep] = {}
    for rank, (label, own) in enumerate(systems):
        _check_examples(read_options([*common, *own], refused))
        name = re.sub(r"[^\w.]+", "-", label.casefold()).strip("-.") or f"system-{rank + 1}"
        if name in steps:
            raise InputError(f"Two systems are called {label}, or nearly. Give each its own name.")
        command = ["parlai", "eval_model", *common, *own, *files]
        step = JobStep(folder / name, "replies", "replies", command, "replies.json", label, rank)
        steps[name] = replace(step, examples=datatype).resumed()
    return list(steps.values())
