"""Fits a document into a token budget, by keeping the sentences that suit the conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.models.backbones import Tokenizer
from kgdg_agents.models.sentence_encoder import SentenceEncoder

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


class DocumentCutter:
    def __init__(self, tokenizer: Tokenizer, sentences: SentenceEncoder, longest: int) -> None:
        self._encode, self._sentences, self._longest = tokenizer.encode, sentences, longest

    def cut(self, pool: Sequence[Piece], context: Context, budget: int) -> Excerpt:
        """Each line also costs one token, for the line break before it."""
        pieces = list({(piece.text, piece.title): piece for piece in pool}.values())
        whole = {piece: self._encode(piece.text) for piece in pieces}
        kept = whole
        if sum(self._costs(whole)) > budget:
            longest = min(self._longest, budget - 1)
            ranked = {piece: whole[piece][:longest] for piece in self._ranked(pieces, context)}
            count = sum(total <= budget for total in accumulate(self._costs(ranked)))
            chosen = set(list(ranked)[: max(count, 1)])
            kept = {piece: ranked[piece] for piece in pieces if piece in chosen}
        lines = self._lines(kept)
        if sum(len(line) + 1 for line in lines) > budget:  # No room for the one sentence's title.
            lines = tuple(kept.values())
        tokens_cut = sum(map(len, whole.values())) - sum(map(len, kept.values()))
        return Excerpt(tuple(kept), lines, tokens_cut)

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

    def _ranked(self, pieces: list[Piece], context: Context) -> list[Piece]:
        """Most relevant first. The reply plays no part, so training cuts as inference does."""
        recent = [turn.text for turn in context.turns[::-1][: len(_TURN_WEIGHTS)]]
        said = self._sentences([context.topic, *recent])
        query = said.new_tensor([_TOPIC_WEIGHT, *_TURN_WEIGHTS[: len(recent)]]) @ said
        scores = self._sentences([piece.text for piece in pieces]) @ query
        scores += _TITLE_WEIGHT * self._sentences([piece.title for piece in pieces]) @ query
        return [pieces[i] for i in torch.argsort(scores, descending=True, stable=True).tolist()]
