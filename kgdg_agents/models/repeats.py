"""Keeps a search from saying again what the bot has said."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kgdg_agents.models.decoding import Decoding

Tokens = tuple[int, ...]


class Unrepeated:
    """A `Decoding` in which no reply equals an earlier one, or shares `size` tokens in a row.

    Runs that the document has stay allowed, since a fact may be asked for twice.
    """

    def __init__(
        self,
        decoding: Decoding,
        earlier: Sequence[Sequence[Tokens]],
        documents: Sequence[Tokens],
        size: int,
    ) -> None:
        self.sources, self.end = decoding.sources, decoding.end
        self._decoding, self._earlier, self._size = decoding, earlier, size
        self._barred = [
            {run for reply in replies for run in self._runs(reply)} - set(self._runs(document))
            for replies, document in zip(earlier, documents, strict=True)
        ]
        self._rows: list[tuple[int, Tokens]] = [(source, ()) for source in range(len(earlier))]

    def logits(self) -> Tensor:
        logits = self._decoding.logits()
        for row, (source, written) in enumerate(self._rows):
            ending = written[max(0, len(written) - self._size + 1) :]
            barred = [run[-1] for run in self._barred[source] if run[:-1] == ending]
            logits[row, barred + [self.end] * (written in self._earlier[source])] = -torch.inf
        return logits

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        self._decoding.advance(parents, tokens)
        pairs = zip(
            (self._rows[parent] for parent in parents.tolist()), tokens.tolist(), strict=True
        )
        self._rows = [(source, (*written, token)) for (source, written), token in pairs]

    def _runs(self, tokens: Tokens) -> Iterator[Tokens]:
        return (tokens[start : start + self._size] for start in range(len(tokens) - self._size + 1))
