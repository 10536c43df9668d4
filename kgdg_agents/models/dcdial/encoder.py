"""The semantic-oriented encoder as section 4.1 has it, which learns from scratch."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from kgdg_agents.dialogue import Context
from kgdg_agents.models.backbones.causal import LanguageModel
from kgdg_agents.models.dcdial.classifier import NextUtteranceClassifier
from kgdg_agents.models.dcdial.config import Architecture
from kgdg_agents.models.dcdial.inputs import Layout
from kgdg_agents.models.dcdial.layers import Layer, Stack, Tokens
from kgdg_agents.models.dcdial.summary import Summary
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import pad

_WORDS_SAMPLED = 12_000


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
        layout: Layout,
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
