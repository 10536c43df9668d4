"""`layers.LayerStack`, as graphs."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor, nn

from kgdg_agents.models.backbones.attention import KeyValueCache, Packing
from kgdg_agents.models.backbones.encoder_decoder import Memory
from kgdg_agents.models.backbones.layers import LayerStack
from kgdg_agents.models.backbones.t5 import T5Stack
from kgdg_agents.models.runtime.int8.cached import CausalLayers, Shape
from kgdg_agents.models.runtime.int8.graph import Graph, attention_bias


class Int8Stack(nn.Module):
    """A stack is built to be either causal or not. It takes the layers out of the one given."""

    def __init__(self, stack: LayerStack, causal: bool) -> None:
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
        if causal:
            assert memory is not None
            return self.extend(embeddings, memory, KeyValueCache(self.depth))
        length, visible = embeddings.shape[1], None if mask is None else Packing.of(mask).visible
        bias = attention_bias(self._stack.sight(visible, length, length, 0))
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
