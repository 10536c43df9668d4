"""The order of DcDial's training.

1. `run_stage_1` trains the encoder, in a ParlAI loop of its own with its own files.
2. The encoder is frozen, and the loop of `train_model` trains the decoder and the gate. Its epochs,
   schedule, patience and best model all belong to this stage.
"""

import os
import random
import shutil
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.tasks.tasks import ids_to_tasks
from parlai.utils import logging
from parlai.utils.data import DatatypeHelper
from parlai.utils.distributed import is_primary_worker, sync_object

from kgdg_agents.agents.flags import config as config_flags
from kgdg_agents.agents.flags.shared import flag, require, typed_flags
from kgdg_agents.agents.host.saving import lock_file, refuse_other_flags
from kgdg_agents.agents.host.train_loop import SafeLoop
from kgdg_agents.agents.host.trainable import TrainableAgent
from kgdg_agents.agents.messages import clean, read_labels
from kgdg_agents.errors import InputError
from kgdg_agents.files.writing import replacing
from kgdg_agents.models.dcdial.training import FalseReplies

STAGE_1_DEFAULTS: dict[str, Any] = {
    "batchsize": 32,
    "learningrate": 0.0,
    "validation_every_n_steps": 100,
    "validation_every_n_epochs": -1,
    "validation_patience": 4,
    "validation_max_exs": 1000,
    "validation_metric": "next_acc",
}
_LIMITS = {"num_epochs": -1.0, "max_train_steps": -1, "max_train_time": -1.0}
_SHARE_OF_TIME = 0.25
_FINISHED, _UNFINISHED = ".stage1", ".stage1-unfinished"
_HELP = {
    "stage1_batchsize": "Turns in a batch, each with six replies.",
    "stage1_learningrate": "The encoder's learning rate; 0 picks one that suits it.",
    "stage1_validation_every_n_steps": "Updates between validations.",
    "stage1_validation_patience": "Move on after this many validations without a new best.",
    "stage1_num_epochs": "A budget in epochs. With no --stage1 budget, -eps and -tstep apply.",
    "stage1_max_train_steps": "A budget in updates.",
    "stage1_max_train_time": "A budget in seconds, in place of a quarter of --max-train-time.",
}
FLAGS = tuple(_HELP)
_MAIN = ("stage1_max_train_steps", "stage1_max_train_time")
# The outer run's flags that would mean something else in stage 1.
_NOT_INHERITED = {
    "model": "kgdg_agents/dcdial_stage1",
    "dict_file": None,
    "init_model": None,
    "update_freq": 1,
    # Batches of like turns against random false replies teach the wrong cue, such as length.
    "turns_per_group": 1,
    "dynamic_batching": None,
    "eval_dynamic_batching": None,
    "eval_batchsize": None,
    "validation_every_n_secs": -1,
    "validation_metric_mode": "max",
    "validation_cutoff": 1.0,
    "skip_generation": False,
    "rank_candidates": False,
    "tensorboard_logdir": None,
    "wandb_log": False,
    "clearml_log": False,
}
# A stream may be too long to hold.
_MOST_REPLIES = 200_000


def add_flags(parser: ParlaiParser) -> None:
    defaults = {f"stage1_{name}": value for name, value in (STAGE_1_DEFAULTS | _LIMITS).items()}
    config_flags.add_flags(parser, {"DcDial stage 1": _HELP}, defaults, {}, _MAIN)


def check_flags(opt: Opt, has_stage_1: bool, stage_1_file: Path | None) -> None:
    least = {"stage1_batchsize": 1, "stage1_learningrate": 0, "stage1_validation_every_n_steps": 1}
    config_flags.require_at_least(opt, least)
    for name in _LIMITS:
        require(opt, f"stage1_{name}", bool, "more than 0. To skip stage 1, give --init-model")
    if 0 < opt["max_train_time"] <= opt["stage1_max_train_time"]:
        raise InputError(
            "--stage1-max-train-time leaves stage 2 no time: --max-train-time covers both stages."
        )
    if stage_1_file:
        refuse_other_flags(opt, stage_1_file, ("two_stage", *(FLAGS if is_finished(opt) else ())))
    # Under --two-stage false, the encoder still learns at stage 1's rate.
    unused = [n for n in FLAGS if n in typed_flags(opt) and n != "stage1_learningrate"]
    if unused and not has_stage_1:
        logging.warning(f"This run has no stage 1, so {flag(unused[0])} does nothing.")


def is_finished(opt: Opt) -> bool:
    return Path(opt["model_file"] + _FINISHED).exists()


