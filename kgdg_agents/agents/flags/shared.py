"""Flags, defaults and flag checks that all our agents share."""

import argparse
import inspect
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging

from kgdg_agents.agents.host import downloads, terminal
from kgdg_agents.agents.host.stock_messages import is_told_to_flatten
from kgdg_agents.errors import InputError

KNOWLEDGE_PATH_HELP = (
    "A file or a folder that joins the knowledge of every turn: text, Markdown, reStructuredText, "
    "HTML, PDF, Word, email, notebooks, JSON, CSV or TSV."
)
_TRAINING_DEFAULTS = {
    "batchsize": 8,
    "validation_metric": "f1",
    "validation_max_exs": 256,
    "short_final_eval": True,
    "save_after_valid": True,
    "save_every_n_secs": 600.0,
    "log_every_n_secs": 60.0,
}
_EPOCHS = 3.0
_STEPS_PER_VALIDATION = 500
_TEXT_METRICS = re.compile(
    r"(.*_)?f1|accuracy|precision|recall|.*bleu.*|rouge.*|.*_rate|dist_.|entropy_4|avg_len|meteor"
    r"|emb_.*|grounding"
)
_AGENT_DEFAULTS = {
    "optimizer": "adamw",
    "learningrate": 8e-5,
    "gradient_clip": 1.0,
    "lr_scheduler": "invsqrt",
    "warmup_updates": 30,
    "invsqrt_lr_decay_gamma": 200,
    "beam_block_ngram": 3,
}
# ParlAI's flags that would do nothing here, with their harmless value and what to do instead.
_UNSUPPORTED = {
    "fp16": (False, "--precision bf16 takes its place"),
    "person_tokens": (False, "speakers are always marked"),
    "special_tok_lst": (None, "the vocabulary is the backbone's"),
    "embedding_type": ("random", "the embeddings are the backbone's"),
    "history_reversed": (False, "turns are always read in order"),
    "compute_tokenized_bleu": (False, "it needs fairseq"),
    "num_workers": (0, "loaders in other processes would not follow --seed or a resumed run"),
    "ddp_backend": ("ddp", "every worker holds the whole model"),
    "model_parallel": (False, "a model stays on one GPU; multiprocessing_train uses several"),
    "gpu_beam_blocking": (False, "the search itself runs on the CPU"),
}
_LINES_THAT_ARE_NO_TURNS = {
    "cmu_dog": "a turn may have several lines",
    "wizard_of_internet": "the apprentice's persona comes first",
}


class _Typed(argparse._StoreAction):
    """Lets `--flag=value` beat a saved model's value, as ParlAI only lets `--flag value` do."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        super().__call__(parser, namespace, values, option_string)
        parser.overridable[self.dest] = values
        # Flags are parsed more than once, so a default that is set here still takes effect.
        needs_text = parser.get_default("validation_metric") == "f1"
        if self.dest == "skip_generation" and values and needs_text:
            parser.set_defaults(validation_metric="ppl")


def note_typed_flags(parser: ParlaiParser) -> None:
    """For every flag that is added from here on, so also for those of a user's subclass."""
    parser.register("action", None, _Typed)


def declared_flags(agent_class: Any, opt: Opt) -> dict[str, argparse.Action]:
    parser = ParlaiParser(add_parlai_args=False)
    agent_class.add_cmdline_args(parser, opt)
    return {action.dest: action for action in parser._actions}


def is_train_model(opt: Opt) -> bool:
    # Only `train_model` has this flag, and ParlAI leaves it out of a saved model's flags.
    return "load_from_checkpoint" in opt


def is_scored(opt: Opt) -> bool:
    # `display_data` and its like lack this flag.
    return "metrics" in opt


def add_score_seen_flag(group: Any) -> None:
    group.add_argument(
        "--score-seen",
        type="bool",
        default=False,
        help="Also score dialogues that training has seen. Such scores are not held-out ones.",
    )


def minimises_metric(opt: Opt) -> bool:
    is_a_loss = opt.get("validation_metric") in ("loss", "ppl")
    return is_a_loss or opt.get("validation_metric_mode") == "min"


def add_shared_flags(parser: ParlaiParser, partial_opt: Opt, model_name: str) -> None:
    group = parser.add_argument_group("Knowledge")
    group.add_argument(
        "--knowledge-path",
        type="nonestr",
        default=None,
        help=KNOWLEDGE_PATH_HELP,
    )
    add_score_seen_flag(group)
    is_training = is_train_model(partial_opt)
    if not is_training and "seed" not in partial_opt:
        group.add_argument("--seed", type=int, default=None, help="Seeds the noise of each reply.")
    parser.set_defaults(**_AGENT_DEFAULTS)
    adjust_stock_teachers(parser)
    if is_training:  # A batch size above 1 would crash `interactive` and `self_chat`.
        parser.set_defaults(**_TRAINING_DEFAULTS, **_pacing(partial_opt))
        task = re.sub(r"\W+", "-", partial_opt.get("task") or "")[:80]
        parser.set_defaults(model_file=str(Path("kgdg-runs", f"{model_name}-{task}", "model")))
    else:
        terminal.show_in_a_chat(parser, partial_opt, "evidence,nearest")


