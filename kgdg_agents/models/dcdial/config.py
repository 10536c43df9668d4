"""DcDial's settings. Each field is the command-line flag of the same name."""

from dataclasses import dataclass

FALSE_REPLIES = 5  # For each true one, in Eq. 4.


@dataclass(frozen=True)
class Architecture:
    """What decides the weights that a model has. A model file records it."""

    backbone: str = "openai-community/gpt2"
    selector_backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    lora_rank: int = 0
    input_layout: str = "shared"
    semantic_encoder: bool = True
    encoder_start: str = "pretrained"
    knowledge_classifier: bool = True
    learn_marks: bool = True
    encoder_width: int = 768
    encoder_heads: int = 12
    encoder_layers: int = 3
    encoder_ffn_ratio: int = 1


@dataclass(frozen=True)
class Settings:
    """What may differ from one run of a model to the next."""

    use_knowledge: str = "auto"
    gate_threshold: float = 0.5
    repeat_block_ngram: int = 0
    num_evidence: int = 1
    knowledge_truncate: int = -1
    history_knowledge_truncate: int = 400
    sentence_truncate: int = 96
    text_truncate: int = 275
    utterance_truncate: int = 75
    recall_truncate: int = 24
    label_truncate: int = 64
    seed: int = 0

    dropout: float = 0.1
    two_stage: bool = True
    gate_weight: float = 1.0
    next_weight: float = 1.0
