"""How our agents take a training step, in one process or several, and save what they learn."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from parlai.core.exceptions import StopTrainException
from parlai.core.metrics import SumMetric
from parlai.core.opt import Opt
from parlai.core.torch_agent import Batch
from parlai.core.torch_generator_agent import TorchGeneratorAgent
from parlai.utils import logging
from parlai.utils.distributed import is_distributed, is_primary_worker, num_workers
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.agents.host.saving import RunFiles
from kgdg_agents.errors import CommandError, InputError, as_command_error
from kgdg_agents.models.storage.model_file import load_weights

_MOST_SKIPS_IN_A_ROW = 10


class _ForwardWrapper(nn.Module):
    """Gives DistributedDataParallel the single `forward` that it needs, and our models lack."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class _FirstLabel:
    """Takes the place of ParlAI's draw among several labels, which depends on the batch."""

    def choice(self, labels: Sequence[str]) -> str:
        return labels[0]


class TrainableAgent(TorchGeneratorAgent):
    run_files: RunFiles
    # The file that the weights came from, and what they have seen.
    start_file: Path | None
    data_record: DataRecord
    _number_grad_accum: int
    _skips_in_a_row = 0
    # `train_loop.py` sets these. Its counters are saved with the weights, so the two always match.
    progress: dict[str, Any] | None = None
    passes_over_batches = False
    before_batch: Callable[[], None] | None = None
    saved_replies: Any = None
    # The turns of the whole training set, whatever share of it this run takes.
    turns_an_epoch = math.inf

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        # With a backend that it does not know, ParlAI leaves the model unwrapped. Its wrapper
        # allows no unused weights, and a batch with no knowledge leaves many.
        super().__init__(Opt({**opt, "ddp_backend": "kgdg"}) if shared is None else opt, shared)
        self.random = _FirstLabel()
        if shared:
            self.start_file, self.data_record = shared["start_file"], shared["data_record"]

    def share(self) -> dict[str, Any]:
        return super().share() | {"start_file": self.start_file, "data_record": self.data_record}

    @abstractmethod
    def model_contents(self) -> dict[str, Any]:
        """The model's part of a model file."""

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """The weights to train, as an optimiser takes them."""

    def run_earlier_stages(self) -> None:
        """Training that must end before the loop's first batch."""

    @property
    def updates(self) -> int:
        return self._number_training_updates

    @property
    def is_between_updates(self) -> bool:
        return not self._number_grad_accum

    def _should_initialize_optimizer(self) -> bool:
        return self.opt["precision"] != "int8" and super()._should_initialize_optimizer()

    def init_optim(self, params: object, *args: Any, **kwargs: Any) -> bool:
        groups = self.parameter_groups()
        if self.opt["optimizer"] == "adamw":
            # ParlAI passes these to Adam, but not to AdamW.
            for group in groups:
                group.update(betas=tuple(self.opt["betas"]), eps=self.opt["adam_eps"], fused=True)
        return super().init_optim(groups, *args, **kwargs)

    def build_lr_scheduler(
        self, states: dict[str, Any] | None = None, hard_reset: bool = False
    ) -> None:
        states = {} if hard_reset else states or {}
        rates = [group["lr"] for group in self.optimizer.param_groups]
        super().build_lr_scheduler(states, hard_reset)
        if "optimizer" in states:  # A new scheduler would take one step at the starting rate.
            for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
        # ParlAI forgets the count when there is no scheduler.
        self._number_training_updates = states.get("number_training_updates", 0)
        self.progress = states.get("progress")

    def batch_act(self, observations: list[Any]) -> list[Any]:
        if self.before_batch:
            self.before_batch()
        return super().batch_act(observations)

    def train_step(self, batch: Batch) -> None:
        if self.opt["precision"] == "int8":
            raise CommandError(
                "A message has `labels`, and an int8 model cannot learn from them. "
                "Use -dt train:evalmode, or --precision fp32."
            )
        if self.passes_over_batches:
            return
        self.model.train()
        self.zero_grad()
        batches = self.opt.get("update_freq", 1)
        self._number_grad_accum = (self._number_grad_accum + 1) % batches
        try:
            with self._sharing_gradients():
                (self._forward(lambda: self.compute_loss(batch)) / batches).backward()
        except torch.OutOfMemoryError as error:
            # ParlAI would skip the batch, and so train on short dialogues alone.
            raise CommandError(
                "The GPU is out of memory. Add --gradient-checkpointing true, or halve -bs and "
                "double --update-freq."
            ) from error
        turns = batch.batchsize * num_workers()
        self.data_record.add_training(turns=turns, epochs=turns / self.turns_an_epoch)
        if self.is_between_updates and self._has_finite_gradients():
            self.data_record.add_training(updates=1)
            with suppress(StopTrainException):  # The loop ends itself, once it has counted this.
                self.update_params()

    @cached_property
    def _forward(self) -> Any:
        wrapper = _ForwardWrapper(self.model)
        if not is_distributed():
            return wrapper
        return DistributedDataParallel(
            wrapper, broadcast_buffers=False, find_unused_parameters=True
        )

    def _sharing_gradients(self) -> AbstractContextManager[object]:
        is_early = is_distributed() and not self.is_between_updates
        return self._forward.no_sync() if is_early else nullcontext()

    def _has_finite_gradients(self) -> bool:
        """Workers hold the same gradients by now, so they all decide alike."""
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        if torch.nn.utils.get_total_norm(gradients).isfinite():
            self._skips_in_a_row = 0
            return True
        self._skips_in_a_row += 1
        self.global_metrics.add("skipped_updates", SumMetric(int(is_primary_worker())))
        logging.warning(f"Skipping update {self.updates + 1}: its loss or gradient is not finite.")
        if self._skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise CommandError(
                f"The loss was not finite {self._skips_in_a_row} times in a row, so training has "
                "stopped. The saved files are as they were. Try a lower -lr, with another -mf."
            )
        return False

    def receive_metrics(self, metrics_dict: dict[str, Any]) -> None:
        super().receive_metrics(metrics_dict)
        with as_command_error():
            self.run_files.note_validation(metrics_dict, self.updates)

    @contextmanager
    def as_best_model(self) -> Iterator[None]:
        weights = self.model_contents()["weights"]
        latest = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
        load_weights(Path(self.opt["model_file"]), weights)
        try:
            yield
        finally:
            for name, weight in weights.items():
                weight.data.copy_(latest[name])
            self.model.train()  # That drops whatever was cached for the other weights.

    def load(self, path: str) -> dict[str, Any]:
        """The training state. The weights have been read already."""
        with as_command_error():
            return self.run_files.training_state(Path(path))

    def save(self, path: str | None = None) -> None:
        path = path or self.opt.get("model_file")
        if path and self.opt["precision"] != "fp32" and not hasattr(self, "optimizer"):
            raise InputError(
                f"A model that runs in {self.opt['precision']} has lost its exact weights. "
                "To save it, load it with --precision fp32."
            )
        if path:
            training = {key: value for key, value in self.state_dict().items() if key != "model"}
            training["progress"] = self.progress
            contents = self.model_contents() | {"data": self.data_record.contents()}
            self.run_files.save(Path(path), contents, training)
