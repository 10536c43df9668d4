"""The diffusion decoder f_ε of Eq. 2 and 3: the backbone's decoder without its causal mask."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.encoder_decoder import Memory, Stack, Words
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Codebook, Estimate
from kgdg_agents.models.runtime.kernels import linear
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import on_host, sent

_LEVEL_FEATURES = 8
# A word's prior follows Zipf's law with its id as its rank, since ids are in order of frequency.
_ZIPF_OFFSET = 5
_RANK_OF_SOURCE_WORDS = 50


@dataclass(frozen=True)
class PlanVocabulary:
    """The words that a batch plans with. A row may use the frequent ones and its own source's."""

    ids: Tensor  # [V], ascending
    codes: Tensor  # [V, D]
    embeddings: Tensor  # [V, D]
    outputs: Tensor  # [V, D], of the output layer
    allowed: Tensor  # [B, V]
    in_source: Tensor  # [B, V]

    def rows(self, index: Tensor) -> "PlanVocabulary":
        return replace(self, allowed=self.allowed[index], in_source=self.in_source[index])

    def index(self, tokens: Tensor, unknown: int) -> Tensor:
        """Indices of tokens [B, P] in this vocabulary. Those outside a row's become `unknown`."""
        indices = torch.searchsorted(self.ids, tokens).clamp(max=len(self.ids) - 1)
        known = (self.ids[indices] == tokens) & self.allowed.gather(1, indices)
        return indices.where(known, unknown)

    def log_prior(self) -> Tensor:
        ranks = self.ids.where(~self.in_source, self.ids.clamp(max=_RANK_OF_SOURCE_WORDS))
        return -(ranks + _ZIPF_OFFSET).log().masked_fill(~self.allowed, math.inf)


class LengthHead(nn.Module):
    """Predicts the padding apart from the words. As a word, it makes BART's states collapse."""

    def __init__(self, positions: int, width: int) -> None:
        super().__init__()
        self.by_position = nn.Parameter((torch.arange(positions) - 0.7 * positions) * 6 / positions)
        self.by_state = nn.Parameter(torch.zeros(width))

    def forward(self, logits: Tensor, states: Tensor, pad: int) -> Tensor:
        """Log-probabilities [B, P, V], with the words sharing what the padding leaves."""
        odds = (F.layer_norm(states, states.shape[-1:]) @ self.by_state).float() + self.by_position
        odds, pad_index = odds[..., None], sent(torch.tensor([pad]), logits.device)
        words = logits.float().index_fill(-1, pad_index, -math.inf).log_softmax(-1)
        return (words + F.logsigmoid(-odds)).index_copy_(-1, pad_index, F.logsigmoid(odds))


class Denoiser(nn.Module):
    # The codebook's whitening, where a cache has it.
    whitening: Tensor | None = None

    def __init__(
        self,
        stack: Stack,
        words: Words,
        frequent_words: int,
        positions: int,
        length: LengthHead | None,
    ) -> None:
        super().__init__()
        self.stack, self.words, self.length = stack, words, length
        self.frequent_words = min(frequent_words, len(words.table))
        width = words.table.shape[1]
        self.level_embedding = nn.Parameter(torch.zeros(_LEVEL_FEATURES, width))
        self.signal_gate = nn.Parameter(torch.ones(()))
        self.source_bonus = nn.Parameter(torch.zeros(()))
        # At level 0 all inputs are alike, and distances alone would hardly tell them apart.
        self.positions = (
            None if stack.knows_positions else nn.Parameter(torch.zeros(positions, width))
        )

    @cached_property
    def _codes(self) -> tuple[Codebook, Tensor]:
        """With the frequent words' codes. Made at first use, when the table has been loaded."""
        codebook = Codebook(self.words.table, self.whitening)
        return codebook, codebook.codes(self.words.table[: self.frequent_words])

    def vocabulary(self, source_ids: Tensor, source_mask: Tensor) -> PlanVocabulary:
        source_ids, source_mask = on_host(source_ids), on_host(source_mask)
        rare = source_ids[source_mask & (source_ids >= self.frequent_words)].unique()
        ids = torch.cat([torch.arange(self.frequent_words), rare])
        in_source = torch.stack(
            [torch.isin(ids, row[mask]) for row, mask in zip(source_ids, source_mask, strict=True)]
        )
        ids, in_source = (sent(each, self.words.table.device) for each in (ids, in_source))
        embeddings = self.words.table.index_select(0, ids)
        is_tied = self.words.outputs is self.words.table
        outputs = embeddings if is_tied else self.words.outputs.index_select(0, ids)
        with in_float32(ids.device):
            codebook, frequent_codes = self._codes
            codes = torch.cat([frequent_codes, codebook.codes(embeddings[self.frequent_words :])])
        allowed = in_source | (ids < self.frequent_words)
        return PlanVocabulary(ids, codes, embeddings, outputs, allowed, in_source)

    def forward(
        self, z: Tensor, levels: Tensor, memory: Memory, vocabulary: PlanVocabulary, task: Tensor
    ) -> Estimate:
        """Estimates the clean tokens from z [B, P, D]. `task` is the direction's embedding."""
        # With unit codes, log p(z | word) is z · code plus a constant.
        if self.training or levels.any():
            likelihood = linear(z, vocabulary.codes)
        else:  # z is zero, so all positions are alike.
            likelihood = z.new_zeros(len(z), 1, len(vocabulary.ids))
        posterior = (likelihood + vocabulary.log_prior()[:, None]).softmax(-1)
        uncertainty = 1 - posterior.square().sum(-1, keepdim=True)
        # The input is the posterior's mean embedding, plus the mask's as far as it is uncertain,
        # because the backbone was pretrained to fill in masks.
        mask = self.words.table[self.words.mask]
        embedded = linear(posterior, vocabulary.embeddings.T) + uncertainty * mask
        start = self.words(torch.tensor(self.words.start, device=z.device)).expand(len(z), -1, -1)
        embedded = (embedded * self.words.scale).expand_as(z)
        embedded = embedded if self.positions is None else embedded + self.positions
        inputs = torch.cat([start, embedded], 1) + task + self._embed(levels)[:, None]
        states = self.stack(inputs, memory=memory)
        states = states[:, -z.shape[1] - 1 : -1]  # As in pretraining, each predicts the next.
        bias = (self.source_bonus * vocabulary.in_source).masked_fill(
            ~vocabulary.allowed, -math.inf
        )
        logits = linear(states, vocabulary.outputs)
        if self.length is None:
            logits = logits + self.signal_gate * likelihood + bias[:, None]
        else:
            logits = self.length(logits + bias[:, None], states, self.words.pad)
            logits = logits + self.signal_gate * likelihood
        return Estimate(logits.float(), states)

    def _embed(self, levels: Tensor) -> Tensor:
        """Interpolate between embeddings of evenly spaced levels."""
        position = levels[:, None] / MAX_LEVEL * (_LEVEL_FEATURES - 1)
        knots = torch.arange(_LEVEL_FEATURES, device=levels.device)
        return (1 - (position - knots).abs()).clamp(min=0) @ self.level_embedding
