"""The semantic encoder and next-utterance classifier of sections 4.1 and 4.2, from scratch.

The layers are pre-norm. Linear layers see real tokens only, never padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Context
from kgdg_agents.models.backbones.attention import Packing
from kgdg_agents.models.backbones.causal import LanguageModel
from kgdg_agents.models.dcdial.config import FALSE_REPLIES, Architecture
from kgdg_agents.models.dcdial.inputs import InputLayout, Summary
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import pad

# The attention score that a token starts by giving to a copy of itself.
_SAME_WORD_SCORE = 4.0
# The length of a marker, against that of a word.
_MARKER_SIZE = 0.7
_STARTING_SHARPNESS = 10.0
_WORDS_SAMPLED = 12_000


@dataclass(frozen=True)
class Tokens:
    """States [N, D] of the real tokens, row after row, and the mask [B, S] that places them."""

    states: Tensor
    mask: Tensor

    @cached_property
    def packing(self) -> Packing:
        return Packing.of(self.mask)

    def rows(self) -> tuple[Tensor, ...]:
        return self.states.split(self.mask.sum(1).tolist())


class Attention(nn.Module):
    """Eq. 3 for each head, and the projection W^o."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def start_as_word_matcher(self) -> None:
        """With equal query and key weights, a word attends to words like it from the first step."""
        head_width = self.query.in_features / self.heads
        nn.init.orthogonal_(self.query.weight, gain=(_SAME_WORD_SCORE / head_width**0.5) ** 0.5)
        with torch.no_grad():
            self.key.weight.copy_(self.query.weight)

    def forward(self, asking: Tokens, attended: Tokens) -> Tensor:
        mixed = F.scaled_dot_product_attention(
            asking.packing.split_heads(self.query(asking.states), self.heads),
            attended.packing.split_heads(self.key(attended.states), self.heads),
            attended.packing.split_heads(self.value(attended.states), self.heads),
            attn_mask=attended.packing.visible,
        )
        return self.output(asking.packing.merge_heads(mixed))


class Layer(nn.Module):
    """Self-attention, attention to another sequence if `crosses`, and a feed-forward network."""

    def __init__(
        self, width: int, heads: int, ffn_ratio: int, dropout: float, crosses: bool = False
    ) -> None:
        super().__init__()
        self.own, self.own_norm = Attention(width, heads), nn.LayerNorm(width)
        if crosses:
            self.cross, self.cross_norm = Attention(width, heads), nn.LayerNorm(width)
            self.cross.start_as_word_matcher()
        self.ffn_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, width * ffn_ratio)
        self.contract = nn.Linear(width * ffn_ratio, width)
        self.dropout = nn.Dropout(dropout)

    def start_as_identity(self) -> None:
        attentions = [child for child in self.children() if isinstance(child, Attention)]
        for linear in (self.contract, *(attention.output for attention in attentions)):
            nn.init.zeros_(linear.weight)
            nn.init.zeros_(linear.bias)

    def forward(self, tokens: Tokens, other: Tokens | None = None) -> Tokens:
        states, mask = tokens.states, tokens.mask
        normal = Tokens(self.own_norm(states), mask)
        states = states + self.dropout(self.own(normal, normal))
        if other is not None:
            states = states + self.dropout(self.cross(Tokens(self.cross_norm(states), mask), other))
        states = states + self.dropout(self.contract(self.expand(self.ffn_norm(states)).relu()))
        return Tokens(states, mask)


class Stack(nn.Module):
    def __init__(self, layers: list[Layer], width: int) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tokens, other: Tokens | None = None) -> Tokens:
        for layer in self.layers:
            tokens = layer(tokens, other)
        return Tokens(self.norm(tokens.states), tokens.mask)


class NextUtteranceClassifier(nn.Module):
    def __init__(self, layer: Layer, width: int) -> None:
        super().__init__()
        self.stack = Stack([layer], width)
        # The token types of Y_T and of the reply, and CLS.
        self.markers = nn.Parameter(torch.empty(3, width))
        self.true_or_false = nn.Linear(width, 2)
        self._start_by_measuring_overlap(layer, width)

    def forward(self, summaries: Sequence[Tensor], replies: Sequence[Tensor]) -> Tensor:
        """Logits [B, 2], false then true, that each embedded reply follows its Y_T."""
        summary_type, reply_type, cls = self.markers
        rows = [  # Eq. 4
            torch.cat([summary + summary_type, reply + reply_type, cls[None]])
            for summary, reply in zip(summaries, replies, strict=True)
        ]
        _, mask = pad([[0] * len(row) for row in rows], 0, cls.device)
        states = self.stack(Tokens(torch.cat(rows), mask)).rows()
        # In a single layer, only the reply's own positions can compare it with Y_T. CLS cannot.
        pooled = [row[len(y) :].mean(0) for row, y in zip(states, summaries, strict=True)]
        with in_float32(cls.device):
            return self.true_or_false(torch.stack(pooled).float())  # Eq. 5

    @torch.no_grad()
    def _start_by_measuring_overlap(self, layer: Layer, width: int) -> None:
        """Start as a measure of how much attention the reply's words pay to like words in Y_T.

        From random weights, training can sit near chance for epochs before it finds this.
        """
        direction = torch.randn(width)
        direction = F.normalize(direction - direction.mean(), dim=0)
        along = torch.outer(direction, direction)
        sides = torch.tensor([1.0, -1.0, -1.0])
        self.markers.copy_(torch.outer(sides, direction) * _MARKER_SIZE * width**0.5)

        # Words are matched blind to the markers, and only the markers are passed on.
        attention = layer.own
        layer.start_as_identity()
        attention.start_as_word_matcher()
        blind = attention.query.weight @ (torch.eye(width) - along) * math.hypot(1, _MARKER_SIZE)
        attention.query.weight.copy_(blind)
        attention.key.weight.copy_(blind)
        nn.init.eye_(attention.value.weight)
        attention.output.weight.copy_(along)

        head = self.true_or_false
        head.weight.copy_(
            torch.stack([0 * direction, direction]) * _STARTING_SHARPNESS / width**0.5
        )
        # Unrelated words get the odds of a reply that is drawn at random.
        false, true = self.eval()(*torch.randn(2, 16, 12, width)).mean(0)
        head.bias[1] -= true - false + math.log(FALSE_REPLIES)
        self.train()


