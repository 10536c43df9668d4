"""Perplexity in its two definitions: pooled over tokens, and KAT-TSLF's mean over replies."""

from __future__ import annotations

import math
from dataclasses import dataclass

from kgdg_agents.metrics.statistics import Mean, Statistic

KEYS = ("ppl", "mean_ppl")
# KAT-TSLF cuts each reference here.
MEAN_PPL_TOKENS = 64


class Pooled(Mean):
    def __add__(self, other: Mean) -> Pooled:
        return Pooled(self.total + other.total, self.count + other.count)

    def value(self) -> float:
        return math.exp(super().value())


@dataclass(frozen=True)
class ReferenceLoss:
    """A model's summed loss on the tokens that it scored of one reference."""

    total: float
    tokens: int
    is_cut: bool

    def statistics(self) -> dict[str, Statistic]:
        """A reference that was cut elsewhere has NaN for `mean_ppl`, and so has any sum with it."""
        fits = self.tokens == MEAN_PPL_TOKENS or (self.tokens < MEAN_PPL_TOKENS and not self.is_cut)
        pooled = Pooled(self.total, self.tokens)
        return {"ppl": pooled, "mean_ppl": Mean(pooled.value() if fits else math.nan)}
