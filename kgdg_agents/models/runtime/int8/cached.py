"""Causal layers as graphs, over a `KeyValueCache` that stays outside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    key_heads: int
    head_width: int


class CausalLayers:
    """Two graphs: one for any tokens, and a leaner one for the next token of a single reply.

    `distances` is T5's table of biases, and `angles` [positions, head width / 2] are Llama's.
    """

    def __init__(
        self,
        layers: Layers,
        shape: Shape,
        by_block: bool = False,
        scale: float | None = None,
        distances: Tensor | None = None,
        angles: Tensor | None = None,
    ) -> None:
        self._shape, self._scale = shape, scale or shape.head_width**-0.5
        self._any, self._one = (
            self._compile(layers, Graph(one, by_block), distances, angles) for one in (False, True)
        )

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
        new = (rows, self._shape.key_heads, count, self._shape.head_width)
        store = cache.reserve(new, _allocate)
        cache.length += count
        if rows == count == 1 and (mask is None or mask.all()):
            if cache.replay is None or cache.replay.store is not store:
                cache.replay = _NextToken(self._one, store, width, by_row())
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

    def _compile(
        self, layers: Layers, graph: Graph, distances: Tensor | None, angles: Tensor | None
    ) -> Graph:
        """Attention is one kernel, which writes the new keys and values into the store itself."""
        lengths = [graph.input(name, TensorProto.INT32) for name in ("last", "length")]
        bias, turns = "" if graph.one_token else graph.input("bias"), ["", "", ""]
        if distances is not None:
            by_distance = _by_distance(graph, distances, lengths[1])
            bias = graph.op("Add", bias, by_distance) if bias else by_distance
        if angles is not None:
            # The kernel turns a token by its place in the cache. Only distances count, and padding
            # on the left changes none.
            turns = [graph.constant(angles.cos()), graph.constant(angles.sin()), ""]
        settings: dict[str, Any] = {
            "num_heads": self._shape.heads,
            "kv_num_heads": self._shape.key_heads,
            "scale": self._scale,
            "do_rotary": int(angles is not None),
            "domain": CONTRIB,
        }
        written: list[str] = []

        def attend(projected: str) -> str:
            past = [graph.input(f"past{len(written) + part}") for part in range(2)]
            given = (projected, "", "", *past, *lengths, *turns, bias)
            mixed, *present = graph.ops("GroupQueryAttention", 3, *given, **settings)
            written.extend(present)
            return mixed

        return graph.compile(layers(graph, attend), *written)


def _by_distance(graph: Graph, table: Tensor, length: str) -> str:
    """`t5.Distances`, for the new tokens among `length`: [1, heads, new, length]."""
    zero, one, farthest = graph.constant(0), graph.constant(1), table.shape[-1] // 2
    end = graph.op("Squeeze", graph.op("Cast", length, to=TensorProto.INT64))
    count = graph.op("Gather", graph.op("Shape", graph.input("embeddings")), one)
    queries = graph.op("Range", graph.op("Sub", end, count), end, one)
    queries = graph.op("Unsqueeze", queries, graph.constant([1]))
    back = graph.op("Sub", queries, graph.op("Range", zero, end, one))
    back = graph.op("Clip", back, zero, graph.constant(farthest))
    return graph.op("Gather", graph.constant(table[..., : farthest + 1].flip(-1)), back, axis=2)


class _NextToken:
    """Binds some fifty arrays once for a reply, rather than for each of its tokens."""

    def __init__(self, graph: Graph, store: Tensor, width: int, others: Inputs) -> None:
        self.store = store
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
