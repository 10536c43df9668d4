"""Intervals and tests. The unit is the dialogue, since its turns are not independent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Array = NDArray[np.float64]

BOOTSTRAP_RESAMPLES = 2000
PERMUTATIONS = 9999
_BATCH = 500


@dataclass(frozen=True)
class Tally:
    """Counts [dialogues, k] that add up, and the score of any sums [..., k] of them."""

    counts: Array
    score: Callable[[Array], Array]

    def value(self) -> float:
        return float(self.score(self.counts.sum(0)))


def ratio(sums: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A resample may miss every turn that has this score.
        return sums[..., 0] / sums[..., 1]


def perplexity(sums: Array) -> Array:
    return np.exp(ratio(sums))


def interval(tally: Tally, minus: Tally | None = None) -> tuple[float, float] | None:
    """The 95% percentile bootstrap of a score, or of a difference on the same dialogues."""
    size = len(tally.counts)
    if size < 2:
        return None

    def score(drawn: NDArray[np.int64], axis: int = -1) -> Array:
        times = np.apply_along_axis(np.bincount, axis, drawn, minlength=size)
        other = minus.score(times @ minus.counts) if minus else 0.0
        return tally.score(times @ tally.counts) - other

    resampled = stats.bootstrap(
        (np.arange(size),),
        score,
        n_resamples=BOOTSTRAP_RESAMPLES,
        batch=_BATCH,
        method="percentile",
        rng=np.random.default_rng(0),
    ).bootstrap_distribution
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return float(low), float(high)


def paired_p_value(first: Tally, second: Tally) -> float:
    """Two-sided, from swapping the two systems' results within dialogues."""
    size, gaps = len(first.counts), first.counts - second.counts
    if size < 2:
        return 1.0

    def difference(is_kept: Array, _: Array, axis: int = -1) -> Array:
        moved = (1 - is_kept) @ gaps
        ours, theirs = first.counts.sum(0) - moved, second.counts.sum(0) + moved
        # Rounding keeps ties tied, whatever order the sums were taken in.
        return np.nan_to_num(first.score(ours) - second.score(theirs)).round(12)

    result = stats.permutation_test(
        (np.ones(size), np.zeros(size)),
        difference,
        permutation_type="samples",
        n_resamples=PERMUTATIONS,
        batch=_BATCH,
        rng=np.random.default_rng(0),
    )
    return float(result.pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them stays at the level chosen."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()
