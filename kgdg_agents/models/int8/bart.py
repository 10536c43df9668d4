"""`bart.Stack`, as graphs."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from kgdg_agents.models.attention import KeyValueCache, Packing
from kgdg_agents.models.bart import Memory, Positioned, Stack
from kgdg_agents.models.int8.cached import CachedGraph
from kgdg_agents.models.int8.graph import Graph, attention_bias
from kgdg_agents.models.lora import joined_weights, weights_of


class Int8Stack(Positioned):
    """A stack is built to be either causal or not."""

    def __init__(self, stack: Stack, causal: bool) -> None:
        super().__init__(stack.positions, stack.norm, dropout=0.0)
        self.depth = len(stack.layers)
        self._heads, width = stack.layers[0].own.heads, stack.positions.shape[1]
        self._head_width = width // self._heads
        self._cached = CachedGraph(self._heads, width) if causal else None
        if self._cached:
            self._cached.compile(self._layers(self._cached.graph, stack, self._cached.attend))
        else:
            graph = Graph()

            def attend(projected: str) -> str:
                queries, *attended = graph.heads(projected, self._heads, 3)
                return graph.attend(queries, [attended], graph.input("bias"), self._head_width)

            self._run = graph.compile(self._layers(graph, stack, attend))
        if hasattr(stack.layers[0], "cross"):
            crosses = [layer.cross for layer in stack.layers]
            weights = joined_weights(*chain.from_iterable((c.key, c.value) for c in crosses))
            graph = Graph()
            projected = graph.linear(graph.input("states"), weights)
            self._remember = graph.compile(*graph.heads(projected, self._heads, 2 * self.depth))

    def remember(self, states: Tensor, mask: Tensor) -> Memory:
        parts = self._remember({"states": (states * mask[..., None]).numpy()})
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
        bias = attention_bias(None if mask is None else Packing.of(mask).visible)
        inputs = {"embeddings": self.place(embeddings).numpy(), "bias": bias}
        return self._run(inputs | (_memory_inputs(memory) if memory else {}))[0]

    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        assert self._cached is not None
        placed = self.place(embeddings, cache.length)
        return self._cached(placed, cache, None, _memory_inputs(memory))

    def _layers(self, graph: Graph, stack: Stack, attend: Callable[[str], str]) -> str:
        def added(states: str, update: str, norm: Any) -> str:
            return graph.norm(graph.op("Add", states, update), norm)

        states = graph.input("embeddings")
        for index, layer in enumerate(stack.layers):
            own = layer.own
            projections = joined_weights(own.query, own.key, own.value)
            mixed = attend(graph.linear(states, projections, by_token=True))
            states = added(states, graph.linear(mixed, weights_of(own.output)), own.norm)
            if cross := getattr(layer, "cross", None):
                asked = graph.linear(states, weights_of(cross.query))
                (queries,) = graph.heads(asked, self._heads, 1)
                memory = [graph.input(f"memory{2 * index + part}") for part in range(2)]
                bias = graph.input("memory_bias")
                mixed = graph.attend(queries, [memory], bias, self._head_width)
                states = added(states, graph.linear(mixed, weights_of(cross.output)), cross.norm)
            inner = graph.linear(states, weights_of(layer.expand), by_token=True)
            inner = graph.activation(inner, layer.activation)
            update = graph.linear(inner, weights_of(layer.contract), by_token=True)
            states = added(states, update, layer.norm)
        return states


def _memory_inputs(memory: Memory) -> dict[str, np.ndarray]:
    parts = enumerate(chain.from_iterable(memory.layers))
    inputs = {f"memory{index}": part.numpy() for index, part in parts}
    return inputs | {"memory_bias": attention_bias(memory.visible)}
