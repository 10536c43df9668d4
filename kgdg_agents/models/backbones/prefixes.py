"""Attention on a CPU, for rows that start alike and for rows of very different lengths."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor

from kgdg_agents.models.backbones.attention import attend
from kgdg_agents.models.runtime.precision import in_float32


class PrefixTree:
    """Lays rows end to end, each without the start that an earlier row has too.

    Under causal attention, tokens that follow the same tokens have the same states.
    """

    def __init__(self, rows: Sequence[Sequence[Hashable]]) -> None:
        children: dict[tuple[int, Hashable], int] = {}
        # Where each token of each row lies, and how many of a row's tokens earlier rows hold.
        self.places: list[list[int]] = []
        self.shared: list[int] = []
        cuts = {0}
        for row in rows:
            before, places = len(children), [-1]
            for token in row:
                places.append(children.setdefault((places[-1], token), len(children)))
            shared = len(row) - (len(children) - before)
            self.places.append(places[1:])
            self.shared.append(shared)
            cuts |= {places[shared] + 1, len(children)}
        # A node is a stretch of tokens with no branch inside.
        nodes = {start: node for node, start in enumerate(sorted(cuts))}
        self._sizes = [end - start for start, end in pairwise(nodes)]
        self._paths = [[nodes[place] for place in row if place in nodes] for row in self.places]
        self._own = [len(row) - shared for row, shared in zip(rows, self.shared, strict=True)]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """From [1, heads, N, width] to [N, D]."""
        # Split once, since the gradient of each slice would be as large as the whole.
        nodes = keys.split(self._sizes, 2), values.split(self._sizes, 2)
        mixed = []
        for own, path in zip(queries.split(self._own, 2), self._paths, strict=True):
            if own.shape[2]:
                keys, values = (torch.cat([part[node] for node in path], 2) for part in nodes)
                mixed.append(_attend_row(own, keys, values))
        return torch.cat(mixed)


class UnpaddedRows:
    """Attends a row at a time, so that padding costs nothing. Each row's tokens must adjoin."""

    def __init__(self, whole: Tensor, count: int) -> None:
        """`whole` [B, S] masks all tokens, of which the last `count` are new."""
        earlier, self._rows = whole.shape[1] - count, []
        for start, size in zip(whole.byte().argmax(1).tolist(), whole.sum(1).tolist(), strict=True):
            new = slice(max(start - earlier, 0), start + size - earlier)
            self._rows.append((new, slice(start, start + size)))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """From [B, heads, T, width] to packed [N, D]."""
        rows = zip(queries.to(keys.dtype).split(1), keys, values, self._rows, strict=True)
        with in_float32(keys.device):  # Autocast would convert an fp32 cache at every step.
            mixed = [
                _attend_row(q[:, :, new], k[None, :, seen], v[None, :, seen])
                for q, k, v, (new, seen) in rows
            ]
        return torch.cat(mixed)


def _attend_row(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The queries are those of the last keys."""
    count, length = queries.shape[2], keys.shape[2]
    sight = None
    if count > 1:
        sight = _causal_bias(1 << length.bit_length(), queries.dtype)[
            length - count : length, :length
        ]
    return attend(queries, keys, values, sight, None, count == length)[0].transpose(0, 1).flatten(1)


@lru_cache
def _causal_bias(size: int, dtype: torch.dtype) -> Tensor:
    """Adding it to scores takes a third of the time of masking them."""
    return torch.full((size, size), -torch.inf, dtype=dtype).triu(1)
