"""Keeps `--help` to the flags that most people need. `--helpall` still shows every one."""

from argparse import SUPPRESS, Action
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from parlai.core.params import CustomHelpFormatter, ParlaiParser

_MAIN_FLAGS = {
    *("init_opt", "task", "datatype", "batchsize", "datapath", "model", "model_file", "no_cuda"),
    *("knowledge_path", "precision", "seed", "truncate", "label_truncate"),
}
_MAIN_IN_TRAINING = {
    *("init_model", "num_epochs", "max_train_steps", "max_train_time", "learningrate"),
    *("update_freq", "validation_every_n_steps", "validation_metric", "validation_max_exs"),
    *("validation_patience", "skip_generation", "gradient_checkpointing", "tensorboard_log"),
}
_MAIN_IN_REPLIES = {
    *("persona", "whole_path", "fallback_reply", "strict"),
    *("inference", "beam_size", "skip_generation", "rank_candidates", "metrics"),
}
# The groups that a script has before any agent is known. Its other flags, and a teacher's, stay.
_STOCK_GROUPS = {
    *("Main ParlAI Arguments", "ParlAI Model Arguments", "Training Loop Arguments"),
    *("Tensorboard Arguments", "WandB Arguments", "ClearML Arguments", "World Logging"),
    *("Dictionary Arguments", "Dictionary Loop Arguments", "BPEHelper Arguments"),
    "Local Human Arguments",
}


class _EachFlagOnce(CustomHelpFormatter):
    """The `parlai` command has each of a script's flags in two groups."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._listed: set[Action] = set()

    def add_argument(self, action: Action) -> None:
        if action not in self._listed:
            self._listed.add(action)
            super().add_argument(action)


@contextmanager
def showing_main_flags(parser: ParlaiParser, trains: bool) -> Iterator[None]:
    """Of ParlAI's general flags and those added inside, hides all but the main ones."""
    earlier = set(parser._actions)
    yield
    stock = (group for group in parser._action_groups if group.title in _STOCK_GROUPS)
    general = {action for group in stock for action in group._group_actions}
    shown = _MAIN_FLAGS | (_MAIN_IN_TRAINING if trains else _MAIN_IN_REPLIES)
    for action in general | (set(parser._actions) - earlier):
        # ParlAI keeps each text as `real_help`, for --helpall.
        action.help = getattr(action, "real_help", None) if action.dest in shown else SUPPRESS
    parser.usage, parser.formatter_class = "%(prog)s [FLAGS]", _EachFlagOnce
    parser.epilog = "--help lists the main flags, and --helpall every one."
