"""The backbones' layers as graphs: GPT-2's and Llama's `Blocks`, and BART's and T5's `Stack`.

The `KeyValueCache` stays outside the graphs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from kgdg_agents.models.backbones.attention import KeyValueCache, Packing
from kgdg_agents.models.backbones.blocks import BlockModel
from kgdg_agents.models.backbones.encoder_decoder import Memory, Stack
from kgdg_agents.models.backbones.gpt2 import Gpt2
from kgdg_agents.models.backbones.pretrained import rotary_frequencies
from kgdg_agents.models.backbones.t5 import T5Stack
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
        bias, rotation = "" if graph.one_token else graph.input("bias"), ["", "", ""]
        if distances is not None:
            by_distance = _by_distance(graph, distances, lengths[1])
            bias = graph.op("Add", bias, by_distance) if bias else by_distance
        if angles is not None:
            # The kernel rotates a token by its index in the cache. Only distances count, and
            # padding on the left changes none.
            rotation = [graph.constant(angles.cos()), graph.constant(angles.sin()), ""]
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
            given = (projected, "", "", *past, *lengths, *rotation, bias)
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


def shape_of(language: BlockModel) -> Shape:
    config = language.body.config
    heads = config.num_attention_heads
    head_width = getattr(config, "head_dim", None) or language.width // heads
    return Shape(language.width, heads, getattr(config, "num_key_value_heads", heads), head_width)


def activation_of(language: BlockModel) -> Any:
    body = language.body
    return body.h[0].mlp.act if isinstance(language, Gpt2) else body.layers[0].mlp.act_fn


class Int8Blocks:
    """It takes the layers out of the model given."""

    def __init__(self, language: BlockModel) -> None:
        body, shape = language.body, shape_of(language)
        if isinstance(language, Gpt2):
            self._layers = CausalLayers(partial(_gpt2, body), shape)
            del body.h
        else:
            positions = torch.arange(body.config.max_position_embeddings)
            angles = positions[:, None] * rotary_frequencies(body)
            self._layers = CausalLayers(partial(_llama, body), shape, by_block=True, angles=angles)
            del body.layers

    def extend(
        self, placed: Tensor, positions: Tensor, whole: Tensor, cache: KeyValueCache, tail: int
    ) -> Tensor:
        return self._layers(placed, cache, whole, tail)


def _gpt2(body: Any, graph: Graph, attend: Callable[[str], str]) -> str:
    states = graph.input("embeddings")
    for block in body.h:
        attention, mlp = block.attn, block.mlp
        normal = graph.norm(states, block.ln_1)
        mixed = attend(graph.linear(normal, attention.c_attn, by_token=True))
        if block is body.h[-1]:
            states, mixed = _tail(graph, states), _tail(graph, mixed)
        states = graph.op("Add", states, graph.linear(mixed, attention.c_proj))
        normal = graph.norm(states, block.ln_2)
        update = graph.feed_forward(normal, mlp.act, mlp.c_fc, None, mlp.c_proj)
        states = graph.op("Add", states, update)
    return graph.norm(states, body.ln_f)


def _llama(body: Any, graph: Graph, attend: Callable[[str], str]) -> str:
    states = graph.input("embeddings")
    for layer in body.layers:
        attention, mlp = layer.self_attn, layer.mlp
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        mixed = attend(graph.linear(graph.norm(states, layer.input_layernorm), *projections))
        if layer is body.layers[-1]:
            states, mixed = _tail(graph, states), _tail(graph, mixed)
        states = graph.op("Add", states, graph.linear(mixed, attention.o_proj))
        normal = graph.norm(states, layer.post_attention_layernorm)
        update = graph.feed_forward(normal, mlp.act_fn, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        states = graph.op("Add", states, update)
    return graph.norm(states, body.norm)


def _tail(graph: Graph, states: str) -> str:
    if graph.one_token:
        return states
    start = graph.input("start", TensorProto.INT64)
    return graph.op("Slice", states, start, graph.constant([2**31]), graph.constant([1]))


class Int8Stack(nn.Module):
    """A stack is built to be either causal or not. It takes the layers out of the one given."""

    def __init__(self, stack: Stack, causal: bool) -> None:
        super().__init__()
        self._stack, self.depth, first = stack, stack.depth, stack.layers[0].own
        self._heads = first.heads
        self._scale = stack.scale or first.head_width**-0.5
        is_t5 = isinstance(stack, T5Stack)
        new_graph = partial(Graph, by_block=is_t5)
        if causal:
            shape = Shape(first.query.weight.shape[1], first.heads, first.heads, first.head_width)
            distances = stack.distances.table() if isinstance(stack, T5Stack) else None
            self._causal = CausalLayers(self._layers, shape, is_t5, self._scale, distances)
        else:
            graph = new_graph()

            def attend(projected: str) -> str:
                queries, keys, values = graph.heads(projected, self._heads, 3)
                return graph.attend(queries, keys, values, graph.input("bias"), self._scale)

            self._graph = graph.compile(self._layers(graph, attend))
        if hasattr(stack.layers[0], "cross"):
            crosses = [layer.cross for layer in stack.layers]
            projections = chain.from_iterable((c.key, c.value) for c in crosses)
            graph = new_graph()
            projected = graph.linear(graph.input("states"), *projections)
            self._key_values = graph.compile(*graph.heads(projected, self._heads, 2 * self.depth))
        del stack.layers

    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        return self._stack.place(embeddings, start)

    def cross_attention_cache(self, states: Tensor, mask: Tensor) -> Memory:
        parts = self._key_values.run({"states": (states * mask[..., None]).numpy()})
        return Memory(list(zip(parts[::2], parts[1::2], strict=True)), Packing.of(mask).visible)

    def forward(
        self,
        embeddings: Tensor,
        mask: Tensor | None = None,
        memory: Memory | None = None,
        causal: bool = False,
    ) -> Tensor:
        if mask is not None:  # A row at a time, since a graph would spend half its time on padding.
            states = torch.zeros_like(embeddings)
            for row, length in enumerate(mask.sum(1).tolist()):
                own = slice(row, row + 1)
                seen = memory.rows(own) if memory else None
                states[own, :length] = self.forward(embeddings[own, :length], None, seen, causal)
            return states
        if causal:
            assert memory is not None
            return self.extend(embeddings, memory, KeyValueCache(self.depth))
        length = embeddings.shape[1]
        bias = attention_bias(self._stack.attn_mask(None, length, length, 0))
        inputs = {"embeddings": self.place(embeddings).numpy(), "bias": bias}
        return self._graph.run(inputs | (_memory_inputs(memory) if memory else {}))[0]

    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        placed = self.place(embeddings, cache.length)
        return self._causal(placed, cache, None, placed.shape[1], partial(_memory_inputs, memory))

    def _layers(self, graph: Graph, attend: Callable[[str], str]) -> str:
        stack = self._stack
        norm_first = stack.layers[0].own.norm_first

        def added(states: str, update: Callable[[Any, str], str], part: Any) -> str:
            read = graph.norm(states, part.norm) if norm_first else states
            total = graph.op("Add", states, update(part, read))
            return total if norm_first else graph.norm(total, part.norm)

        def attend_to_itself(own: Any, states: str) -> str:
            projections = (own.query, own.key, own.value)
            mixed = attend(graph.linear(states, *projections, by_token=True))
            return graph.linear(mixed, own.output)

        def attend_to_memory(index: int, cross: Any, states: str) -> str:
            keys, values = (graph.input(f"memory{2 * index + part}") for part in range(2))
            (queries,) = graph.heads(graph.linear(states, cross.query), self._heads, 1)
            mixed = graph.attend(queries, keys, values, graph.input("memory_bias"), self._scale)
            return graph.linear(mixed, cross.output)

        def feed_forward(layer: Any, states: str) -> str:
            parts = layer.expand, getattr(layer, "gated", None), layer.contract
            return graph.feed_forward(states, layer.activation, *parts)

        states = graph.input("embeddings")
        for index, layer in enumerate(stack.layers):
            states = added(states, attend_to_itself, layer.own)
            if cross := getattr(layer, "cross", None):
                states = added(states, partial(attend_to_memory, index), cross)
            states = added(states, feed_forward, layer)
        return graph.norm(states, stack.norm) if norm_first else states


def _memory_inputs(memory: Memory) -> dict[str, np.ndarray]:
    parts = enumerate(chain.from_iterable(memory.layers))
    inputs = {f"memory{index}": part.contiguous().numpy() for index, part in parts}
    return inputs | {"memory_bias": attention_bias(memory.visible, len(inputs["memory0"]))}
