"""`bart.BartStack`, as graphs."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from kgdg_agents.models.backbones.attention import KeyValueCache, Packing
from kgdg_agents.models.backbones.bart import BartStack, Positioned
from kgdg_agents.models.backbones.encoder_decoder import Memory
from kgdg_agents.models.backbones.lora import joined_weights, weights_of
from kgdg_agents.models.runtime.int8.cached import CausalLayers
from kgdg_agents.models.runtime.int8.graph import Graph, attention_bias


class Int8Stack(Positioned):
    """A stack is built to be either causal or not."""

    def __init__(self, stack: BartStack, causal: bool) -> None:
        super().__init__(stack.positions, stack.norm, dropout=0.0)
        self.depth = len(stack.layers)
        self._heads, width = stack.layers[0].own.heads, stack.positions.shape[1]
        self._head_width = width // self._heads
        if causal:
            self._causal = CausalLayers(partial(self._layers, stack), self._heads, width)
        else:
            graph = Graph()

            def attend(projected: str) -> str:
                queries, keys, values = graph.heads(projected, self._heads, 3)
                return graph.attend(queries, keys, values, graph.input("bias"), self._head_width)

            self._graph = graph.compile(self._layers(stack, graph, attend))
        if hasattr(stack.layers[0], "cross"):
            crosses = [layer.cross for layer in stack.layers]
            weights = joined_weights(*chain.from_iterable((c.key, c.value) for c in crosses))
            graph = Graph()
            projected = graph.linear(graph.input("states"), weights)
            self._remember = graph.compile(*graph.heads(projected, self._heads, 2 * self.depth))

    def remember(self, states: Tensor, mask: Tensor) -> Memory:
        parts = self._remember.run({"states": (states * mask[..., None]).numpy()})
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
        return self._graph.run(inputs | (_memory_inputs(memory) if memory else {}))[0]

    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        placed = self.place(embeddings, cache.length)
        return self._causal(placed, cache, None, placed.shape[1], partial(_memory_inputs, memory))

    def _layers(self, stack: BartStack, graph: Graph, attend: Callable[[str], str]) -> str:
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
                mixed = self._attend_to_memory(graph, asked, index)
                states = added(states, graph.linear(mixed, weights_of(cross.output)), cross.norm)
            inner = graph.linear(states, weights_of(layer.expand), by_token=True)
            inner = graph.activation(inner, layer.activation)
            update = graph.linear(inner, weights_of(layer.contract), by_token=True)
            states = added(states, update, layer.norm)
        return states

    def _attend_to_memory(self, graph: Graph, asked: str, layer: int) -> str:
        keys, values = (graph.input(f"memory{2 * layer + part}") for part in range(2))
        (queries,) = graph.heads(asked, self._heads, 1)
        return graph.attend(queries, keys, values, graph.input("memory_bias"), self._head_width)


def _memory_inputs(memory: Memory) -> dict[str, np.ndarray]:
    parts = enumerate(chain.from_iterable(memory.layers))
    inputs = {f"memory{index}": part.contiguous().numpy() for index, part in parts}
    return inputs | {"memory_bias": attention_bias(memory.visible, len(inputs["memory0"]))}