def latest_file(opt: Opt) -> Path | None:
    """What stage 1 has saved, if this run has been there before."""
    suffixes = (_FINISHED, f"{_UNFINISHED}.checkpoint", _UNFINISHED)
    paths = (Path(opt["model_file"] + suffix) for suffix in suffixes)
    return next((path for path in paths if path.exists()), None)


def run_stage_1(opt: Opt) -> TrainableAgent:
    """Train the encoder, or go on training it, and return the agent with its best weights."""
    # Teachers draw from `random`. Stage 2 gets the batches that its seed gives any ablation.
    state = random.getstate()
    try:
        loop = SafeLoop(_stage_1_opt(opt))
    except InputError as error:
        raise InputError(f"In stage 1, whose flags start with --stage1: {error}") from error
    for _ in loop.train_steps():
        pass
    random.setstate(state)
    sync_object(None)  # Every worker has reloaded the best model before its files move.
    if is_primary_worker():
        _mark_as_finished(opt["model_file"])
    return loop.agent


def _mark_as_finished(model_file: str) -> None:
    unfinished, finished = model_file + _UNFINISHED, model_file + _FINISHED
    for suffix in (".dict", ".opt", ".trainstats"):
        with replacing(Path(finished + suffix)) as partial:
            shutil.copy(unfinished + suffix, partial)
    os.replace(unfinished, finished)  # From here on, a resumed run goes straight to stage 2.
    for stem, suffix in product(("", ".checkpoint"), ("", ".dict", ".opt", ".trainstats")):
        Path(unfinished + stem + suffix).unlink(missing_ok=True)
    lock_file(Path(unfinished)).unlink(missing_ok=True)


def _stage_1_opt(opt: Opt) -> Opt:
    own = STAGE_1_DEFAULTS | {name.removeprefix("stage1_"): opt[name] for name in FLAGS}
    if all(own[name] < 0 for name in _LIMITS):
        own |= {name: opt[name] for name in ("num_epochs", "max_train_steps")}
    if own["max_train_time"] < 0:
        own["max_train_time"] = opt["max_train_time"] * _SHARE_OF_TIME
    is_short = own["max_train_steps"] <= opt["warmup_updates"]
    if opt["lr_scheduler"] in ("linear", "cosine") and is_short:
        own["lr_scheduler"] = "invsqrt"  # Linear and cosine schedules need a budget of updates.
    own["datatype"] = opt["datatype"].replace(":ordered", "")
    flags = opt | own | _NOT_INHERITED | {"model_file": opt["model_file"] + _UNFINISHED}
    del flags["override"]
    # ParlAI would otherwise resume with saved flags, which stage 2 may no longer share.
    return Opt(flags, override=dict(flags))


class CorpusReplies:
    """Draws a turn's false replies from its own split.

    In validation, the encoder could tell replies of the training set by having seen them.
    """

    def __init__(self, opt: Opt) -> None:
        self._opt = opt
        self._splits: dict[str, FalseReplies] = {}

    def for_reply(self, reply: str, is_training: bool) -> FalseReplies:
        datatype = self._opt["datatype"]
        fold = DatatypeHelper.fold(datatype)
        if is_training or fold != "train" or "evalmode" in datatype:
            return self._split(fold)
        # ParlAI does not tell an agent which split it is being scored on.
        return self._split("valid" if reply in self._split("valid") else "test")

    def _split(self, fold: str) -> FalseReplies:
        if fold not in self._splits:
            opt = self._opt
            tasks = opt["task"]
            if fold != DatatypeHelper.fold(opt["datatype"]) and opt.get("evaltask"):
                tasks = opt["evaltask"]
            self._splits[fold] = FalseReplies(
                self._read(task, fold) for task in ids_to_tasks(tasks).split(",")
            )
        return self._splits[fold]

    def _read(self, task: str, fold: str) -> list[str]:
        datatype = "train:ordered" if fold == "train" else fold
        datatype += ":stream" if DatatypeHelper.is_streaming(self._opt["datatype"]) else ""
        opt = Opt(self._opt, task=task, datatype=datatype, batchsize=1, is_unsharded=True)
        replies = list(islice(_replies(opt), _MOST_REPLIES))
        if fold != "train" and len(set(replies)) < 2:  # A small file may hold out a single reply.
            replies += self._read(task, "train")
        return replies


def _replies(opt: Opt) -> Iterator[str]:
    teacher = create_task_agent_from_taskname(opt)[0]
    while not teacher.epoch_done():
        yield from map(clean, read_labels(teacher.act())[:1])