def _pacing(partial_opt: Opt) -> dict[str, float]:
    """An end and a validation interval, where none was given."""
    pacing: dict[str, float] = {}
    steps = partial_opt["max_train_steps"]
    if max(partial_opt["num_epochs"], steps, partial_opt["max_train_time"]) <= 0:
        pacing["num_epochs"] = _EPOCHS
    if any(partial_opt[f"validation_every_n_{unit}"] > 0 for unit in ("epochs", "steps", "secs")):
        return pacing
    if steps > 0:
        return pacing | {"validation_every_n_steps": _STEPS_PER_VALIDATION}
    return pacing | {"validation_every_n_epochs": 0.5}


def adjust_stock_teachers(parser: ParlaiParser) -> None:
    downloads.install()
    for action in parser._actions:
        if action.dest == "include_knowledge_separator":
            # Without it, Wizard of Wikipedia's titles cannot be told from its sentences.
            action.default = True
        elif isinstance(action.default, Enum) and action.dest == "cmu_dog_split_type":
            # ParlAI cannot write this enum to a .opt file or a report. Its teacher takes text too.
            action.choices = [choice.value for choice in action.choices]
            action.type, action.default = str, action.default.value


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelled(name: str, value: object) -> str:
    return f"{flag(name)} {str(value).lower() if isinstance(value, bool) else value}"


def typed_flags(opt: Opt) -> dict[str, Any]:
    """The flags of this command, as opposed to defaults and a saved model's values."""
    return opt.get("override") or {}


def require(opt: Opt, name: str, holds: Callable[[Any], bool], expected: str) -> None:
    if not holds(opt[name]):
        raise InputError(f"{spelled(name, opt[name])} is out of range. Give {expected}.")


def check_shared_flags(opt: Opt, is_training: bool, ranks_candidates: bool) -> None:
    if opt["rank_candidates"] and not ranks_candidates:
        raise InputError(
            f"--rank-candidates is not supported: {opt['model']} gives a reply no likelihood. "
            "Leave it out."
        )
    for name, (harmless, reason) in _UNSUPPORTED.items():
        if opt.get(name, harmless) != harmless:
            raise InputError(f"{flag(name)} is not supported: {reason}. Leave it out.")
    require(opt, "temperature", lambda value: value > 0, "a number above 0")
    require(opt, "beam_size", lambda value: value >= 1, "at least 1")
    if opt["inference"] == "greedy" and opt["beam_size"] > 1:
        raise InputError("--beam-size above 1 conflicts with greedy search. Add --inference beam.")
    if opt["inference"] == "delayednucleusbeam":
        raise InputError("ParlAI's delayednucleusbeam is broken. Use delayedbeam or nucleus.")
    if is_told_to_flatten(opt):
        _check_flattening(typed_flags(opt))
    block_list = opt.get("beam_block_list_filename")
    if block_list and not Path(block_list).is_file():
        raise InputError(f"--beam-block-list-filename {block_list} is not a file. Check the path.")
    if is_training:
        _check_training_flags(opt)


def _check_flattening(typed: dict[str, Any]) -> None:
    if typed.get("knowledge_in_text", "none") != "none":
        raise InputError(
            "Under the flatten mutator, the lines of --knowledge-in-text cannot be told from "
            "turns. Leave that flag out: this agent reads the knowledge without it."
        )
    for task in (typed.get("task") or "").split(","):
        if cause := _LINES_THAT_ARE_NO_TURNS.get(task.partition(":")[0]):
            logging.warning(
                f"Under the flatten mutator each line is read as a turn, but in {task} {cause}, "
                "so some lines go to the wrong speaker. This agent keeps the history without it."
            )


def _check_training_flags(opt: Opt) -> None:
    require(opt, "update_freq", lambda value: value >= 1, "at least 1")
    scheduler = opt["lr_scheduler"]
    if scheduler in ("linear", "cosine") and opt.get("max_train_steps", -1) <= 0:
        raise InputError(f"--lr-scheduler {scheduler} must know the end. Add --max-train-steps.")
    if scheduler in ("linear", "cosine") and opt["max_train_steps"] <= opt["warmup_updates"]:
        raise InputError(
            f"--lr-scheduler {scheduler} has no steps left after {opt['warmup_updates']} of "
            "warm-up. Lower --warmup-updates."
        )
    on_plateau = inspect.signature(torch.optim.lr_scheduler.ReduceLROnPlateau)
    if scheduler == "reduceonplateau" and "verbose" not in on_plateau.parameters:
        raise InputError(
            f"ParlAI's --lr-scheduler reduceonplateau fails on torch {torch.__version__}. "
            "Use invsqrt, linear, cosine or fixed."
        )
    if opt["skip_generation"] and _TEXT_METRICS.fullmatch(opt["validation_metric"]):
        raise InputError(
            f"--validation-metric {opt['validation_metric']} needs the text that --skip-generation "
            "leaves out. Use --validation-metric ppl."
        )
