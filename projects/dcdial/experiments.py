"""The experiments of section 5, as `kgdg reproduce dcdial` runs them."""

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
    "dcdial": ("main", "DcDial", {}),
    "plain-gpt2": (
        "baseline",
        "Plain GPT-2",
        {"semantic_encoder": False, "knowledge_classifier": False},
    ),
    "no-classifier": ("ablations", "Without the classifier", {"knowledge_classifier": False}),
    "no-encoder": ("ablations", "Without the encoder", {"semantic_encoder": False}),
    "one-stage": ("ablations", "Without two stages", {"two_stage": False}),
}
# Each size's presets have one form of the encoder, and the other is an ablation.
_OTHER_ENCODER = {
    "small": ("scratch", "With an encoder from scratch"),
    "paper": ("pretrained", "With a pretrained encoder"),
}
_ATTENTION = Evaluation(
    "attention",
    {"eval_dialogues": 10},
    experiment="attention",
    script="kgdg_projects.dcdial.attention",
)


def _variants(size: str, corpus: str) -> list[Variant]:
    tests = held_out_evaluations(corpus, size)
    more = {"dcdial": [_ATTENTION, SWAPS], "one-stage": [_ATTENTION]}
    systems = [
        Variant(experiment, name, label, options, tests + more.get(name, []))
        for name, (experiment, label, options) in _SYSTEMS.items()
    ]
    start, label = _OTHER_ENCODER[size]
    other = Variant("ablations", start, label, {"encoder_start": start}, tests)
    return [*floor_variants(tests), *systems, other]


PROJECT = Project(
    name="dcdial",
    title="DcDial",
    corpus="cmu_dog",
    variants=_variants,
    scoring={"small": {"batchsize": 32, "eval_dialogues": 60}, "paper": {"batchsize": 32}},
    columns=[
        *("f1", "ppl", "emb_average", "emb_extrema", "emb_greedy", "avg_len", "entropy_4"),
        *("rouge_l_f", "meteor", "corpus_bleu_4", "dist_2", "grounding"),
    ],
)
