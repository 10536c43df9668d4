"""Turns a paper's variants into jobs: lists of ParlAI commands that need no other job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from kgdg_agents.agents.host.presets import read_preset
from kgdg_agents.errors import InputError
from kgdg_agents.research.papers import (
    SWAPS,
    TEACHER_FLAGS,
    Evaluation,
    Options,
    Variant,
    load_paper,
)
from kgdg_agents.research.steps import FOLDER, Step

Job = list[Step]

# A saved model brings its own flags to an evaluation. These must be typed again.
_FOR_EVERY_COMMAND = (
    *TEACHER_FLAGS,
    *("task", "datapath", "knowledge_in_text", "meteor", "word_vectors", "no_cuda"),
    *("corpus_", "metrics", "supported_", "bertscore_"),
)
_SET_BY_THE_PLAN = ("model", "model_file", "seed", "world_logs", "report_filename", "init_opt")
_SHORT_NAMES = {
    **{"t": "task", "dp": "datapath", "m": "model", "mf": "model_file", "o": "init_opt"},
    **{"dt": "datatype", "ne": "num_examples"},
    **{"bs": "batchsize", "lr": "learningrate", "tstep": "max_train_steps", "eps": "num_epochs"},
}


@dataclass(frozen=True)
class Request:
    paper: str
    size: str
    corpus: str
    folder: Path
    seeds: Sequence[int] = (1,)
    # Empty: all of them.
    experiments: Sequence[str] = ()
    training: Options = field(default_factory=dict)
    scoring: Options = field(default_factory=dict)
    # What the trained models are scored on: test, valid or none.
    fold: str = "test"
    # For the training of one agent alone, by its paper's name.
    of_agents: Mapping[str, Options] = field(default_factory=dict)


def options_of(step: Step) -> dict[str, str | None]:
    return read_options(step.command[3 if step.command[0] == "python" else 2 :], refused=())


def read_options(
    words: Sequence[str], refused: Sequence[str] = _SET_BY_THE_PLAN
) -> dict[str, str | None]:
    """ParlAI flags by name. One that takes no value has None."""
    options: dict[str, str | None] = {}
    name = ""
    for word in words:
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            flag, has_value, value = word.partition("=")
            is_short = not flag.startswith("--")
            name = _SHORT_NAMES.get(flag[1:], flag) if is_short else flag[2:].replace("-", "_")
            if name in refused:
                raise InputError(f"{flag} is set for each run by the plan. Leave it out.")
            options[name] = value if has_value else None
        elif name and options[name] is None:
            options[name] = word
        else:
            raise InputError(f"{word} follows no flag. Write ParlAI's flags as --name value.")
    return options


def plan_jobs(request: Request) -> list[Job]:
    variants = load_paper(request.paper).variants(request.size, request.corpus)
    if "," in str(request.training.get("task")):
        raise InputError(
            "-t names several tasks, and a table is of one. Run each with its own --out."
        )
    if "num_examples" in {**request.training, **request.scoring}:
        raise InputError("-ne takes other turns at each batch size. Use --eval-dialogues.")
    known = list(dict.fromkeys(name for variant in variants for name in _experiments(variant)))
    for name in request.experiments:
        if name not in (*known, *(variant.name for variant in variants)):
            raise InputError(
                f"{request.paper} has no experiment {name}. Give {', '.join(known)}, or a run."
            )
    wanted = set(request.experiments or known)
    jobs = []
    # One seed's table is whole before the next seed starts.
    for index, seed in enumerate(dict.fromkeys(request.seeds)):
        for rank, variant in enumerate(variants):
            pairs = zip(variant.evaluations, _experiments(variant), strict=True)
            own = wanted | ({variant.experiment} if variant.name in wanted else set())
            chosen = [evaluation for evaluation, experiment in pairs if experiment in own]
            if "task" in request.training:  # WoW's unseen topics belong to WoW.
                chosen = [evaluation for evaluation in chosen if "task" not in evaluation.options]
            if chosen and (variant.takes_seeds or not index):
                scored = replace(variant, evaluations=_on_fold(chosen, request.fold))
                jobs.append(list(_steps(request, scored, rank, seed)))
    return [job for job in jobs if job]


def _on_fold(evaluations: Sequence[Evaluation], fold: str) -> list[Evaluation]:
    """Those on validation data get names of their own, so that the test set can follow."""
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


def checkpoint_job(request: Request, model_file: str) -> Job:
    """The swaps, on a model that was trained elsewhere. All flags then go to its evaluation."""
    paper = load_paper(request.paper)
    preset = read_preset(request.paper, request.corpus)
    added = {**request.training, **request.scoring}
    of_task = {n: v for n, v in preset.items() if n.startswith((*TEACHER_FLAGS, "task"))}
    common = {**({} if "task" in added else of_task), "model_file": model_file, "datatype": "test"}
    first = Step(
        folder=request.folder / "checkpoint",
        name=SWAPS.name,
        kind=SWAPS.script,
        command=[],
        last_file="",
        paper=request.paper,
        size=request.size,
        experiment=SWAPS.experiment,
        label=model_file,
        rank=0,
        seed=None,
        train_fraction=1.0,
        added_flags=as_flags(added),
    )
    return [
        _evaluation(first, SWAPS, common, _for_device({**paper.scoring[request.size], **added}))
    ]


def _for_device(scoring: Options) -> Options:
    return {**scoring, "no_cuda": None} if scoring.get("precision") == "int8" else scoring


def _experiments(variant: Variant) -> list[str]:
    return [evaluation.experiment or variant.experiment for evaluation in variant.evaluations]


def _steps(request: Request, variant: Variant, rank: int, seed: int) -> Iterator[Step]:
    names = [request.corpus, *(["small"] if request.size == "small" else [])]
    training: dict[str, object] = {}
    for preset in variant.presets or [f"{request.paper}/{name}" for name in names]:
        training |= read_preset(*preset.split("/"))
    if "task" in request.training:  # The preset's teacher goes, and its flags with it.
        training = {n: v for n, v in training.items() if not n.startswith(TEACHER_FLAGS)}
    of_agent = request.of_agents.get(str(training["model"]).rpartition("/")[2], {})
    training |= {**request.training, **of_agent, **(variant.options or {})}
    share = _share(request.training) * _share(variant.options or {})
    if share != 1:
        training["train_fraction"] = share
    common = {name: v for name, v in training.items() if name.startswith(_FOR_EVERY_COMMAND)}
    trains = variant.options is not None
    first = Step(
        folder=request.folder / variant.name / (f"seed-{seed}" if trains else ""),
        name="train",
        kind="train",
        command=[],
        last_file="model.test",
        paper=request.paper,
        size=request.size,
        experiment=variant.experiment,
        label=variant.label,
        rank=rank,
        seed=seed if trains else None,
        train_fraction=float(share) if trains else 1.0,
        added_flags=as_flags({**request.training, **of_agent, **request.scoring}),
    )
    scoring = {**load_paper(request.paper).scoring[request.size], **request.scoring}
    if trains:
        common["model_file"] = f"{FOLDER}/model"
        options = training | common | {"seed": seed}
        yield replace(first, command=["parlai", "train_model", *as_flags(options)])
    else:
        scoring = {n: v for n, v in scoring.items() if n in ("eval_dialogues", "datatype")}
    for evaluation in variant.evaluations:
        yield _evaluation(first, evaluation, common | {"datatype": "test"}, _for_device(scoring))


def _share(options: Options) -> Fraction:
    try:
        return Fraction(str(options.get("train_fraction", 1)))
    except (ValueError, ZeroDivisionError) as error:
        raise InputError("--train-fraction is amiss. Give a share, such as 0.25 or 1/8.") from error


def _evaluation(first: Step, evaluation: Evaluation, common: Options, scoring: Options) -> Step:
    stem = f"{FOLDER}/{evaluation.name}"
    if evaluation.script:
        shared = {**common, **scoring} if evaluation.script == SWAPS.script else common
        options = {**shared, **evaluation.options, "output": f"{stem}.json"}
        command = ["python", "-m", evaluation.script, *as_flags(options)]
    else:
        files = {"world_logs": f"{stem}.jsonl", "report_filename": f"{stem}.json"}
        options = {**common, **scoring, **evaluation.options, **files}
        command = ["parlai", "eval_model", *as_flags(options)]
    return replace(
        first,
        name=evaluation.name,
        kind=evaluation.script or "replies",
        command=command,
        last_file=f"{evaluation.name}.json",
        experiment=evaluation.experiment or first.experiment,
        label=", ".join(filter(None, (first.label, evaluation.label))),
        examples=evaluation.examples,
    )


def as_flags(options: Options) -> list[str]:
    words = []
    for name, value in options.items():
        words.append(name if name.startswith("-") else "--" + name.replace("_", "-"))
        if value is not None:
            words.append(str(value).lower() if isinstance(value, bool) else str(value))
    return words
