"""Rounding, p_φ(R | z_0) of Eq. 5: a causal decoder that attends to the source and the plan."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.attention import KeyValueCache
from kgdg_agents.models.bart import Memory, Stack, Words
from kgdg_agents.models.decoding import keeps_rows
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.precision import in_float32
from kgdg_agents.models.tensors import pad, unpack


class Rounder(nn.Module):
    def __init__(self, stack: Stack, words: Words, planned: bool) -> None:
        super().__init__()
        self.stack, self.words = stack, words
        if planned:
            self.plan_norm = nn.LayerNorm(words.table.shape[1])
            # Small at first, so that the plan does not drown the states that BART knows.
            nn.init.constant_(self.plan_norm.weight, 0.1)

    def remember(self, states: Tensor, mask: Tensor, plan: Tensor | None) -> Memory:
        if plan is not None:
            placed = self.plan_norm(
                self.stack.place(plan * self.words.scale, len(self.words.start))
            )
            states = torch.cat([states, placed], dim=1)
            mask = torch.cat([mask, mask.new_ones(plan.shape[:2])], dim=1)
        return self.stack.remember(states, mask)

    def read(
        self, memory: Memory, targets: Sequence[Sequence[int]], task: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The states [B, T, D] that predict the targets, and their mask."""
        rows = [[*self.words.start, *target[:-1]] for target in targets]
        ids, mask = pad(rows, self.words.pad, task.device)
        states = self.stack(self.words(ids) + task, mask, memory, causal=True)
        return states[:, 1:], mask[:, 1:]

    def loss(self, states: Tensor, mask: Tensor, targets: Sequence[Sequence[int]]) -> Loss:
        ids, _ = pad(targets, self.words.pad, states.device)
        losses = F.cross_entropy(self.words.logits(states[mask]), ids[mask], reduction="none")
        return Loss(unpack(losses, mask).sum(1), mask.sum(1))


class RoundingInProgress:
    """The `Decoding` of a rounder, with cached keys and values."""

    def __init__(
        self, rounder: Rounder, memory: Memory, task: Tensor, sources: Sequence[Sequence[int]]
    ) -> None:
        self.sources, self.end = sources, rounder.words.eos
        self._rounder, self._memory, self._task = rounder, memory, task
        self._cache = KeyValueCache(rounder.stack.depth)
        self._source_of_row = torch.arange(len(sources), device=task.device)
        words = rounder.words
        self._never = torch.tensor([words.bos, words.pad, words.unknown, words.mask]).to(
            task.device
        )
        self._feed(torch.tensor([words.start] * len(sources), device=task.device))

    def logits(self) -> Tensor:
        with in_float32(self._never.device):
            logits = self._rounder.words.logits(self._states.float())
        return logits.index_fill_(1, self._never, -torch.inf)

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        if not keeps_rows(parents, len(self._states)):
            source_of_row = self._source_of_row[parents]
            if not torch.equal(source_of_row, self._source_of_row):
                self._memory = self._memory.rows(parents)
            self._source_of_row, self._cache = source_of_row, self._cache.rows(parents)
        self._feed(tokens[:, None])

    def _feed(self, ids: Tensor) -> None:
        inputs = self._rounder.words(ids) + self._task
        self._states = self._rounder.stack.extend(inputs, self._memory, self._cache)[:, -1]
