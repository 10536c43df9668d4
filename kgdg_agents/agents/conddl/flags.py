"""ConDDL's flags, and the checked configuration that they make."""

from dataclasses import asdict, fields, replace

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from kgdg_agents.agents.flags import config as config_flags
from kgdg_agents.agents.flags.shared import require, typed_flags
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL

_HELP = {
    "ConDDL model": {
        "backbone": "A BART or a T5, by hub name or folder.",
        "selector_backbone": "The selector's sentence encoder, by hub name or folder.",
        "train_selector_backbone": "Fine-tune the sentence encoder too. Best left to a GPU.",
        "selector_cues": "Let the selector weigh shared words and what was said already.",
        "selector_reranker": "A cross-encoder that reads the selector's best few sentences.",
        "lora_rank": "Train only low-rank adapters of this rank; 0 trains all layers.",
        "diffusion": "Plan each reply by diffusion.",
        "dual_learning": "Have a backward model, and re-select with it.",
        "reselection": "Rank several drafts by likelihood, or select again by Eq. 8's vector.",
        "plan_input": "The decoder reads a plan as a sketch in words, or as mean embeddings.",
        "rounding": "Read a plan out left to right, or all positions at once.",
        "plan_length": "Positions in a plan.",
        "plan_vocabulary": "How many frequent words a plan may use, besides those of its input.",
        "learn_keywords": "With --plan-input embeddings, learn keywords. Sketches always do.",
    },
    "ConDDL replies": {
        "knowledge_mode": "Reply from the selector's pick, the gold sentence, or no knowledge.",
        "num_evidence": "Sentences given to each reply.",
        "knowledge_truncate": "Token budget of the knowledge. --truncate is the history's.",
        "sentence_truncate": "Most tokens of one knowledge sentence.",
        "reads_passages": "The model has learned to answer from a passage or decline, so a chat "
        "lets it open with any word but a refusal. Training with --one-passage true sets it.",
        "diffusion_steps": "Passes of the denoiser for each plan; 0 writes without a plan.",
        "always_plan": "False makes no plan. The decoder still reads a sketch or keywords.",
        "plan_level": f"Signal level at which a plan goes to rounding, up to {MAX_LEVEL}.",
        "plan_temperature": "Temperature of the tokens drawn while planning.",
        "plan_confidence": "The least probability at which a planned token enters the sketch.",
        "num_samples": "Sample this many replies, and give the one that agrees most with the rest.",
        "dual_iterations": "0 skips the dual loop. Only re-selection by vector can repeat it.",
        "num_drafts": "The most drafts to rank.",
        "draft_ratio": "A sentence gets a draft if it has this share of the top probability.",
        "forward_factor": "Weight of a draft's own likelihood in that ranking.",
        "backward_factor": "Weight of the likelihood of its sentence, given the draft.",
    },
    "ConDDL training": {
        "dropout": "Dropout in the backbone.",
        "noise_draws": "Noised copies of each target that share one pass of the encoder.",
        "plan_share": "Share of the updates with plans and sketches, which hint at the reply.",
        "match_threshold": "Without gold, the least similarity of a reply to a sentence it used.",
        "contrastive": "Train with the contrastive loss of Eq. 7.",
        "contrastive_temperature": "The temperature of Eq. 7.",
        "backward_share": "Share of each batch that also trains the backward model.",
        "teacher_forcing_updates": "Updates before the first pseudo pair or draft.",
        "pseudo_share": "Share of the backward rows that make one, after twice that many updates.",
        "learn_quoting": "Also learn replies whose first word is in their knowledge.",
        "reply_weight": "Weight of reply_loss (Eq. 5).",
        "plan_weight": "Weight of plan_loss and backward_plan_loss (Eq. 4).",
        "selection_weight": "Weight of select_loss and reselect_loss (Eq. 9).",
        "backward_weight": "Weight of backward_loss (Eq. 6) and backward_plan_loss.",
        "contrastive_weight": "Weight of contrast_loss (Eq. 7).",
        "pseudo_weight": "Weight of pseudo_loss.",
    },
}
_MAIN = (
    "backbone",
    "lora_rank",
    "knowledge_mode",
    "num_evidence",
    "diffusion_steps",
    "dual_iterations",
)
_CHOICES = {
    "rounding": ["autoregressive", "parallel"],
    "reselection": ["likelihood", "vector"],
    "plan_input": ["sketch", "embeddings"],
    "knowledge_mode": ["selected", "gold", "none"],
}
_LEAST = {
    "lora_rank": 0,
    "plan_length": 1,
    "plan_vocabulary": 4,
    "num_evidence": 1,
    "knowledge_truncate": 2,
    "sentence_truncate": 1,
    "diffusion_steps": 0,
    "num_drafts": 1,
    "num_samples": 1,
    "dual_iterations": 0,
    "noise_draws": 1,
    "teacher_forcing_updates": 0,
    "selector_learningrate": 0,
    **{field.name: 0 for field in fields(Settings) if field.name.endswith("_weight")},
}
_HINTS = {"dual_learning": "To skip the dual loop, use --dual-iterations 0."}
TRAINING_FLAGS = (*_HELP["ConDDL training"], "learningrate", "selector_learningrate")


def add_conddl_flags(parser: ParlaiParser) -> None:
    defaults = asdict(Architecture()) | asdict(Settings())
    config_flags.add_flags(parser, _HELP, defaults, _CHOICES, _MAIN)
    parser.add_argument_group("ConDDL selector").add_argument(
        "--selector-learningrate",
        type=float,
        default=0.01,
        help="Learning rate of the selector's few scalar weights.",
        hidden=True,
    )
    parser.set_defaults(truncate=Settings.text_truncate, label_truncate=Settings.label_truncate)


