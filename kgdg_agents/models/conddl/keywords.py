"""Keywords: words that are fixed in a plan, so that the denoiser fills in the rest around them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kgdg_agents.metrics.grounding import content_words
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.denoiser import PlanVocabulary
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Denoiser, Estimate

# The tokens of each keyword.
Keywords = tuple[tuple[int, ...], ...]

_SHARE_WITH_TWO = 0.25


class Planter:
    """A denoiser for one run of the sampler. Its first pass decides where the keywords go."""

    def __init__(
        self, denoise: Denoiser, vocabulary: PlanVocabulary, keywords: Sequence[Keywords]
    ) -> None:
        self._denoise, self._vocabulary, self._keywords = denoise, vocabulary, keywords
        self._places: tuple[Tensor, ...] = ()  # Each token's row, position and word.

    def __call__(self, z: Tensor, levels: Tensor) -> Estimate:
        if self._places:
            rows, positions, words = self._places
            z = z.index_put((rows, positions), MAX_LEVEL**2 * self._vocabulary.codes[words])
        estimate = self._denoise(z, levels)
        rows, positions, words = self._places = self._places or self._place(estimate.logits)
        estimate.logits[rows, positions] = -math.inf
        estimate.logits[rows, positions, words] = 0
        return estimate

    def _place(self, logits: Tensor) -> tuple[Tensor, ...]:
        """In the order given, each where it is likeliest and leaves room for the rest."""
        places = []
        for row, keywords in enumerate(self._keywords):
            start, spare = 0, logits.shape[1] - sum(map(len, keywords))
            for tokens in keywords:
                words = torch.searchsorted(self._vocabulary.ids, logits.new_tensor(tokens).long())
                chances = logits[row].log_softmax(-1)[start:, words]
                fits = torch.stack([chances[i : i + spare + 1, i] for i in range(len(words))])
                skipped = int(fits.sum(0).argmax())
                places += [(row, start + skipped + i, w) for i, w in enumerate(words.tolist())]
                start, spare = start + skipped + len(words), spare - skipped
        return torch.tensor(places, device=logits.device).unbind(1)


def tokenize(keywords: Sequence[str], tokenizer: Tokenizer) -> Keywords:
    # Inside a sentence, a word's first token includes the space before it.
    return tuple(tokenizer.encode(" " + keyword) for keyword in keywords)


def draw(target: Sequence[int], tokenizer: Tokenizer, room: int, rng: torch.Generator) -> Keywords:
    """For training: one or two of the target's content words, in `room` tokens at most."""
    words = dict.fromkeys(tokenize(content_words(tokenizer.decode(list(target))), tokenizer))
    usable = [word for word in words if spans(word, target) and 2 * len(word) <= room]
    count = 1 + int(torch.rand((), generator=rng) < _SHARE_WITH_TWO)
    return tuple(usable[i] for i in torch.randperm(len(usable), generator=rng)[:count].tolist())


def spans(keyword: tuple[int, ...], tokens: Sequence[int]) -> list[range]:
    places = (range(start, start + len(keyword)) for start in range(len(tokens)))
    return [place for place in places if tuple(tokens[place.start : place.stop]) == keyword]


def tokens_until_said(keywords: Keywords, tokens: Sequence[int]) -> float:
    """How many of the tokens it takes to hold every keyword."""
    ends = (min((s.stop for s in spans(word, tokens)), default=math.inf) for word in keywords)
    return max(ends, default=0)
