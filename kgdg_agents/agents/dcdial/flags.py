"""DcDial's flags, and the checked configuration that they make."""

from dataclasses import asdict, fields

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from kgdg_agents.agents.flags import config as config_flags
from kgdg_agents.agents.flags.shared import flag, require, typed_flags
from kgdg_agents.models.dcdial.config import Architecture, Settings

_HELP = {
    "DcDial model": {
        "backbone": "A causal language model, by hub name or folder.",
        "selector_backbone": "The sentence encoder for Y_T, labels, evidence and long documents.",
        "lora_rank": "Train only low-rank adapters of this rank; 0 trains all layers.",
        "input_layout": "shared lets turns share what they read. paper has Y_T before the history.",
        "semantic_encoder": "Have the encoder that gives the decoder Y_T.",
        "knowledge_classifier": "Have the gate, and condition replies on its tag.",
        "encoder_start": "Build it on --selector-backbone, or from scratch as the paper does.",
        "learn_marks": "Take the gate's tags from a corpus's marks where it has them, not Eq. 8.",
        "encoder_width": "Width of an encoder from scratch. Giving a size asks for that form.",
        "encoder_heads": "Attention heads of the encoder.",
        "encoder_layers": "Layers in each of the encoder's four modules.",
        "encoder_ffn_ratio": "Width of its feed-forward networks, in encoder widths.",
    },
    "DcDial replies": {
        "use_knowledge": "Let the gate set the tag, or set it yourself.",
        "gate_threshold": "The least probability at which the gate opens.",
        "repeat_block_ngram": "Never say an earlier reply again, nor this many tokens of one "
        "that are not in the document; 0 allows both.",
        "recall_truncate": "Token budget of the words that Y_T recalls from beyond the window.",
        "num_evidence": "Sentences listed as the evidence of a reply.",
        "knowledge_truncate": "Token budget of the document. -1 reads up to 640 tokens whole, and "
        "cuts a longer one to 256. --truncate is the history's budget.",
        "history_knowledge_truncate": "Token budget of the earlier turns' documents.",
        "sentence_truncate": "Most tokens of one sentence, in a document that must be cut.",
        "utterance_truncate": "An utterance's share of the history's budget.",
    },
    "DcDial training": {
        "dropout": "Dropout in the encoder, and in a backbone that has it (Llama has none).",
        "two_stage": "Train the encoder first, then freeze it. False trains both together.",
        "gate_weight": "Weight of gate_loss: the lambda of Eq. 10.",
        "next_weight": "Weight of next_loss (Eq. 9) under --two-stage false.",
    },
}
_MAIN = ("backbone", "lora_rank", "use_knowledge", "num_evidence", "knowledge_truncate")
_CHOICES = {
    "input_layout": ["shared", "paper"],
    "use_knowledge": ["auto", "always", "never"],
    "encoder_start": ["pretrained", "scratch"],
}
_SIZES = {"encoder_width", "encoder_heads", "encoder_layers", "encoder_ffn_ratio"}
_LEAST = {
    "lora_rank": 0,
    "encoder_width": 4,
    "encoder_heads": 1,
    "encoder_layers": 1,
    "encoder_ffn_ratio": 1,
    "num_evidence": 1,
    "history_knowledge_truncate": 2,
    "sentence_truncate": 1,
    "utterance_truncate": 2,
    "recall_truncate": 0,
    "repeat_block_ngram": 0,
    "gate_weight": 0,
    "next_weight": 0,
}
_HINTS = {"knowledge_classifier": "To overrule the gate, use --use-knowledge."}
# The default of our teachers' flag.
TURNS_PER_GROUP = 8
TRAINING_FLAGS = (*_HELP["DcDial training"], "learningrate", "model")


def add_dcdial_flags(parser: ParlaiParser) -> None:
    defaults = asdict(Architecture()) | asdict(Settings())
    config_flags.add_flags(parser, _HELP, defaults, _CHOICES, _MAIN)
    parser.add_argument_group("DcDial labels").add_argument(
        "--non-informative-path",
        type="nonestr",
        default=None,
        help="A text file of the utterances of Eq. 7, one a line, in place of the model's list. "
        "A new model then defaults to --learn-marks false.",
        hidden=True,
    )
    parser.set_defaults(truncate=Settings.text_truncate, label_truncate=Settings.label_truncate)


def configure(opt: Opt, saved: Architecture | None) -> tuple[Architecture, Settings]:
    """Check the flags against each other and against the model file's architecture, if any."""
    config_flags.require_at_least(opt, _LEAST)
    require(opt, "knowledge_truncate", lambda value: value >= 2 or value == -1, "at least 2, or -1")
    require(opt, "gate_threshold", lambda value: 0 < value <= 1, "above 0, up to 1")
    if saved is None:
        values, typed = {f.name: opt[f.name] for f in fields(Architecture)}, typed_flags(opt)
        if "encoder_start" not in typed and _SIZES & typed.keys():
            values["encoder_start"] = "scratch"
        if "learn_marks" not in typed and opt.get("non_informative_path"):
            values["learn_marks"] = False
        architecture = Architecture(**values)
    else:
        architecture = config_flags.reconcile(saved, opt, _HINTS)
    settings = Settings(**config_flags.settings_values(opt, Settings))
    _check_conflicts(opt, architecture, settings)
    return architecture, settings


def _check_conflicts(opt: Opt, architecture: Architecture, settings: Settings) -> None:
    typed = typed_flags(opt)
    has_encoder, has_gate = architecture.semantic_encoder, architecture.knowledge_classifier
    no_gate = "needs the gate, and --knowledge-classifier false builds none. Leave it out."
    conflicts = [
        (
            has_encoder and architecture.encoder_width % architecture.encoder_heads,
            f"--encoder-width {architecture.encoder_width} does not divide among "
            f"--encoder-heads {architecture.encoder_heads}. Give a multiple of the heads.",
        ),
        (
            not has_gate and settings.use_knowledge != "auto",
            f"--use-knowledge {settings.use_knowledge} {no_gate}",
        ),
        (
            not has_gate and opt.get("non_informative_path"),
            f"{flag('non_informative_path')} {no_gate}",
        ),
        (
            settings.two_stage and typed.get("next_weight", 1.0) != Settings.next_weight,
            "--next-weight weighs one stage's loss against the other's. Add --two-stage false.",
        ),
    ]
    config_flags.refuse_conflicts(conflicts)
