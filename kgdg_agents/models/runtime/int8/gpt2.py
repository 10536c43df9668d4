"""`gpt2.Blocks`, as a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

from onnx import TensorProto
from torch import Tensor

from kgdg_agents.models.backbones.attention import KeyValueCache
from kgdg_agents.models.backbones.lora import weights_of
from kgdg_agents.models.runtime.int8.cached import CausalLayers
from kgdg_agents.models.runtime.int8.graph import Graph


class Int8Blocks:
    def __init__(self, body: Any) -> None:
        self._layers = CausalLayers(partial(_blocks, body), body.config.n_head, body.config.n_embd)

    def extend(self, placed: Tensor, whole: Tensor, cache: KeyValueCache, tail: int) -> Tensor:
        return self._layers(placed, cache, whole, tail)


def _blocks(body: Any, graph: Graph, attend: Callable[[str], str]) -> str:
    states = graph.input("embeddings")
    for block in body.h:
        attention, mlp = block.attn, block.mlp
        normal = graph.norm(states, block.ln_1)
        mixed = attend(graph.linear(normal, weights_of(attention.c_attn), by_token=True))
        if block is body.h[-1] and not graph.one_token:
            tail = (
                graph.input("start", TensorProto.INT64),
                graph.constant([2**31]),
                graph.constant([1]),
            )
            states, mixed = graph.op("Slice", states, *tail), graph.op("Slice", mixed, *tail)
        states = graph.op("Add", states, graph.linear(mixed, weights_of(attention.c_proj)))
        inner = graph.linear(graph.norm(states, block.ln_2), weights_of(mlp.c_fc), by_token=True)
        inner = graph.activation(inner, mlp.act)
        states = graph.op("Add", states, graph.linear(inner, weights_of(mlp.c_proj), by_token=True))
    return graph.norm(states, body.ln_f)
