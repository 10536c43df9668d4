"""Five systems on CMU_DoG with the same turns, updates and decoding: `kgdg reproduce cmu_dog`."""

from kgdg_agents.agents.host.presets import read_preset
from kgdg_agents.research.experiments import Evaluation, Project, Variant

# Each system's experiment, label, paper, and the preset that sets it apart from that paper's model.
_SYSTEMS = {
    "conddl": ("main", "ConDDL", "conddl", ""),
    "as-published": ("as-published", "ConDDL as published", "conddl", "as_published"),
    "plain-bart": ("baseline", "Plain BART", "conddl", "plain_bart"),
    "dcdial": ("main", "DcDial", "dcdial", ""),
    "plain-gpt2": ("baseline", "Plain GPT-2", "dcdial", "transfertransfo"),
}


def _variants(size: str, corpus: str) -> list[Variant]:
    """The trivial baselines need no run, since a report works them out."""
    variants = []
    for name, (experiment, label, paper, own) in _SYSTEMS.items():
        of_model = f"cmu_dog/{paper}_cpu" if size == "cpu" else f"{paper}/cmu_dog"
        presets, options = (of_model, f"cmu_dog/{size}"), read_preset(paper, own) if own else {}
        if size == "cpu":  # Both ConDDLs keep the CPU preset's share, for the time that it saves.
            options.pop("backward_share", None)
        variants.append(Variant(experiment, name, label, options, [Evaluation("test")], presets))
    return variants


PROJECT = Project(
    name="cmu_dog",
    title="ConDDL and DcDial",
    corpus="cmu_dog",
    variants=_variants,
    scoring={
        "cpu": read_preset("cmu_dog", "scoring_cpu"),
        "gpu": {"batchsize": 32, "meteor": False},
    },
    columns=[
        *("f1", "ppl", "mean_ppl", "corpus_bleu_1", "corpus_bleu_2", "corpus_bleu_4", "rouge_l_f"),
        *("dist_1", "dist_2", "avg_len", "emb_average", "emb_extrema", "emb_greedy", "copy_rate"),
    ],
)
