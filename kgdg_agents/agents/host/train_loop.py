"""A patch to ParlAI: a training loop that can be stopped at any moment.

An agent never sees the loop that drives it. So once one of ours is made for training, `install`
wraps `TrainLoop.train_steps`. It mixes `SafeLoop` in for our agents, and leaves others alone.
"""

import gc
import math
import random
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
from parlai.core.exceptions import StopTrainException
from parlai.core.metrics import Metric
from parlai.core.worlds import World
from parlai.scripts.train_model import TrainLoop, load_eval_worlds, set_seed
from parlai.utils import logging
from parlai.utils.distributed import (
    all_gather_list,
    get_rank,
    is_distributed,
    is_primary_worker,
    num_workers,
)

from kgdg_agents.agents.host.run_data import data_fingerprint, sharing_data, teachers_of
from kgdg_agents.agents.host.sampling import find_place
from kgdg_agents.agents.host.saving import CHECKPOINT, sole_trainer
from kgdg_agents.agents.host.trainable import TrainableAgent
from kgdg_agents.errors import CommandError, InputError, as_command_error
from kgdg_agents.files.writing import replacing
from kgdg_agents.models.tensors import generator_for

_stock_train_steps = TrainLoop.train_steps
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# The signals received so far. The list is global, since DcDial runs one loop inside another.
_signals: list[int] = []


def install() -> None:
    TrainLoop.train_steps = _train_steps


def _train_steps(loop: Any) -> Iterator[Any]:
    if not isinstance(loop.agent, TrainableAgent):
        return _stock_train_steps(loop)
    loop.__class__ = type(type(loop).__name__, (SafeLoop, type(loop)), {})
    return loop.train_steps()