class WhitenedWords:
    """The decoder's frozen word embeddings, with zero mean and unit covariance.

    A language model's embeddings crowd into a narrow cone, where every word resembles every other.
    """

    def __init__(self, language: LanguageModel) -> None:
        self._language = language

    @cached_property
    def _mean_and_whitening(self) -> tuple[Tensor, Tensor]:
        """Computed at first use, by when a model file has filled the table."""
        size, device = self._language.vocabulary_size, self._language.device
        ids = torch.arange(0, size, max(1, size // _WORDS_SAMPLED), device=device)
        words = self._language.embed(ids).cpu().double()
        variances, axes = torch.linalg.eigh(words.T.cov())
        variances = variances.clamp(min=1e-3 * variances.median().item())
        whitening = (axes * variances.rsqrt()) @ axes.T
        return words.mean(0).float().to(device), whitening.float().to(device)

    def __call__(self, ids: Tensor) -> Tensor:
        with in_float32(ids.device):
            mean, whitening = self._mean_and_whitening
            return (self._language.embed(ids) - mean) @ whitening


class SemanticEncoder(nn.Module):
    """All that stage 1 trains. The layers start as the identity, so Y_T starts as U_T's words."""

    def __init__(
        self,
        words: Callable[[Tensor], Tensor],
        word_width: int,
        layout: InputLayout,
        architecture: Architecture,
        dropout: float,
    ) -> None:
        super().__init__()
        width = architecture.encoder_width
        shape = (width, architecture.encoder_heads, architecture.encoder_ffn_ratio, dropout)

        def stack(crosses: bool) -> Stack:
            layers = [Layer(*shape, crosses) for _ in range(architecture.encoder_layers)]
            for layer in layers:
                layer.start_as_identity()
            return Stack(layers, width)

        self._words, self._layout, self.width = words, layout, width
        self._documents: LruCache[Tokens] = LruCache()
        self.resize: nn.Module = nn.Identity()
        if width != word_width:
            self.resize = nn.Linear(word_width, width, bias=False)
            nn.init.orthogonal_(self.resize.weight, gain=max(1, width / word_width) ** 0.5)
        self.dropout = nn.Dropout(dropout)
        self.utterance_attention, self.document_attention = stack(False), stack(False)
        self.context_attention, self.knowledge_attention = stack(True), stack(True)

        self.classifier = NextUtteranceClassifier(Layer(*shape), width)

    def embed(self, rows: Sequence[Sequence[int]]) -> Tokens:
        """Eq. 2."""
        ids, mask = pad(rows, 0, next(self.parameters()).device)
        return Tokens(self.dropout(self.resize(self._words(ids[mask].long()))), mask)

    def forward(self, contexts: Sequence[Context], recalls: bool) -> list[Summary]:
        """Each row's Y_T [len(U_T), width]. This form recalls no words."""
        backgrounds = list(map(self._layout.background, contexts))
        earlier = self.utterance_attention(self.embed([b.earlier for b in backgrounds]))
        last = self.utterance_attention(self.embed([b.last for b in backgrounds]))
        documents = self._read_documents(tuple(b.documents for b in backgrounds))
        summaries = self.knowledge_attention(self.context_attention(last, earlier), documents)
        return list(map(Summary, summaries.rows()))

    def train(self, mode: bool = True) -> "SemanticEncoder":
        if mode:
            self._documents.clear()
        return super().train(mode)

    def _read_documents(self, rows: tuple[tuple[int, ...], ...]) -> Tokens:
        def read() -> Tokens:
            return self.document_attention(self.embed(rows))

        in_a_chat = len(rows) == 1 and not (self.training or torch.is_grad_enabled())
        return self._documents.by_value(rows, read) if in_a_chat else read()

    def classify(self, summaries: Sequence[Summary], replies: Sequence[Sequence[str]]) -> Tensor:
        """Logits [B, replies, 2], false then true, that each reply follows its Y_T."""
        states = [y.states for y, group in zip(summaries, replies, strict=True) for _ in group]
        embedded = self.embed([self._layout.candidate(text) for group in replies for text in group])
        return self.classifier(states, embedded.rows()).unflatten(0, (len(summaries), -1))
