"""Causal layers as graphs, over a `KeyValueCache` that stays outside them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from kgdg_agents.models.attention import KeyValueCache
from kgdg_agents.models.int8.graph import CONTRIB, Graph, attention_bias

# Adds layers to a graph, and names their last states. It is given their self-attention, as a
# function of a layer's queries, keys and values side by side.
Layers = Callable[[Graph, Callable[[str], str]], str]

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
        by_row: Mapping[str, np.ndarray],
    ) -> Tensor:
        """States for the last `tail` tokens. `mask` [B, S] covers cached and new tokens."""
        rows, count, width = embeddings.shape
        store = cache.reserve((rows, self._heads, count, self._head_width), _allocate).numpy()
        cache.length += count
        is_lean = rows == count == 1 and (mask is None or bool(mask.all()))
        by_row = {"embeddings": embeddings.numpy(), **by_row}
        if not is_lean:
            seen = torch.ones(rows, cache.length, dtype=torch.bool) if mask is None else mask
            by_row["bias"] = attention_bias(seen[:, None, None].expand(-1, 1, count, -1))
        by_row["last"] = np.full(rows, cache.length - 1, np.int32)
        shared = {"length": np.array([cache.length], np.int32), "start": np.array([-tail])}
        states = np.empty((rows, tail, width), np.float32)
        # The kernel takes several new tokens for only one row at a time.
        for part in [slice(None)] if count == 1 else [slice(r, r + 1) for r in range(rows)]:
            past = list(store[:, part])
            inputs = {name: np.ascontiguousarray(value[part]) for name, value in by_row.items()}
            inputs |= {f"past{index}": value for index, value in enumerate(past)}
            (self._one if is_lean else self._any).run_into([states[part], *past], inputs | shared)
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


def _allocate(shape: Sequence[int]) -> Tensor:
    """NumPy asks for huge pages, which are much faster to touch for the first time."""
    return torch.from_numpy(np.empty(shape, np.float32))
