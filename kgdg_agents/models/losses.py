"""Losses that keep each example's share, and the forward pass that they come from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kgdg_agents.dialogue import Example

# Each row copies its context's keys and values, and a turn may have hundreds of candidates.
_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class Loss:
    """For each row [B]: the summed loss and its number of terms, so that reports add up."""

    total: Tensor
    count: Tensor

    def mean(self) -> Tensor:
        return self.total.sum() / self.count.sum().clamp(min=1)

    def rows(self, index: slice | list[int]) -> "Loss":
        return Loss(self.total[index], self.count[index])

    def only(self, kept: list[bool]) -> "Loss":
        mask = self.count.new_tensor(kept)
        return Loss(self.total * mask, self.count * mask)

    def spread(self, rows: list[int], batch_size: int) -> "Loss":
        """Move a loss that only some rows of a batch have to their places in that batch."""
        index = (torch.tensor(rows, dtype=torch.long, device=self.total.device),)
        return Loss(
            self.total.new_zeros(batch_size).index_put(index, self.total),
            self.count.new_zeros(batch_size).index_put(index, self.count),
        )


@dataclass(frozen=True)
class ForwardPass:
    """What a training step computed for a batch of B examples, with its gradients."""

    examples: Sequence[Example]
    # The model's own, under their names in the training log.
    losses: Mapping[str, Loss]
    # The token ids of each reference [B, T], and which of them are no padding.
    targets: Tensor
    mask: Tensor
    # The decoder's last states [B, T, D]. Each predicts the target at its own position.
    states: Tensor
    _output_layer: Callable[[Tensor], Tensor]

    def logits(self) -> Tensor:
        """[B, T, V]. They are large, so they are computed only when asked for."""
        return self._output_layer(self.states).float()


def in_small_batches(
    score: Callable[[Sequence[Sequence[int]]], Loss], targets: Sequence[Sequence[int]]
) -> Loss:
    starts = range(0, len(targets), _ROWS_AT_ONCE)
    parts = [score(targets[start : start + _ROWS_AT_ONCE]) for start in starts]
    return Loss(torch.cat([p.total for p in parts]), torch.cat([p.count for p in parts]))
