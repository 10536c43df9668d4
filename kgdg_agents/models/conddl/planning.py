"""From diffusion to a sketch: given words are clamped in the plan, and confident ones join them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, groupby, repeat

import torch
from torch import Tensor

from kgdg_agents.models.backbones.encoder_decoder import Words
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.denoiser import PlanVocabulary
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Denoiser, Estimate
from kgdg_agents.models.conddl.steering import GAP, Given

# In nats. People seldom leave a gap empty, and seldom a long one.
_EMPTY_GAP_COST, _GAP_COST_PER_TOKEN = 2.0, 0.3

# For each pass of the denoiser, each position's likeliest token and its probability.
Trace = tuple[tuple[tuple[str, float], ...], ...]


class Clamps:
    """The row, position and word of each given token that lies within the plan."""

    def __init__(
        self,
        vocabulary: PlanVocabulary,
        given: Sequence[Given],
        starts: Sequence[Sequence[int]],
        length: int,
    ) -> None:
        clamped = [
            (row, start + offset, token)
            for row, (words, own_starts) in enumerate(zip(given, starts, strict=True))
            for run, start in zip(words.runs, own_starts, strict=False)
            for offset, token in enumerate(run[: max(0, length - start)])
        ]
        self._rows, self._positions, tokens = vocabulary.ids.new_tensor(clamped).view(-1, 3).T
        self._words = torch.searchsorted(vocabulary.ids, tokens.contiguous())
        self._codes = vocabulary.codes[self._words]

    def signal(self, z: Tensor) -> Tensor:
        return z.index_put((self._rows, self._positions), MAX_LEVEL**2 * self._codes)

    def fix(self, logits: Tensor) -> None:
        logits[self._rows, self._positions] = -math.inf
        logits[self._rows, self._positions, self._words] = 0


class ClampedDenoiser:
    """For one run of the sampler. Its first pass decides where the given words go."""

    def __init__(
        self, denoise: Denoiser, vocabulary: PlanVocabulary, given: Sequence[Given]
    ) -> None:
        self._denoise, self._vocabulary, self._given = denoise, vocabulary, given
        self._clamps: Clamps | None = None
        # For each row. Empty where the given words are more than the plan can hold.
        self.starts: list[list[int]] = []
        # For each pass, the likeliest tokens [B, P] and their probabilities.
        self.passes: list[tuple[Tensor, Tensor]] = []

    def __call__(self, z: Tensor, levels: Tensor) -> Estimate:
        estimate = self._denoise(self._clamps.signal(z) if self._clamps else z, levels)
        if self._clamps is None:
            self.starts = list(map(self._starts, self._given, estimate.logits))
            self._clamps = Clamps(self._vocabulary, self._given, self.starts, z.shape[1])
        self._clamps.fix(estimate.logits)
        probabilities, words = estimate.logits.softmax(-1).max(-1)
        self.passes.append((self._vocabulary.ids[words], probabilities))
        return estimate

    def _starts(self, given: Given, logits: Tensor) -> list[int]:
        if not given or len(given) > len(logits):
            return []
        ids, log_probabilities, fits = self._vocabulary.ids, logits.log_softmax(-1), []
        for run in given.runs:
            each = log_probabilities[:, torch.searchsorted(ids, ids.new_tensor(run))]
            count = len(logits) - len(run) + 1
            fits.append(torch.stack([each[i : i + count, i] for i in range(len(run))]).sum(0).cpu())
        return likeliest_starts(given, fits)


def likeliest_starts(given: Given, fits: list[Tensor]) -> list[int]:
    """By the Viterbi algorithm, from each run's log-likelihood at each position that it fits in."""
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


class Mark(IntEnum):
    """The decoder must keep a given token, and may mend a planned one."""

    GAP = 0
    PLANNED = 1
    GIVEN = 2


# Empty where there is nothing but a gap.
Sketch = tuple[tuple[int, Mark], ...]


@dataclass(frozen=True)
class Sketcher:
    words: Words
    tokenizer: Tokenizer

    def compose(
        self,
        given: Given,
        starts: Sequence[int] = (),
        planned: Sequence[int] = (),
        is_confident: Sequence[bool] = (),
    ) -> Sketch:
        """`starts` are where the given runs are in the plan. Without them, their gaps stay open."""
        gap = (self.words.mask, Mark.GAP)
        if len(starts) < len(given.runs):
            starts, planned, is_confident = [0] * len(given.runs), (), ()
        items: list[tuple[int, Mark]] = []

        def leave_gap() -> None:
            if items[-1:] != [gap]:
                items.append(gap)

        def fill(start: int, stop: int) -> None:
            for at in range(start, min(stop, len(planned))):
                token, spelled = planned[at], self.tokenizer.spell(planned[at])
                # After a gap, the tail of a word would say nothing.
                is_tail = spelled[:1].isalnum() and items[-1:] == [gap]
                if is_confident[at] and spelled and not is_tail:
                    items.append((token, Mark.PLANNED))
                else:
                    leave_gap()
            if not start < stop <= len(planned):
                leave_gap()

        end = 0
        for index, (run, start) in enumerate(zip(given.runs, starts, strict=True)):
            if index or not given.opens:
                fill(end, start)
            items += [(token, Mark.GIVEN) for token in run]
            end = start + len(run)
        if not given.closes:
            enders = (self.words.eos, self.words.pad)
            stops = (at for at in range(end, len(planned)) if planned[at] in enders)
            stop = next(stops, len(planned) + 1)
            fill(end, stop)
            if stop < len(planned) and not (is_confident[stop] and planned[stop] == self.words.eos):
                leave_gap()
        return () if items == [gap] else tuple(items)

    def repeats(self, tokens: Tensor, probabilities: Tensor) -> Tensor:
        """[B, P]: whether a likelier position has the same token.

        Positions are drawn all at once, so a word that could go in several goes in them all.
        """
        ranks = probabilities.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        is_same = tokens[:, :, None] == tokens[:, None]
        return (is_same & (ranks[:, :, None] > ranks[:, None])).any(2)

    def framed(self, sketch: Sketch) -> Sketch:
        """As the encoder reads it."""
        words = self.words
        gaps = chain(words.gaps, repeat(words.gaps[-1]))
        inner = ((next(gaps) if mark is Mark.GAP else token, mark) for token, mark in sketch)
        return (*((token, Mark.GAP) for token in words.opening), *inner, (words.eos, Mark.GAP))

    def as_text(self, sketch: Sketch, sources: Sequence[str] = ()) -> str:
        groups = groupby(sketch, key=lambda item: item[1] is Mark.GAP)
        runs = ((is_gap, [token for token, _ in items]) for is_gap, items in groups)
        return " ".join(GAP if gap else self.tokenizer.decode(ids, sources) for gap, ids in runs)
