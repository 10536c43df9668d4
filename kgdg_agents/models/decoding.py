"""What a left-to-right decoder offers a search, greedy search, and the blocking of repeats."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

Tokens = tuple[int, ...]


class Decoding(Protocol):
    """A batch of replies in progress."""

    sources: Sequence[Sequence[int]]
    end: int

    def logits(self) -> Tensor:
        """Scores [rows, V] for the next token."""

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        """Replace the rows: each new one is row `parents[i]` followed by `tokens[i]`."""


# Returns each row's tokens, without the end token. Each row has its own random generator.
Search = Callable[[Decoding, Sequence[torch.Generator]], list[list[int]]]


def keeps_rows(parents: Tensor, rows: int) -> bool:
    return parents.tolist() == list(range(rows))


def greedy(
    decoding: Decoding, max_length: int, min_length: int = 0, block_ngram: int = 0
) -> list[list[int]]:
    """No reply ends before `min_length`, or has the same `block_ngram` tokens in a row twice."""
    replies: list[list[int]] = [[] for _ in decoding.sources]
    open_replies = replies
    for length in range(max_length):
        scores = decoding.logits()
        logits = scores.detach().cpu().numpy()  # NumPy finds a maximum ten times as fast.
        if length < min_length:
            logits[:, decoding.end] = -torch.inf
        for row, reply in enumerate(open_replies):
            if block_ngram > 0 and (repeats := repeating_tokens(reply, block_ngram)):
                logits[row, repeats] = -torch.inf
        chosen = logits.argmax(-1).tolist()
        rows = _compacted([token != decoding.end for token in chosen])
        for row in rows:
            open_replies[row].append(chosen[row])
        if not rows or length == max_length - 1:
            break
        open_replies = [open_replies[row] for row in rows]
        parents, tokens = torch.tensor([rows, [chosen[row] for row in rows]], device=scores.device)
        decoding.advance(parents, tokens)
    return replies


def _compacted(is_open: Sequence[bool]) -> list[int]:
    """The open rows, with the last ones in the places of finished ones, so that few caches move."""
    rows = [row for row, goes_on in enumerate(is_open) if goes_on]
    return [row if is_open[row] else rows.pop() for row in range(len(rows))]


def repeating_tokens(reply: Sequence[int], size: int) -> list[int]:
    """The tokens that would complete an n-gram that the reply already has."""
    starts = range(len(reply) - size + 1)
    ending = reply[len(starts) :]
    return [
        reply[start + size - 1] for start in starts if reply[start : start + size - 1] == ending
    ]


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
