"""The semantic encoder on top of a pretrained sentence encoder. It reads a line at a time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.dcdial.config import FALSE_REPLIES
from kgdg_agents.models.dcdial.inputs import InputLayout, Lines, Summary
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import on_host, read_together, sent
from kgdg_agents.words import best_support, content_words, grounded_share

_TURNS_READ, _SENTENCES_READ = 32, 64
# Kernel pooling (Xiong et al., 2017), since a reply that is too close to a line is a repeat.
_KERNELS, _KERNEL_WIDTH = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.95), 0.1
# These let all weights learn at one rate.
_KERNEL_GAIN, _EXPECTATION_GAIN, _CUE_GAIN, _BIAS_GAIN = 40.0, 10.0, 10.0, 10.0
_RECALL_SHARPNESS = 5.0
_USED_ABOVE = 0.55
_GATE_CUES = 12


class Kind(IntEnum):
    """The first four are the latest turns, the last one first."""

    LAST = 0
    EARLIER_PARTNER = 4
    EARLIER_BOT = 5
    DOCUMENT = 6


class PretrainedEncoder(nn.Module):
    """All that stage 1 trains. Untrained, it expects a reply that is like the last utterance."""

    def __init__(self, sentences: SentenceEncoder, layout: InputLayout, has_gate: bool) -> None:
        super().__init__()
        # A method, so that the shared sentence encoder does not become a part of this module.
        self._embed, self._layout, self.width = sentences.__call__, layout, sentences.width
        self.expectation = nn.Parameter(torch.zeros(self.width, self.width))  # Less the identity.
        self.kernel_weights = nn.Parameter(torch.zeros(max(Kind) + 1, len(_KERNELS)))
        self.bias = nn.Parameter(torch.zeros(()))
        self.gate_weights = nn.Parameter(torch.zeros(_GATE_CUES + self.width)) if has_gate else None

    def forward(self, contexts: Sequence[Context], recalls: bool) -> list[Summary]:
        with in_float32(self.bias.device):
            summaries, texts = zip(*map(self._summary, contexts), strict=True)
            if not recalls:
                return list(summaries)
            fits = read_together([_relevance(summary) for summary in summaries])
        recalled = map(self._recall, contexts, texts, (each.tolist() for each in fits))
        return [replace(y, recalled=words) for y, words in zip(summaries, recalled, strict=True)]

    def classify(self, summaries: Sequence[Summary], replies: Sequence[Sequence[str]]) -> Tensor:
        """Eq. 5: logits [B, replies, 2], false then true, that each reply follows its Y_T."""
        odds = []
        with in_float32(self.bias.device):
            for summary, texts in zip(summaries, replies, strict=True):
                assert summary.lines is not None
                vectors, kinds = self._embed(texts), summary.lines.kinds
                gaps = (vectors @ summary.lines.vectors.T)[..., None] - vectors.new_tensor(_KERNELS)
                pooled = (-((gaps / _KERNEL_WIDTH) ** 2) / 2).exp() * self.kernel_weights[kinds]
                alike = on_host(kinds).bincount()[on_host(kinds)].to(kinds.device)
                closeness = pooled.sum(-1) @ alike.rsqrt()
                expected = vectors @ summary.states[0]
                odds.append(_KERNEL_GAIN * closeness + _EXPECTATION_GAIN * expected)
        true = torch.stack(odds) + _KERNEL_GAIN * self.bias - 2 * math.log(FALSE_REPLIES)
        return torch.stack([torch.zeros_like(true), true], dim=-1)

    def _summary(self, context: Context) -> tuple[Summary, list[str]]:
        """With the text of each line."""
        turns = context.turns[::-1][:_TURNS_READ]
        pieces = self._layout.best_pieces(context, _SENTENCES_READ)
        texts = [turn.text for turn in turns] or [""]
        kinds = [min(age, Kind.EARLIER_PARTNER + turn.by_bot) for age, turn in enumerate(turns)]
        kinds = (kinds or [Kind.LAST]) + [Kind.DOCUMENT] * len(pieces)
        every_text = [*texts, *(piece.text for piece in pieces)]
        vectors = self._embed(every_text)
        expected = vectors[0] + F.linear(vectors[0], self.expectation)
        gate = None
        if self.gate_weights is not None:
            cues = _gate_cues(context, pieces, *vectors.split([len(texts), len(pieces)]))
            gate = torch.cat([_CUE_GAIN * cues, vectors[0]]) @ self.gate_weights
        lines = Lines(vectors, sent(torch.tensor(kinds), vectors.device))
        return Summary(expected[None], (), lines, gate), every_text

    def _recall(self, context: Context, texts: list[str], fits: list[float]) -> tuple[int, ...]:
        """Content words that the decoder's window lacks, from the lines that fit the reply best."""
        layout = self._layout
        seen = set(layout.prompt(context).ids)
        scores: dict[tuple[int, ...], float] = defaultdict(float)
        for text, fit in zip(texts, fits, strict=True):
            for word in dict.fromkeys(map(layout.word, content_words(text))):
                if not seen.issuperset(word):
                    scores[word] += math.exp(_RECALL_SHARPNESS * fit)
        recalled: list[tuple[int, ...]] = []
        room = layout.recall_room
        for word in sorted(scores, key=lambda word: (-round(scores[word], 3), word)):
            if len(word) <= room:
                recalled.append(word)
                room -= len(word)
        # The best words come last, nearest to the reply.
        return sum(reversed(recalled), ())


def _relevance(summary: Summary) -> Tensor:
    """How close each line is to the reply that is expected."""
    assert summary.lines is not None
    return summary.lines.vectors @ F.normalize(summary.states[0], dim=0)


def _gate_cues(
    context: Context, pieces: Sequence[Piece], turns: Tensor, sentences: Tensor
) -> Tensor:
    """How far the dialogue has come, what the document still offers, and how the bot has spoken.

    Each is near zero on average, or it would learn the share of open gates in place of the bias.
    """
    latest = context.turns[::-1][: len(turns)]
    heard = latest[0].text if latest else ""
    own = [age for age, turn in enumerate(latest) if turn.by_bot]
    cosines = F.pad(sentences @ turns.T, (0, 0, 0, 1))
    is_fresh = (cosines[:, own] < _USED_ABOVE).all(1)
    fits = [cosines[:, 0], cosines[:, 0] * is_fresh, cosines.mean(1) * is_fresh]
    offers = 4 * (torch.stack(fits).amax(1) - 0.43)
    rested = 4 * (cosines[:, own].amax(0) - 0.6) if own else turns.new_zeros(1)
    texts = [latest[age].text for age in own]
    shares = [(grounded_share(t, best_support(t, pieces)) or 0) - 0.55 for t in texts] or [0]
    plain = [
        _BIAS_GAIN,
        1 / (1 + len(own)) - 0.45,
        (not own) - 0.2,
        ("?" in heard) - 0.4,
        math.log1p(len(heard.split())) - 2.7,
        *(2 * share for share in (shares[0], fmean(shares))),
    ]
    return torch.cat([turns.new_tensor(plain), offers, rested[:1], rested.mean(0, keepdim=True)])
