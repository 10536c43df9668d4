"""`gpt2.Blocks`, as a graph."""

from typing import Any

import numpy as np
from torch import Tensor

from kgdg_agents.models.attention import KeyValueCache
from kgdg_agents.models.int8.cached import CachedGraph
from kgdg_agents.models.lora import weights_of


class Int8Blocks:
    def __init__(self, body: Any) -> None:
        self._cached = CachedGraph(body.config.n_head, body.config.n_embd)
        graph = self._cached.graph
        states = graph.input("embeddings")
        for block in body.h:
            attention, mlp = block.attn, block.mlp
            normal = graph.norm(states, block.ln_1)
            projected = graph.linear(normal, weights_of(attention.c_attn), by_token=True)
            mixed = self._cached.attend(projected)
            if block is body.h[-1]:
                tail = (graph.integers("start"), graph.constant([2**31]), graph.constant([1]))
                states, mixed = graph.op("Slice", states, *tail), graph.op("Slice", mixed, *tail)
            states = graph.op("Add", states, graph.linear(mixed, weights_of(attention.c_proj)))
            normal = graph.norm(states, block.ln_2)
            inner = graph.linear(normal, weights_of(mlp.c_fc), by_token=True)
            inner = graph.activation(inner, mlp.act)
            update = graph.linear(inner, weights_of(mlp.c_proj), by_token=True)
            states = graph.op("Add", states, update)
        self._cached.compile(graph.norm(states, body.ln_f))

    def extend(self, placed: Tensor, whole: Tensor, cache: KeyValueCache, tail: int) -> Tensor:
        return self._cached(placed, cache, whole, {"start": np.array([-tail])})