class SafeLoop(TrainLoop):
    _preempted_epochs: float
    _train_steps: int
    max_num_epochs: float
    max_train_time: float
    valid_worlds: list[World]
    _is_validating = False
    _has_saved_for_signal = False

    def train_steps(self) -> Iterator[Any]:
        self._limits: tuple[float, float] = self.max_num_epochs, self.max_train_time
        self._restore(self.agent.progress)
        self.agent.before_batch = self._heed_signal_in_validation
        with sharing_data(self.world), ExitStack() as held:
            with as_command_error():
                held.enter_context(sole_trainer(Path(self.opt["model_file"])))
                self._check_data(self.agent.progress or {})
                if not self._is_finished():
                    self._find_place_in_data()
                    self.agent.run_earlier_stages()
            held.enter_context(_noting_signals())
            gc.freeze()  # Each search for cycles would walk through the whole corpus.
            held.callback(gc.unfreeze)
            if self._train_steps and self._owes_validation():
                self.validate()
            if self._is_finished():
                # ParlAI would take one more step before it looked at its limits.
                logging.report("This run has finished already, by its budget, patience or cutoff.")
                self.world.parley = _stop
            yield from _stock_train_steps(self)

    def _restore(self, progress: dict[str, Any] | None) -> None:
        """ParlAI's counters come from `.trainstats`, which a kill can leave behind the weights."""
        self._total_epochs = self._preempted_epochs
        has_checkpoint = Path(self.opt["model_file"] + CHECKPOINT).exists()
        if progress and not has_checkpoint and self._is_finished():
            self._last_valid_steps = self._train_steps
            # The best model predates the run's last update, so only `.trainstats` has the final
            # counters.
            return
        progress = progress or {}
        self._train_steps = max(progress.get("steps", 0), self.agent.updates)
        self.parleys = self._train_steps * self.update_freq
        self._total_epochs = self._preempted_epochs = progress.get("epochs", 0.0)
        self._total_exs = round(self._total_epochs * self.world.num_examples())
        self.train_time.total = progress.get("seconds", 0.0)
        self.best_valid, self.impatience = progress.get("best"), progress.get("impatience", 0)
        self._last_valid_steps, self.last_valid_epoch = progress.get("validated_at", (0, 0.0))
        for reports in (self.train_reports, self.valid_reports):
            reports[:] = [r for r in reports if r["train_steps"] <= self._train_steps]

    def _check_data(self, progress: dict[str, Any]) -> None:
        state = random.getstate()  # Teachers may draw from it as they load.
        self.valid_worlds = load_eval_worlds(self.agent, self.opt, "valid")
        random.setstate(state)
        teachers = [t for world in (self.world, *self.valid_worlds) for t in teachers_of(world)]
        self._data = data_fingerprint(teachers, self.agent.history.document)
        self._sample_size = self.opt["validation_max_exs"]
        if progress.get("data", self._data) != self._data:
            self._go_on_with_other_data()
        elif progress.get("sample") == self._sample_size or not self._train_steps:
            return
        elif self._is_finished() and not self._has_new_updates():
            self._sample_size = progress.get("sample")  # The best score is still of the old sample.
            return
        self.best_valid, self.impatience = None, 0
        if self.agent.run_files.has_best_model():
            self._score_best_model_again()

    def _go_on_with_other_data(self) -> None:
        model_file = self.opt["model_file"]
        news = f"The training or validation data has changed since {model_file} was saved"
        if self._is_spent():
            raise InputError(
                f"{news}, and that run's budget is spent. To train on, raise its -eps, -tstep or "
                "-ttim. To start anew, give another -mf."
            )
        logging.report(f"{news}. Training goes on with the new data.")

    def _score_best_model_again(self) -> None:
        opt, validated_at = self.opt, (self._last_valid_steps, self.last_valid_epoch)
        with self.agent.as_best_model():
            report = self._run_eval(self.valid_worlds, opt, "valid", opt["validation_max_exs"])
        self._last_valid_steps, self.last_valid_epoch = validated_at
        name = opt["validation_metric"]
        self.best_valid = report[name].value() if isinstance(report[name], Metric) else report[name]
        logging.report(
            f"On these validation turns, the best model's {name} is {self.best_valid:.4g}."
        )
        if is_primary_worker():
            now = self._progress()
            progress = {name: now[name] for name in ("data", "sample", "best", "impatience")}
            self.agent.run_files.note_new_score(self.best_valid, progress)

    def _progress(self) -> dict[str, Any]:
        return {
            "data": self._data,
            "sample": self._sample_size,
            "steps": self._train_steps,
            "epochs": self._total_epochs,
            "seconds": self.train_time.time(),
            "best": self.best_valid,
            "impatience": self.impatience,
            "validated_at": (self._last_valid_steps, self.last_valid_epoch),
        }

    def _is_spent(self) -> bool:
        return (
            self._train_steps >= self.max_train_steps
            or self._total_epochs >= self.max_num_epochs
            or self.train_time.total > self.max_train_time
        )

    def _is_finished(self) -> bool:
        best, cutoff = self.best_valid, self.opt["validation_cutoff"]
        return self._train_steps > 0 and (
            self._is_spent()
            or 0 < self.opt["validation_patience"] <= self.impatience
            or (best is not None and self.valid_optim * best >= self.valid_optim * cutoff)
        )

    def _owes_validation(self) -> bool:
        """Whether a validation was due when the run stopped.

        If it waited for the next update, all later validations would come one update late.
        """
        return not self._is_finished() and (
            self._train_steps - self._last_valid_steps >= self.val_every_n_steps
            or self._total_epochs - self.last_valid_epoch >= self.val_every_n_epochs
        )

    def _find_place_in_data(self) -> None:
        """A resumed run would see its first batches again, and workers would share their noise."""
        if self._train_steps or is_distributed():
            seed = random.random() if self.opt["seed"] is None else self.opt["seed"]
            set_seed(generator_for(seed, self._train_steps, get_rank()).initial_seed())
        if not any(mode in self.opt["datatype"] for mode in ("ordered", "stream")):
            return find_place(self.world, self._total_exs)
        self.agent.passes_over_batches = True
        while self.world.get_total_epochs() * num_workers() < self._total_epochs % 1 - 1e-9:
            self.world.parley()
        self.agent.passes_over_batches = False
        self.world.reset_metrics()
        self._preempted_epochs -= self._sum_over_workers(self.world.get_total_epochs())

    def _get_time(self, world: World) -> tuple[float, ...]:
        """ParlAI calls this after every batch."""
        times = super()._get_time(world)
        # A budget ends with a whole update, or the batches since the last one would be lost.
        limits = self._limits if self.agent.is_between_updates else (math.inf, math.inf)
        self.max_num_epochs, self.max_train_time = limits
        if self.agent.is_between_updates and self._sum_over_workers(bool(_signals)):
            self._save_for_signal()
            self._sum_over_workers(0)  # A worker that left early could take the saver with it.
            _exit_for_signal()
        return times

    def _heed_signal_in_validation(self) -> None:
        if self._is_validating and _signals and not self._has_saved_for_signal:
            self._save_for_signal()
            if not is_distributed():  # Workers must leave together, after the next update.
                _exit_for_signal()

    def _save_for_signal(self) -> None:
        self._has_saved_for_signal = True
        self.save_model(CHECKPOINT)
        logging.report(f"Stopped, and saved update {self.agent.updates}. The same command resumes.")

    def _sum_over_workers(self, value: float) -> float:
        if not is_distributed():
            return value
        device = next(self.agent.model.parameters()).device
        total = torch.tensor(value, dtype=torch.float64, device=device)
        torch.distributed.all_reduce(total)
        return total.item()

    def validate(self) -> bool:
        # A best model has no optimiser, so it must never be the only file to resume from.
        if self._keeps_checkpoints() and not Path(self.opt["model_file"] + CHECKPOINT).exists():
            self.save_model(CHECKPOINT)
        self._is_validating = True
        try:
            return super().validate()
        finally:
            # With `saved` false, ParlAI calls `save_model` when it ends. The agent keeps its best.
            self._is_validating = self.saved = False

    def _run_eval(
        self, worlds: list[World], opt: Any, datatype: str, max_exs: int = -1, **named: Any
    ) -> Any:
        note = self._sample(worlds, max_exs, datatype)
        try:
            report = super()._run_eval(worlds, opt, datatype, max_exs, **named)
            if note and named.get("write_log") and is_primary_worker():
                suffix = f"{named.get('extra_log_suffix', '')}.{datatype}"
                with open(opt["model_file"] + suffix, "a", encoding="utf-8") as log:
                    log.write(f"{note}\n\n")
        except OSError as error:
            raise CommandError(
                f"Cannot write the {datatype} scores: {error.strerror}. The model is saved. "
                "Check the disk's space and the folder's permissions."
            ) from error
        if note:
            logging.report(note)
        # ParlAI notes this after the checkpoint, so a resumed run would validate again at once.
        self._last_valid_steps, self.last_valid_epoch = self._train_steps, self._total_epochs
        return report

    def _sample(self, worlds: list[World], size: int, datatype: str) -> str:
        """Makes the teachers serve a random sample, where ParlAI would score the first turns.

        Returns a note on the scores, if they need one.
        """
        teachers = [teacher for world in worlds for teacher in teachers_of(world)]
        record, scored, total = self.agent.data_record, 0, 0
        for teacher in teachers:
            dialogues = getattr(teacher, "held_out", ())
            if selection := getattr(teacher, "sampler", None):
                selection.sample(math.ceil(size / (len(teachers) * num_workers())))
                dialogues = [dialogues[n] for n in {draw.episode for draw in selection.draws}]
                scored, total = scored + len(selection), total + len(selection.turns)
            if datatype == "valid":
                record.validated.add(dialogues, record.trained.common)
                record.validated.update(*all_gather_list(record.validated))
        scored, total = (int(self._sum_over_workers(count)) for count in (scored, total))
        if scored == total:
            return ""
        return (
            f"These {datatype} scores are of a fixed random sample: {scored:,} of {total:,} turns. "
            f"`parlai eval_model -dt {datatype}` scores all."
        )

    def _has_new_updates(self) -> bool:
        return self._train_steps > self._last_valid_steps

    def _keeps_checkpoints(self) -> bool:
        is_timed = self.save_every_n_secs < float("inf")
        return bool(self.opt["model_file"]) and (is_timed or self.opt["save_after_valid"])

    def save_model(self, suffix: str | None = None) -> None:
        if not (suffix or self._is_validating):  # The run's end.
            if self._has_new_updates():  # ParlAI would drop them.
                self._total_exs = round(self._total_epochs * self.world.num_examples())
                self.validate()
            if self._keeps_checkpoints():
                self.save_model(CHECKPOINT)  # From this, the run can be extended.
        self.agent.progress = self._progress()
        with as_command_error():
            super().save_model(suffix)

    def _save_train_stats(self, suffix: str | None = None) -> None:
        opt = self.opt
        if not (is_primary_worker() and opt["model_file"]):
            return
        path = Path(f"{opt['model_file']}{suffix or ''}.trainstats")
        with as_command_error(), replacing(path) as partial:
            self.opt: Any = {"model_file": str(partial.with_suffix(""))}
            try:
                super()._save_train_stats()
            finally:
                self.opt = opt


@contextmanager
def _noting_signals() -> Iterator[None]:
    before = {n: signal.signal(n, lambda number, _: _signals.append(number)) for n in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    # A signal may have come during the last save. Several workers could not agree on whether one
    # did, so they go on to the end.
    if _signals and not is_distributed():
        _exit_for_signal()


def _exit_for_signal() -> NoReturn:
    # With no signal here, another worker has received one.
    number = _signals[0] if _signals else signal.SIGTERM
    _signals.clear()
    sys.exit(128 + number)


def _stop() -> NoReturn:
    raise StopTrainException("the budget that is spent")
