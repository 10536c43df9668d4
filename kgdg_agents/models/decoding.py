"""What a left-to-right decoder offers a search, and the simplest search."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor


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
            if block_ngram > 0 and (repeats := _repeats(reply, block_ngram)):
                logits[row, repeats] = -torch.inf
        chosen = logits.argmax(-1).tolist()
        rows = [row for row, token in enumerate(chosen) if token != decoding.end]
        for row in rows:
            open_replies[row].append(chosen[row])
        if not rows or length == max_length - 1:
            break
        open_replies = [open_replies[row] for row in rows]
        parents, tokens = torch.tensor([rows, [chosen[row] for row in rows]], device=scores.device)
        decoding.advance(parents, tokens)
    return replies


def _repeats(reply: list[int], size: int) -> list[int]:
    """The tokens that would complete an n-gram that the reply already has."""
    starts = range(len(reply) - size + 1)
    ending = reply[len(starts) :]
    return [
        reply[start + size - 1] for start in starts if reply[start : start + size - 1] == ending
    ]
