"""What there is to run: a paper's experiments, from `projects/`, or those of a user's file."""

import re
import shlex
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from kgdg_agents.agents.host.presets import PROJECTS
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PAPERS = ("conddl", "dcdial")
CORPORA = ("wow", "cmu_dog", "personachat")
# Prefixes of the flags that belong to our corpora.
TEACHER_FLAGS = ("cmu_dog_", "wow_", "personachat_", "kgdg_", "one_passage")
FLOORS = {
    "fixed": "Floor: one fixed sentence",
    "echo": "Floor: echo the partner",
    "quote": "Floor: quote the TF-IDF pick",
}
SET_BY_THE_PLAN = {"model", "model_file", "seed", "world_logs", "report_filename", "init_opt"}
_SHORT_NAMES = {
    **{"t": "task", "dp": "datapath", "m": "model", "mf": "model_file", "o": "init_opt"},
    **{"dt": "datatype", "ne": "num_examples", "rf": "report_filename"},
    **{"bs": "batchsize", "lr": "learningrate", "tstep": "max_train_steps", "eps": "num_epochs"},
}

# ParlAI's options by name, as in a preset. A flag that takes no value has None.
Options = Mapping[str, Any]


def read_options(
    words: str | Sequence[str], refused: Collection[str] = SET_BY_THE_PLAN, source: object = ""
) -> dict[str, Any]:
    """`source` says in an error where the words were written."""
    options: dict[str, Any] = {}
    name = ""
    try:
        for word in shlex.split(words) if isinstance(words, str) else words:
            if re.match("--?[A-Za-z]", word):
                flag, has_value, value = word.partition("=")
                is_long = flag.startswith("--")
                name = flag[2:].replace("-", "_") if is_long else _SHORT_NAMES.get(flag[1:], flag)
                if name in refused:
                    raise ValueError(f"{flag} is set for each run by the plan. Leave it out.")
                options[name] = value if has_value else None
            elif name and options[name] is None:
                options[name] = word
            elif word != "--":
                raise ValueError(f"{word} follows no flag. Write ParlAI's flags as --name value.")
    except ValueError as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from error
    return options


def merged(*layers: Options) -> dict[str, Any]:
    """Later ones override, and also come last, since one flag may have several spellings."""
    options: dict[str, Any] = {}
    for layer in layers:
        options = {name: value for name, value in options.items() if name not in layer} | {**layer}
    return options


def as_flags(options: Options) -> list[str]:
    words = []
    for name, value in options.items():
        words.append(name if name.startswith("-") else "--" + name.replace("_", "-"))
        if value is not None:
            words.append(str(value).lower() if isinstance(value, bool) else str(value))
    return words


@dataclass(frozen=True)
class Evaluation:
    """One use of a variant's model. It writes a world log, unless it names a `script`."""

    name: str
    options: Options = field(default_factory=dict)
    # Evaluations with the same `examples` are compared in one table.
    examples: str = "test"
    # Follows the variant's label.
    label: str = ""
    # Empty: the variant's experiment.
    experiment: str = ""
    # A module that takes `eval_model`'s model and task flags, and writes `--output`.
    script: str = ""


SWAPS = Evaluation("swaps", experiment="swaps", script="kgdg_agents.research.swaps")


@dataclass(frozen=True)
class Variant:
    experiment: str
    name: str
    label: str
    # What training changes in the presets. None for an agent that is not trained.
    options: Options | None
    evaluations: Sequence[Evaluation]
    # Written as `-o` takes them. None: its paper's, for the corpus and the size.
    presets: Sequence[str] | None = None
    takes_seeds: bool = True


@dataclass(frozen=True)
class Project:
    # Its folder in `projects/`. Empty for a user's file.
    name: str
    title: str
    corpus: str
    # From a size and a corpus.
    variants: Callable[[str, str], list[Variant]]
    # The options of every evaluation, by size. The first size suits a CPU, and the last a GPU.
    scoring: Mapping[str, Options]
    # Report keys, in the order of the paper's tables.
    columns: Sequence[str] = ()
    # The options of every training, which beat the presets.
    training: Options = field(default_factory=dict)
    seeds: Sequence[int] = (1,)


def load_project(name: str) -> Project:
    if name not in PROJECTS:
        raise InputError(f"{name} is not one of {', '.join(PROJECTS)}, nor a .toml file.")
    return import_module(f"kgdg_projects.{name}.experiments").PROJECT


def held_out_evaluations(corpus: str, size: str) -> list[Evaluation]:
    unseen = Evaluation("unseen", {"task": "kgdg:wow_unseen"}, examples="test, unseen topics")
    return [Evaluation("test"), *([unseen] if (corpus, size) == ("wow", "paper") else [])]


def floor_variants(evaluations: Sequence[Evaluation]) -> list[Variant]:
    variants = []
    for floor, label in FLOORS.items():
        agent = {"model": "kgdg_agents/floor", "floor": floor}
        own = [Evaluation(e.name, {**agent, **e.options}, e.examples) for e in evaluations]
        variants.append(Variant("floors", f"floor-{floor}", label, None, own, takes_seeds=False))
    return variants


# A user's file, as docs/build-on-it.md describes it.


class _RunEntry(BaseModel, extra="forbid", strict=True):
    experiment: Literal["main", "baseline", "ablations"] = "ablations"
    label: str = ""
    model: str = ""
    flags: str = ""
    eval_flags: str = ""
    swaps: bool = False


class _ExperimentsFile(BaseModel, extra="forbid", strict=True):
    format: Literal[1]
    model: str
    task: str
    presets: list[str] = []
    flags: str = ""
    eval_flags: str = ""
    seeds: list[int] = Field([1], min_length=1)
    runs: dict[str, _RunEntry] = Field(min_length=1)


def read_project(path: Path) -> Project:
    place, remedy = Place(path), "The guide, docs/build-on-it.md, lists the keys."
    try:
        file = _ExperimentsFile(**tomllib.loads(read_text(path, "file of experiments")))
    except tomllib.TOMLDecodeError as error:
        raise place.error(
            f"not valid TOML: {error}. Put text in quotes, and write paths with /."
        ) from error
    except ValidationError as error:
        found = [f"`{'.'.join(map(str, e['loc']))}`: {e['msg']}." for e in error.errors()]
        raise place.error(" ".join([*found, remedy])) from error

    def options(flags: str, key: str) -> Options:
        return read_options(flags, {*SET_BY_THE_PLAN, "task"}, place.at(key))

    for preset in file.presets:
        if preset.rpartition("/")[0] not in PROJECTS:
            raise place.at("presets").error(f"{preset} is none of ours. Write it as conddl/wow.")
    variants: dict[str, Variant] = {}
    for name, run in file.runs.items():
        key, label = f"runs.{name}", run.label or name
        if not re.fullmatch(r"\w[\w.-]*", name) or name == "report":
            raise place.at(key).error("this cannot name a run's folder. Choose another name.")
        if label in variants:
            raise place.at(key).error(f"another run is labelled {label}. Give each its own label.")
        training = {"model": run.model or file.model, **options(run.flags, f"{key}.flags")}
        test = Evaluation("test", options(run.eval_flags, f"{key}.eval_flags"))
        evaluations = [test, SWAPS] if run.swaps else [test]
        variants[label] = Variant(run.experiment, name, label, training, evaluations, file.presets)
    return Project(
        name="",
        title=path.stem,
        corpus="",
        variants=lambda size, corpus: list(variants.values()),
        scoring={"": options(file.eval_flags, "eval_flags")},
        training={"task": file.task, **options(file.flags, "flags")},
        seeds=file.seeds,
    )
