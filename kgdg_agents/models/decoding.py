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


def greedy(decoding: Decoding, max_length: int) -> list[list[int]]:
    replies: list[list[int]] = [[] for _ in decoding.sources]
    open_replies = replies
    for _ in range(max_length):
        tokens = decoding.logits().argmax(-1)
        parents = (tokens != decoding.end).nonzero()[:, 0]
        if not len(parents):
            break
        open_replies = [open_replies[parent] for parent in parents.tolist()]
        for reply, token in zip(open_replies, tokens[parents].tolist(), strict=True):
            reply.append(token)
        decoding.advance(parents, tokens[parents])
    return replies
