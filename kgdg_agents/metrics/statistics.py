"""Statistics that add up over replies, so that no score depends on batches or workers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np
from nltk.translate.bleu_score import closest_ref_length, modified_precision

BLEU_ORDER = 4
BLEU_EPSILON = 1e-12
# KAT-TSLF cuts each reference here, for its mean of the replies' perplexities.
MEAN_PPL_TOKENS = 64

Ngram = tuple[str, ...]


@dataclass(frozen=True)
class Mean:
    total: float
    count: int = 1

    def __add__(self, other: Mean) -> Mean:
        return Mean(self.total + other.total, self.count + other.count)

    def value(self) -> float:
        return self.total / self.count


class Perplexity(Mean):
    def __add__(self, other: Mean) -> Perplexity:
        return Perplexity(self.total + other.total, self.count + other.count)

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
        pooled = Perplexity(self.total, self.tokens)
        return {"ppl": pooled, "mean_ppl": Mean(pooled.value() if fits else math.nan)}


@dataclass(frozen=True)
class Bleu:
    """NLTK's `corpus_bleu` with smoothing method 1. It has one count for each order."""

    matched: tuple[int, ...]
    possible: tuple[int, ...]
    length: int
    reference_length: int

    @classmethod
    def of_each_order(cls, reply: Sequence[str], references: Sequence[Sequence[str]]) -> list[Bleu]:
        orders = range(1, BLEU_ORDER + 1)
        shares = [modified_precision(references, reply, order) for order in orders]
        matched, possible = zip(*((s.numerator, s.denominator) for s in shares), strict=True)
        lengths = len(reply), closest_ref_length(references, len(reply))
        return [cls(matched[:order], possible[:order], *lengths) for order in orders]

    def __add__(self, other: Bleu) -> Bleu:
        return Bleu(
            tuple(map(add, self.matched, other.matched)),
            tuple(map(add, self.possible, other.possible)),
            self.length + other.length,
            self.reference_length + other.reference_length,
        )

    @property
    def counts(self) -> tuple[float, ...]:
        return *self.matched, *self.possible, self.length, self.reference_length

    def value(self) -> float:
        return float(bleu(np.array(self.counts)))


def bleu(sums: np.ndarray) -> np.ndarray:
    """From `Bleu.counts` along the last axis, so that many resamples are scored at once."""
    matched, possible = np.split(sums[..., :-2], 2, axis=-1)
    precision = np.log(np.maximum(matched, BLEU_EPSILON) / possible).mean(-1)
    brevity = np.minimum(0, 1 - sums[..., -1] / np.maximum(sums[..., -2], BLEU_EPSILON))
    return np.where(matched[..., 0] > 0, np.exp(precision + brevity), 0.0)


class PooledNgrams:
    """A measure of all replies' n-grams together.

    Adding counters would copy the whole pool for every reply. So a sum only points to its two
    terms, and they are counted when the value is asked for.
    """

    __slots__ = ("_counts", "_measure", "_terms")

    def __init__(
        self, measure: Callable[[Counter[Ngram]], float], counts: Counter[Ngram] | None = None
    ) -> None:
        self._measure, self._counts = measure, counts
        self._terms: Iterable[PooledNgrams] = ()

    def __add__(self, other: PooledNgrams) -> PooledNgrams:
        total = PooledNgrams(self._measure)
        total._terms = (other, self)
        return total

    def __reduce__(self) -> tuple[object, ...]:
        # Workers exchange pickles, and a long chain of terms would overflow the stack.
        return PooledNgrams, (self._measure, self._counted())

    def value(self) -> float:
        return self._measure(self._counted())

    def _counted(self) -> Counter[Ngram]:
        if self._counts is None:
            counts: Counter[Ngram] = Counter()
            waiting = [self]
            while waiting:
                term = waiting.pop()
                counts.update(term._counts)
                waiting.extend(term._terms)
            self._counts, self._terms = counts, ()
        return self._counts


def distinct_share(counts: Counter[Ngram]) -> float:
    return len(counts) / counts.total() if counts else 0.0


def entropy(counts: Counter[Ngram]) -> float:
    total = counts.total()
    return math.fsum(count / total * math.log(total / count) for count in counts.values())


Statistic = Mean | Bleu | PooledNgrams
