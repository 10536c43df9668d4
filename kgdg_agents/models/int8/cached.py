"""Causal self-attention in a graph, over a `KeyValueCache` that stays outside it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from kgdg_agents.models.attention import KeyValueCache
from kgdg_agents.models.int8.graph import Graph, attention_bias


class CachedGraph:
    """The graph reads the whole cache, with the spare room masked, and returns what to add."""

    def __init__(self, heads: int, width: int) -> None:
        self.graph = Graph()
        self._heads, self._head_width = heads, width // heads
        self._new: list[str] = []

    def attend(self, projected: str) -> str:
        """One more layer's attention, from its queries, keys and values side by side."""
        graph = self.graph
        queries, *new = graph.heads(projected, self._heads, 3)
        past = [graph.input(f"past{len(self._new) + index}") for index in range(2)]
        self._new += new
        return graph.attend(queries, [past, new], graph.input("bias"), self._head_width)

    def compile(self, states: str) -> None:
        self._run = self.graph.compile(states, self.graph.op("Concat", *self._new, axis=0))

    def __call__(
        self,
        embeddings: Tensor,
        cache: KeyValueCache,
        mask: Tensor | None,
        inputs: Mapping[str, np.ndarray],
    ) -> Tensor:
        """`mask` [B, S] covers the cached tokens and the new ones."""
        (rows, count, _), start = embeddings.shape, cache.length
        if cache.store is None:  # One masked position, since the graph cannot read none.
            store = np.zeros((len(self._new), rows, self._heads, 1, self._head_width), np.float32)
        else:
            store = cache.store.numpy()
        capacity = store.shape[3]
        visible = np.zeros((rows, 1, count, capacity + count), bool)
        visible[..., :start], visible[..., capacity:] = True, np.tri(count, dtype=bool)
        if mask is not None:
            real = mask.numpy()[:, None, None]
            visible[..., :start] &= real[..., :start]
            visible[..., capacity:] &= real[..., start:]
        states, new = self._run(
            {
                "embeddings": embeddings.numpy(),
                "bias": attention_bias(torch.from_numpy(visible)),
                "sizes": np.array([capacity, count]),
                **{f"past{index}": part for index, part in enumerate(store)},
                **inputs,
            }
        )
        new = new.unflatten(0, (-1, rows))
        cache.reserve(new.shape[1:], _allocate).narrow(3, start, count).copy_(new)
        cache.length += count
        return states


def _allocate(shape: Sequence[int]) -> Tensor:
    """NumPy asks for huge pages, which are much faster to touch for the first time."""
    return torch.from_numpy(np.empty(shape, np.float32))
