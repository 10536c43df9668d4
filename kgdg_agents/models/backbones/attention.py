"""What our own forward passes share: packed tokens, the key-value cache, and attention."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import indices_of, on_host

KeyValues = tuple[Tensor, Tensor]  # each [B, heads, length, D / heads]

# Room for most replies, so that writing one seldom moves the cache.
_SPARE_POSITIONS = 32


class Packing:
    """Moves between padded [B, T, ...] and packed [N, ...], so linear layers see no padding."""

    def __init__(self, rows: int, length: int, mask: Tensor | None = None) -> None:
        self._shape = (rows, length)
        self._indices = None if mask is None else indices_of(mask)
        # An attention mask over these tokens. None allows a faster kernel.
        self.visible = None if mask is None else mask[:, None, None, :]

    @classmethod
    def of(cls, mask: Tensor) -> "Packing":
        return cls(len(mask), mask.shape[1], None if on_host(mask).all() else mask)

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self._indices is None else flat.index_select(0, self._indices)

    def unpack(self, packed: Tensor) -> Tensor:
        if self._indices is not None:
            zeros = packed.new_zeros(self._shape[0] * self._shape[1], *packed.shape[1:])
            packed = zeros.index_copy_(0, self._indices, packed)
        return packed.view(*self._shape, *packed.shape[1:])

    def split_heads(self, packed: Tensor, heads: int) -> Tensor:
        """[N, D] to [B, heads, T, D / heads]."""
        return self.unpack(packed).view(*self._shape, heads, -1).transpose(1, 2)

    def merge_heads(self, mixed: Tensor) -> Tensor:
        return self.pack(mixed.transpose(1, 2)).flatten(1)


class KeyValueCache:
    """All layers' keys and values so far, in one tensor that is written in place."""

    def __init__(self, layers: int) -> None:
        self.layers, self.length = layers, 0
        self.store: Tensor | None = None  # [2 * layers, B, heads, room, D / heads]
        self.replay: Any = None  # A prepared run of the next token, and the store that it is for.
        self._is_shared = False

    def reserve(self, new: Sequence[int], allocate: Callable[[Sequence[int]], Tensor]) -> Tensor:
        """The store, with room to write keys of that shape."""
        (rows, heads, count, width), old, length = new, self.store, self.length
        if old is not None and length + count <= old.shape[3] and not self._is_shared:
            return old
        store = allocate((2 * self.layers, rows, heads, length + count + _SPARE_POSITIONS, width))
        if old is not None:
            store[:, :, :, :length] = old[:, :, :, :length]
        store[:, :, :, length + count :] = 0  # A mask would not hide a stray NaN.
        self.store, self._is_shared = store, False
        return store

    def append(self, layer: int, keys: Tensor, values: Tensor) -> KeyValues:
        """All of that layer's, with the new ones. Raise `length` once every layer has had them."""
        start, count = self.length, keys.shape[2]
        store = self.reserve(keys.shape, keys.new_empty)
        all_keys, all_values = store[2 * layer], store[2 * layer + 1]
        all_keys.narrow(2, start, count).copy_(keys)
        all_values.narrow(2, start, count).copy_(values)
        return all_keys.narrow(2, 0, start + count), all_values.narrow(2, 0, start + count)

    def fork(self) -> "KeyValueCache":
        """A cache that goes on from here, and copies the store when it first writes."""
        forked = copy.copy(self)
        forked._is_shared = True
        return forked

    def rows(self, index: Tensor) -> "KeyValueCache":
        """Those rows. This cache is used up, and so are forks that have not written yet."""
        assert self.store is not None
        chosen, rows = KeyValueCache(self.layers), index.tolist()
        chosen.length = self.length
        if self._is_shared or any(old < new for new, old in enumerate(rows)):
            chosen.store = self.store[:, index].contiguous()
            return chosen
        # Rows only move up, so none is overwritten before it is read.
        written = self.store[:, :, :, : self.length]
        for new, old in enumerate(rows):
            if new != old:
                written[:, new] = written[:, old]
        chosen.store = self.store[:, : len(rows)]
        return chosen


def causal_mask(count: int, earlier: int, device: torch.device) -> Tensor | None:
    """What each of `count` new tokens may see, after `earlier` ones. One token sees all."""
    if count == 1:
        return None
    return torch.ones(count, earlier + count, dtype=torch.bool, device=device).tril(earlier)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None,
    scale: float | None = None,
    is_causal: bool = False,
) -> Tensor:
    """Dot-product attention over [B, heads, T, width]. `attn_mask` is boolean, or a bias.

    `is_causal` says that it is the causal mask and no more, for which there is a faster kernel.
    """
    is_bf16 = queries.is_cpu and queries.dtype == torch.bfloat16
    if is_bf16 and (queries.requires_grad or keys.is_contiguous()):
        # The fused kernel is much slower there, above all in its backward pass.
        scores = (queries * (scale or queries.shape[-1] ** -0.5)) @ keys.mT
        if attn_mask is not None and attn_mask.is_floating_point():
            scores = scores + attn_mask
        elif attn_mask is not None:  # A sum is much faster than `where`, and has no backward pass.
            scores += torch.where(attn_mask, 0, -torch.inf).to(scores.dtype)
        return scores.softmax(-1) @ values
    attn_mask = None if is_causal else attn_mask
    return F.scaled_dot_product_attention(
        queries, keys, values, attn_mask, 0.0, is_causal, scale=scale
    )


class PrefixTree:
    """Lays rows end to end, each without the start that an earlier row has too.

    Under causal attention, tokens that follow the same tokens have the same states.
    """

    def __init__(self, rows: Sequence[Sequence[Hashable]]) -> None:
        children: dict[tuple[int, Hashable], int] = {}
        # Where each token of each row lies, and how many of a row's tokens earlier rows hold.
        self.indices: list[list[int]] = []
        self.shared: list[int] = []
        cuts = {0}
        for row in rows:
            before, indices = len(children), [-1]
            for token in row:
                indices.append(children.setdefault((indices[-1], token), len(children)))
            shared = len(row) - (len(children) - before)
            self.indices.append(indices[1:])
            self.shared.append(shared)
            cuts |= {indices[shared] + 1, len(children)}
        # A node is a stretch of tokens with no branch inside.
        nodes = {start: node for node, start in enumerate(sorted(cuts))}
        self._sizes = [end - start for start, end in pairwise(nodes)]
        self._paths = [[nodes[at] for at in row if at in nodes] for row in self.indices]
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
    attn_mask = None
    if count > 1:
        attn_mask = _causal_bias(1 << length.bit_length(), queries.dtype)[
            length - count : length, :length
        ]
    return (
        attend(queries, keys, values, attn_mask, None, count == length)[0]
        .transpose(0, 1)
        .flatten(1)
    )


@lru_cache
def _causal_bias(size: int, dtype: torch.dtype) -> Tensor:
    """Adding it to scores takes a third of the time of masking them."""
    return torch.full((size, size), -torch.inf, dtype=dtype).triu(1)


def run_layer(layer: Callable[..., Tensor], *inputs: Any, recomputes: bool) -> Tensor:
    if recomputes and torch.is_grad_enabled():
        return checkpoint(layer, *inputs, use_reentrant=False)
    return layer(*inputs)
