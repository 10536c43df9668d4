"""Causal layers as graphs, over a `KeyValueCache` that stays outside them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from kgdg_agents.models.backbones.attention import KeyValueCache
from kgdg_agents.models.runtime.int8.graph import CONTRIB, Graph, attention_bias

# Adds layers to a graph, and names their last states. It is given their self-attention, as a
# function of a layer's queries, keys and values side by side.
Layers = Callable[[Graph, Callable[[str], str]], str]
Inputs = Mapping[str, np.ndarray]

# The attention kernel takes only multiples of this.
HEAD_WIDTH_UNIT = 8


class CausalLayers:
    """Two graphs: one for any tokens, and a leaner one for the next token of a single reply."""

    def __init__(self, layers: Layers, heads: int, width: int) -> None:
        self._heads, self._head_width = heads, width // heads
        self._any, self._one = (self._compile(layers, Graph(one)) for one in (False, True))

    def __call__(
        self,
        embeddings: Tensor,
        cache: KeyValueCache,
        mask: Tensor | None,
        tail: int,
        by_row: Callable[[], Inputs] = dict,
    ) -> Tensor:
        """States for the last `tail` tokens. `mask` [B, S] covers cached and new tokens.

        `by_row` gives the layers' other inputs, which must not change while the cache lasts.
        """
        rows, count, width = embeddings.shape
        store = cache.reserve((rows, self._heads, count, self._head_width), _allocate)
        cache.length += count
        if rows == count == 1 and (mask is None or mask.all()):
            if cache.replay is None or cache.replay.store is not store:
                cache.replay = _NextToken(self._one, store, by_row())
            return cache.replay(embeddings, cache.length)

        seen = torch.ones(rows, cache.length, dtype=torch.bool) if mask is None else mask
        given = {
            "embeddings": embeddings.numpy(),
            "bias": attention_bias(seen[:, None, None].expand(-1, 1, count, -1)),
            "last": np.full(rows, cache.length - 1, np.int32),
            **by_row(),
        }
        shared = {"length": np.array([cache.length], np.int32), "start": np.array([-tail])}
        states = np.empty((rows, tail, width), np.float32)
        # The kernel takes several new tokens for only one row at a time.
        for part in [slice(None)] if count == 1 else [slice(r, r + 1) for r in range(rows)]:
            inputs = {name: np.ascontiguousarray(value[part]) for name, value in given.items()}
            _bind(self._any, states[part], store[:, part], inputs | shared)()
        return torch.from_numpy(states)

    def _compile(self, layers: Layers, graph: Graph) -> Graph:
        """Attention is one kernel, which writes the new keys and values into the store itself."""
        lengths = [graph.input(name, TensorProto.INT32) for name in ("last", "length")]
        bias = [] if graph.one_token else ["", "", "", graph.input("bias")]
        heads = {"num_heads": self._heads, "kv_num_heads": self._heads, "domain": CONTRIB}
        written: list[str] = []

        def attend(projected: str) -> str:
            past = [graph.input(f"past{len(written) + part}") for part in range(2)]
            given = (projected, "", "", *past, *lengths, *bias)
            mixed, *present = graph.ops("GroupQueryAttention", 3, *given, **heads)
            written.extend(present)
            return mixed

        return graph.compile(layers(graph, attend), *written)


class _NextToken:
    """Binds some fifty arrays once for a reply, rather than for each of its tokens."""

    def __init__(self, graph: Graph, store: Tensor, others: Inputs) -> None:
        self.store, width = store, store.shape[2] * store.shape[4]
        self._embeddings, self._states = np.empty((2, 1, 1, width), np.float32)
        self._last, self._length = np.empty((2, 1), np.int32)
        inputs = {"embeddings": self._embeddings, "last": self._last, "length": self._length}
        self._run = _bind(graph, self._states, store, {**inputs, **others})

    def __call__(self, embeddings: Tensor, length: int) -> Tensor:
        self._embeddings[:] = embeddings.numpy()
        self._last[0], self._length[0] = length - 1, length
        self._run()
        return torch.from_numpy(self._states.copy())


def _bind(graph: Graph, states: np.ndarray, store: Tensor, inputs: Inputs) -> Callable[[], None]:
    past = {f"past{index}": part for index, part in enumerate(store.numpy())}
    return graph.bind([states, *past.values()], {**inputs, **past})


def _allocate(shape: Sequence[int]) -> Tensor:
    """NumPy asks for huge pages, which are much faster to touch for the first time."""
    return torch.from_numpy(np.empty(shape, np.float32))