def configure(
    opt: Opt, saved: Architecture | None, is_training: bool
) -> tuple[Architecture, Settings]:
    """Check the flags against each other and against the model file's architecture, if any."""
    _check_ranges(opt)
    typed = typed_flags(opt)
    if saved is None:
        values = {f.name: opt[f.name] for f in fields(Architecture) if f.name in opt}
        selects = opt["knowledge_mode"] != "none"
        values |= {"selects_knowledge": selects, "dual_learning": selects and opt["dual_learning"]}
        architecture = Architecture(**values)
    else:
        # A model that reads sketches takes keywords too, so this flag is no conflict.
        if saved.reads_sketches and typed.get("learn_keywords"):
            saved = replace(saved, learn_keywords=True)
        architecture = config_flags.reconcile(saved, opt, _HINTS)
    values = config_flags.settings_values(opt, Settings)
    if not architecture.selects_knowledge and "knowledge_mode" not in typed:
        values["knowledge_mode"] = "none"
    # A model that is tuned on other turns forgets to decline.
    if is_training and "reads_passages" not in typed:
        values["reads_passages"] = bool(opt.get("one_passage"))
    settings = Settings(**values)
    _check_conflicts(opt, architecture, settings, is_training)
    return architecture, settings


def _check_ranges(opt: Opt) -> None:
    config_flags.require_at_least(opt, _LEAST)
    for name in ("plan_temperature", "contrastive_temperature"):
        require(opt, name, lambda value: value > 0, "a number above 0")
    require(opt, "plan_level", lambda value: 0 < value <= MAX_LEVEL, f"above 0, up to {MAX_LEVEL}")
    require(opt, "plan_confidence", lambda value: 0 <= value <= 1, "0 to 1")
    for name in ("backward_share", "plan_share", "draft_ratio"):
        require(opt, name, lambda value: 0 < value <= 1, "above 0, up to 1")
    require(opt, "pseudo_share", lambda value: 0 <= value <= 1, "0 to 1")


def _check_conflicts(
    opt: Opt, architecture: Architecture, settings: Settings, is_training: bool
) -> None:
    typed = typed_flags(opt)
    mode, parallel = settings.knowledge_mode, architecture.rounding == "parallel"
    plans = architecture.diffusion and settings.diffusion_steps and settings.always_plan
    no_backward = "a backward model, and --dual-learning false or --knowledge-mode none builds none"
    conflicts = [
        (
            parallel and not architecture.diffusion,
            "--rounding parallel reads out a plan, and --diffusion false makes none. Drop one.",
        ),
        (
            architecture.learn_keywords and (parallel or not architecture.diffusion),
            "--learn-keywords true needs --diffusion true and --rounding autoregressive.",
        ),
        (
            settings.num_samples > 1 and not plans and opt["inference"] in ("greedy", "beam"),
            "--num-samples needs replies that differ, and with no plan they would not. "
            "Add --inference nucleus or topk, or leave it out."
            + " Or add --always-plan true."
            * (not settings.always_plan),
        ),
        (
            architecture.diffusion and not plans and not architecture.reads_sketches,
            "--diffusion-steps 0 and --always-plan false need a model that can write without a "
            "plan, which is one with --plan-input sketch and --rounding autoregressive. "
            "Give at least 1, and true.",
        ),
        (
            settings.plan_share < 1 and architecture.diffusion and not architecture.reads_sketches,
            "--plan-share needs a model that can write without a plan, which is one with "
            "--plan-input sketch and --rounding autoregressive. Leave it out.",
        ),
        (
            architecture.selector_reranker and not architecture.selector_cues,
            "--selector-reranker is one of the cues, and --selector-cues false has none. Drop one.",
        ),
        (
            parallel and opt["inference"] != "greedy",
            "--rounding parallel has no left-to-right search. Leave out --inference.",
        ),
        (
            parallel and is_training and opt.get("validation_metric") in ("ppl", "loss"),
            "--rounding parallel has no perplexity to validate on. "
            "Use --validation-metric f1, without --skip-generation.",
        ),
        (
            parallel and opt["rank_candidates"],
            "--rounding parallel gives a reply no likelihood. Leave out --rank-candidates.",
        ),
        (
            mode == "gold" and opt["rank_candidates"],
            "--knowledge-mode gold would tell --rank-candidates which is the label. Drop one.",
        ),
        (
            not architecture.dual_learning and typed.get("contrastive"),
            f"--contrastive true needs {no_backward}. Leave out --contrastive.",
        ),
        (
            not architecture.dual_learning and typed.get("dual_iterations"),
            f"--dual-iterations needs {no_backward}. Leave out --dual-iterations.",
        ),
        (
            not architecture.selects_knowledge and typed.get("dual_learning"),
            "--dual-learning true needs knowledge, and --knowledge-mode none has none. Drop one.",
        ),
        (
            mode != "none" and not architecture.selects_knowledge,
            f"--knowledge-mode {mode} conflicts with a model that was trained without knowledge. "
            + config_flags.START_ANEW,
        ),
        (
            mode == "none" and architecture.selects_knowledge and is_training,
            "--knowledge-mode none conflicts with the saved model, which has a selector to train. "
            + config_flags.START_ANEW,
        ),
        (
            mode == "none" and opt.get("knowledge_path"),
            "--knowledge-path would go unread under --knowledge-mode none. Drop one.",
        ),
        (
            mode == "gold" and opt.get("interactive_mode"),
            "--knowledge-mode gold needs a corpus's answers, and a chat has none. "
            "Use --knowledge-mode selected.",
        ),
    ]
    config_flags.refuse_conflicts(conflicts)
