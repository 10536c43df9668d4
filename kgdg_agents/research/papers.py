"""How a folder of `projects/` describes its paper's experiments and presets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

PAPERS = ("conddl", "dcdial")
CORPORA = ("wow", "cmu_dog", "personachat")
# How the names of our corpora's own flags start.
TEACHER_FLAGS = ("cmu_dog_", "wow_", "personachat_", "kgdg_", "one_passage")
FLOORS = {
    "fixed": "Floor: one fixed sentence",
    "echo": "Floor: echo the partner",
    "quote": "Floor: quote the TF-IDF pick",
}

# ParlAI's options by name, as in a preset.
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """One use of a variant's model. It writes a world log, unless it names a `script`."""

    name: str
    options: Options = field(default_factory=dict)
    # Evaluations with one `examples` are compared in one table.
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
    # Written as `-o` takes them. Empty: its paper's for the corpus and the size.
    presets: Sequence[str] = ()
    takes_seeds: bool = True


@dataclass(frozen=True)
class Paper:
    title: str
    corpus: str
    # From a size and a corpus.
    variants: Callable[[str, str], list[Variant]]
    # The options of every evaluation, by size. The first size suits a CPU, and the last a GPU.
    scoring: Mapping[str, Options]
    # Report keys, in the order of the paper's tables.
    columns: Sequence[str]


def load_paper(name: str) -> Paper:
    return import_module(f"kgdg_projects.{name}.experiments").PAPER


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
