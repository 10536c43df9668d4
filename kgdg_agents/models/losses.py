"""Losses that keep each example's share, so that reports add up over batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# Each row copies its context's keys and values, and a turn may have hundreds of candidates.
_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class Loss:
    """For each row [B]: the summed loss, and how many terms are in that sum."""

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


def in_small_batches(
    score: Callable[[Sequence[Sequence[int]]], Loss], targets: Sequence[Sequence[int]]
) -> Loss:
    starts = range(0, len(targets), _ROWS_AT_ONCE)
    parts = [score(targets[start : start + _ROWS_AT_ONCE]) for start in starts]
    return Loss(torch.cat([p.total for p in parts]), torch.cat([p.count for p in parts]))
