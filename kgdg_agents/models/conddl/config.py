"""ConDDL's settings. Each field is the command-line flag of the same name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """What decides the weights that a model has. A model file records it."""

    backbone: str = "facebook/bart-base"
    selector_backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    train_selector_backbone: bool = False
    selector_cues: bool = True
    # Empty: none.
    selector_reranker: str = ""
    lora_rank: int = 0
    # False for a model trained with `--knowledge-mode none`; it has no flag of its own.
    selects_knowledge: bool = True
    diffusion: bool = True
    dual_learning: bool = True
    reselection: str = "likelihood"
    rounding: str = "autoregressive"
    plan_input: str = "sketch"
    plan_length: int = 40
    plan_vocabulary: int = 5000
    learn_keywords: bool = False
    # False in a file of format 1; it has no flag of its own.
    length_head: bool = True

    @property
    def reads_sketches(self) -> bool:
        return self.diffusion and self.rounding == "autoregressive" and self.plan_input == "sketch"

    @property
    def takes_keywords(self) -> bool:
        return self.reads_sketches or self.learn_keywords

    @property
    def reselects_by_vector(self) -> bool:
        """Otherwise the dual loop ranks drafts, by a likelihood that parallel rounding lacks."""
        return self.dual_learning and (self.reselection == "vector" or self.rounding == "parallel")


@dataclass(frozen=True)
class Settings:
    """What may differ from one run of a model to the next."""

    knowledge_mode: str = "selected"
    num_evidence: int = 1
    knowledge_truncate: int = 128
    sentence_truncate: int = 64
    text_truncate: int = 96
    label_truncate: int = 64
    reads_passages: bool = False

    diffusion_steps: int = 4
    always_plan: bool = True
    plan_level: float = 2.0
    plan_temperature: float = 0.5
    plan_confidence: float = 0.8
    num_samples: int = 1
    dual_iterations: int = 1
    num_drafts: int = 3
    draft_ratio: float = 0.75
    forward_factor: float = 0.25
    backward_factor: float = 0.25
    seed: int = 0

    dropout: float = 0.1
    noise_draws: int = 1
    plan_share: float = 1.0
    match_threshold: float = 0.25
    contrastive: bool = True
    contrastive_temperature: float = 0.1
    backward_share: float = 0.5
    teacher_forcing_updates: int = 200
    pseudo_share: float = 0.5
    learn_quoting: bool = True

    reply_weight: float = 1.0
    plan_weight: float = 1.0
    selection_weight: float = 1.0
    backward_weight: float = 0.3
    contrastive_weight: float = 0.1
    pseudo_weight: float = 0.2
