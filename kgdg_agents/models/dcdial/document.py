"""Fits a document into a token budget, by keeping the sentences that suit the conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.precision import in_float32

_TITLE_TOKENS = 16
# What each part counts in the search for sentences. Turns go from the latest backwards.
_TURN_WEIGHTS = (1.0, 0.4, 0.3)
_TOPIC_WEIGHT = 0.5
_TITLE_WEIGHT = 0.3


@dataclass(frozen=True)
class Excerpt:
    """The pieces that were kept, and their tokens: a line for each, under a line for its title."""

    pieces: tuple[Piece, ...]
    lines: tuple[tuple[int, ...], ...]
    tokens_cut: int


@dataclass
class _Document:
    """A pool's distinct pieces, with what cutting needs of them at every turn."""

    tokens: dict[Piece, tuple[int, ...]]
    cost: int
    length: int
    sentences: SentenceEncoder

    @cached_property
    def pieces(self) -> list[Piece]:
        return list(self.tokens)

    @cached_property
    def vectors(self) -> Tensor:
        vectors = self.sentences.on_host([piece.text for piece in self.pieces])
        titles = self.sentences.on_host([piece.title for piece in self.pieces])
        return vectors.add_(titles, alpha=_TITLE_WEIGHT)


class DocumentCutter:
    def __init__(self, tokenizer: Tokenizer, sentences: SentenceEncoder, longest: int) -> None:
        self._encode, self._sentences, self._longest = tokenizer.encode, sentences, longest
        self._documents: LruCache[_Document] = LruCache()

    def cut(
        self, pool: tuple[Piece, ...], context: Context, budget: int, whole: int = 0
    ) -> Excerpt:
        """Up to `whole` tokens stay uncut. Each line also costs one, for the break before it."""
        document = self._documents.by_identity(pool, lambda: self._read(pool))
        kept = document.tokens
        if document.cost > (whole := max(budget, whole)):
            pieces, longest = document.pieces, min(self._longest, budget - 1)
            best = self._ranked(document, context)[:budget].tolist()
            ranked = {pieces[i]: document.tokens[pieces[i]][:longest] for i in best}
            count = sum(total <= budget for total in accumulate(self._costs(ranked)))
            kept = {pieces[i]: ranked[pieces[i]] for i in sorted(best[: max(count, 1)])}
        lines = self._lines(kept)
        if sum(len(line) + 1 for line in lines) > whole:  # No room for the one sentence's title.
            lines = tuple(kept.values())
        return Excerpt(tuple(kept), lines, document.length - sum(map(len, kept.values())))

    def best(self, context: Context, count: int) -> list[Piece]:
        document = self._documents.by_identity(context.pool, lambda: self._read(context.pool))
        if len(document.pieces) <= count:
            return document.pieces
        return [document.pieces[i] for i in self._ranked(document, context)[:count].tolist()]

    def _read(self, pool: Sequence[Piece]) -> _Document:
        distinct = {(piece.text, piece.title): piece for piece in pool}.values()
        tokens = {piece: self._encode(piece.text) for piece in distinct}
        length = sum(map(len, tokens.values()))
        return _Document(tokens, sum(self._costs(tokens)), length, self._sentences)

    def _title(self, title: str) -> tuple[int, ...]:
        return self._encode(title)[:_TITLE_TOKENS]

    def _costs(self, sentences: dict[Piece, tuple[int, ...]]) -> list[int]:
        costs, titles = [], {""}
        for piece, ids in sentences.items():
            heading = 0 if piece.title in titles else len(self._title(piece.title)) + 1
            costs.append(heading + len(ids) + 1)
            titles.add(piece.title)
        return costs

    def _lines(self, sentences: dict[Piece, tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
        sections: dict[str, list[tuple[int, ...]]] = {"": []}
        for piece, ids in sentences.items():
            sections.setdefault(piece.title, [self._title(piece.title)]).append(ids)
        return tuple(line for section in sections.values() for line in section)

    def _ranked(self, document: _Document, context: Context) -> Tensor:
        """Most relevant first. The reply plays no part, so training cuts as inference does."""
        recent = [turn.text for turn in context.turns[::-1][: len(_TURN_WEIGHTS)]]
        said = self._sentences.on_host([context.topic, *recent])
        with in_float32(said.device):
            query = said.new_tensor([_TOPIC_WEIGHT, *_TURN_WEIGHTS[: len(recent)]]) @ said
            return torch.argsort(document.vectors @ query, descending=True, stable=True)
