"""Fixes given words in a plan, so that the denoiser fills in the rest around them."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kgdg_agents.models.conddl.denoiser import PlanVocabulary
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Denoiser, Estimate
from kgdg_agents.models.conddl.given import Given

# In nats. People seldom leave a gap empty, and seldom a long one.
_EMPTY_GAP_COST, _GAP_COST_PER_TOKEN = 2.0, 0.3

# From each run's log-likelihood at each position that it fits in, to where each starts.
Placement = Callable[[Given, list[Tensor]], list[int]]


class Clamps:
    """The row, position and word of each given token that lies within the plan."""

    def __init__(
        self,
        vocabulary: PlanVocabulary,
        given: Sequence[Given],
        starts: Sequence[Sequence[int]],
        length: int,
    ) -> None:
        places = [
            (row, start + offset, token)
            for row, (words, own_starts) in enumerate(zip(given, starts, strict=True))
            for run, start in zip(words.runs, own_starts, strict=False)
            for offset, token in enumerate(run[: max(0, length - start)])
        ]
        self._rows, self._positions, tokens = vocabulary.ids.new_tensor(places).view(-1, 3).T
        self._words = torch.searchsorted(vocabulary.ids, tokens.contiguous())
        self._codes = vocabulary.codes[self._words]

    def signal(self, z: Tensor) -> Tensor:
        return z.index_put((self._rows, self._positions), MAX_LEVEL**2 * self._codes)

    def fix(self, logits: Tensor) -> None:
        logits[self._rows, self._positions] = -math.inf
        logits[self._rows, self._positions, self._words] = 0


class Clamped:
    """A denoiser for one run of the sampler. Its first pass decides where the given words go."""

    def __init__(
        self,
        denoise: Denoiser,
        vocabulary: PlanVocabulary,
        given: Sequence[Given],
        place: Placement,
    ) -> None:
        self._denoise, self._vocabulary, self._given = denoise, vocabulary, given
        self._place = place
        self._clamps: Clamps | None = None
        # For each row. Empty where the given words are more than the plan can hold.
        self.starts: list[list[int]] = []

    def __call__(self, z: Tensor, levels: Tensor) -> Estimate:
        estimate = self._denoise(self._clamps.signal(z) if self._clamps else z, levels)
        if self._clamps is None:
            self.starts = list(map(self._starts, self._given, estimate.logits))
            self._clamps = Clamps(self._vocabulary, self._given, self.starts, z.shape[1])
        self._clamps.fix(estimate.logits)
        return estimate

    def _starts(self, given: Given, logits: Tensor) -> list[int]:
        if not given or len(given) > len(logits):
            return []
        ids, chances, fits = self._vocabulary.ids, logits.log_softmax(-1), []
        for run in given.runs:
            each = chances[:, torch.searchsorted(ids, ids.new_tensor(run))]
            count = len(logits) - len(run) + 1
            fits.append(torch.stack([each[i : i + count, i] for i in range(len(run))]).sum(0).cpu())
        return self._place(given, fits)


def place_together(given: Given, fits: list[Tensor]) -> list[int]:
    """The likeliest placement of all runs, by the Viterbi algorithm."""
    best = fits[0].clone()
    if given.opens:
        best[1:] = -math.inf
    choices = []
    for before, fit in zip(given.runs, fits[1:], strict=False):
        gaps = torch.arange(len(fit))[:, None] - torch.arange(len(best)) - len(before)
        costs = (gaps * _GAP_COST_PER_TOKEN).masked_fill(gaps == 0, _EMPTY_GAP_COST)
        best, choice = (best - costs.masked_fill(gaps < 0, math.inf)).max(1)
        best = best + fit
        choices.append(choice)
    starts = [int(best.argmax())]
    for choice in reversed(choices):
        starts.append(int(choice[starts[-1]]))
    return starts[::-1]


def place_in_turn(given: Given, fits: list[Tensor]) -> list[int]:
    """Each run where it is likeliest and leaves room for the rest."""
    starts, start = [], 0
    spare = len(fits[0]) + len(given.runs[0]) - 1 - len(given)
    for run, fit in zip(given.runs, fits, strict=True):
        skipped = int(fit[start : start + spare + 1].argmax())
        starts.append(start + skipped)
        start, spare = start + skipped + len(run), spare - skipped
    return starts
