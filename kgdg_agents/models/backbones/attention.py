"""What our own forward passes share: leaving out padding, and keeping keys and values."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.models.tensors import indices_of, on_host

KeyValues = tuple[Tensor, Tensor]  # each [B, heads, length, D / heads]

# Room for most replies, so that writing one seldom moves the cache.
_SPARE_POSITIONS = 32


class Packing:
    """Moves between padded [B, T, ...] and packed [N, ...], so linear layers see no padding."""

    def __init__(self, rows: int, length: int, mask: Tensor | None = None) -> None:
        self._shape = (rows, length)
        self._places = None if mask is None else indices_of(mask)
        # An attention mask over these tokens. None allows a faster kernel.
        self.visible = None if mask is None else mask[:, None, None, :]

    @classmethod
    def of(cls, mask: Tensor) -> "Packing":
        return cls(len(mask), mask.shape[1], None if on_host(mask).all() else mask)

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self._places is None else flat.index_select(0, self._places)

    def unpack(self, packed: Tensor) -> Tensor:
        if self._places is not None:
            zeros = packed.new_zeros(self._shape[0] * self._shape[1], *packed.shape[1:])
            packed = zeros.index_copy_(0, self._places, packed)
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
        if self._is_shared or rows != sorted(set(rows)):
            chosen.store = self.store[:, index].contiguous()
            return chosen
        # Finished replies drop out, and the rest close ranks.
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
    sight: Tensor | None,
    scale: float | None = None,
    is_causal: bool = False,
) -> Tensor:
    """Dot-product attention over [B, heads, T, width]. `sight` is a mask, or is added to scores.

    `is_causal` says that it is the causal mask and no more, for which there is a faster kernel.
    """
    is_bf16 = queries.is_cpu and queries.dtype == torch.bfloat16
    if is_bf16 and (queries.requires_grad or keys.is_contiguous()):
        # The fused kernel is much slower there, above all in its backward pass.
        scores = (queries * (scale or queries.shape[-1] ** -0.5)) @ keys.mT
        if sight is not None and sight.is_floating_point():
            scores = scores + sight
        elif sight is not None:  # A sum is much faster than `where`, and has no backward pass.
            scores += torch.where(sight, 0, -torch.inf).to(scores.dtype)
        return scores.softmax(-1) @ values
    sight = None if is_causal else sight
    return F.scaled_dot_product_attention(queries, keys, values, sight, 0.0, is_causal, scale=scale)
