"""The experiments of section 4, as `kgdg reproduce conddl` runs them."""

from collections.abc import Iterator, Sequence
from itertools import product

from kgdg_agents.agents.host.presets import read_preset
from kgdg_agents.research.experiments import (
    SWAPS,
    Evaluation,
    Options,
    Project,
    Variant,
    floor_variants,
    held_out_evaluations,
)

_SYSTEMS: dict[str, tuple[str, str, Options]] = {
    "conddl": ("main", "ConDDL", {}),
    "as-published": ("as-published", "ConDDL as published", read_preset("conddl", "as_published")),
    "plain-bart": ("baseline", "Plain BART", {"diffusion": False, "dual_learning": False}),
    "no-dual": ("ablations", "Without dual learning", {"dual_learning": False}),
    "no-diffusion": ("ablations", "Without diffusion", {"diffusion": False}),
    "no-contrastive": ("ablations", "Without the contrastive loss", {"contrastive": False}),
}
_DECODING = [
    Evaluation("consensus", {"num_samples": 4}, label="consensus of 4", experiment="decoding"),
    Evaluation("no-loop", {"dual_iterations": 0}, label="no re-selection", experiment="decoding"),
    Evaluation("no-plan", {"diffusion_steps": 0}, label="no plan", experiment="decoding"),
]
# BART has no plans to vary, so its consensus is of sampled replies.
_SAMPLED = {"num_samples": 4, "inference": "nucleus", "topp": 0.5}
_CONTROL = Evaluation("consensus", _SAMPLED, label="consensus of 4", experiment="decoding")
# Shares of the training set, as 1/N. A small run has no validation to end it, so it gets a budget.
_SHARES: dict[str, dict[int, Options]] = {
    "paper": {2: {}, 4: {}, 8: {}, 16: {}},
    "small": {16: {"max_train_steps": 40}, 64: {"max_train_steps": 20}},
}
_ON_THE_CURVE = {
    "paper": [name for name in _SYSTEMS if name != "as-published"],
    "small": ["conddl", "plain-bart", "no-dual"],
}
_RATES = {"paper": [1e-4, 2e-4, 4e-4, 6e-4], "small": [2e-4, 6e-4]}
_BATCH_SIZES = {"paper": [4, 8, 16, 32], "small": [4, 8]}
# The paper names no values. Each weight moves alone, from its default.
_WEIGHTS = {
    "paper": {
        "plan_weight": [0.3, 3.0],
        "backward_weight": [0.1, 1.0],
        "contrastive_weight": [0.03, 0.3],
        "pseudo_weight": [0.05, 0.6],
    },
    "small": {"plan_weight": [0.3], "backward_weight": [0.1], "contrastive_weight": [0.3]},
}
_PRESETS_POINT = (2e-4, 8)
_SEARCH_SCORING = {"datatype": "valid", "skip_generation": True}
_SMALL_SEARCH_TURNS = 128


def _variants(size: str, corpus: str) -> list[Variant]:
    tests = held_out_evaluations(corpus, size)
    # At the paper's size, the main run is also a point of the search's grid.
    searched = Evaluation("valid", _SEARCH_SCORING, "valid", "the preset's flags", "search")
    of_main = [*_DECODING, SWAPS] + [searched] * (size == "paper")
    more = {"main": of_main, "baseline": [_CONTROL]}
    systems = [
        Variant(experiment, name, label, options, tests + more.get(experiment, []))
        for name, (experiment, label, options) in _SYSTEMS.items()
    ]
    return [*floor_variants(tests), *systems, *_low_resource(size, tests), *_search(size)]


def _low_resource(size: str, tests: Sequence[Evaluation]) -> Iterator[Variant]:
    for (share, budget), name in product(_SHARES[size].items(), _ON_THE_CURVE[size]):
        _, label, options = _SYSTEMS[name]
        options = {**options, **budget, "train_fraction": f"1/{share}"}
        yield Variant("low-resource", f"{name}-1in{share}", label, options, tests)


def _search(size: str) -> Iterator[Variant]:
    grid = list(product(_RATES[size], _BATCH_SIZES[size]))
    if size == "paper":
        grid.remove(_PRESETS_POINT)
    trials: list[dict[str, float]] = [{"learningrate": r, "batchsize": b} for r, b in grid]
    trials += [{name: value} for name, values in _WEIGHTS[size].items() for value in values]
    scoring = _SEARCH_SCORING | ({"eval_dialogues": 16} if size == "small" else {})
    for trial in trials:
        words = [f"{name.replace('_', '-')} {value}" for name, value in trial.items()]
        if size == "small":  # Every batch size sees as many turns.
            trial["max_train_steps"] = _SMALL_SEARCH_TURNS // trial.get("batchsize", 8)
        name = "-".join(["search", *words]).replace(" ", "-")
        evaluations = [Evaluation("valid", scoring, examples="valid")]
        label = " ".join(f"--{word}" for word in words)
        yield Variant("search", name, label, trial, evaluations, takes_seeds=False)


PROJECT = Project(
    name="conddl",
    title="ConDDL",
    corpus="wow",
    variants=_variants,
    scoring={
        "small": {"batchsize": 32, "eval_dialogues": 60, "precision": "int8"},
        "paper": {"batchsize": 32},
    },
    columns=[
        *("f1", "ppl", "mean_ppl"),
        *("corpus_bleu_1", "corpus_bleu_2", "corpus_bleu_3", "corpus_bleu_4"),
        *("dist_1", "dist_2", "knowledge_acc", "copy_rate"),
    ],
)
