"""The `Blocks` of GPT-2 and of Llama, as graphs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor

from kgdg_agents.models.backbones.attention import KeyValueCache
from kgdg_agents.models.backbones.blocks import BlockModel
from kgdg_agents.models.backbones.gpt2 import Gpt2
from kgdg_agents.models.backbones.pretrained import rotary_frequencies
from kgdg_agents.models.runtime.int8.cached import CausalLayers, Shape
from kgdg_agents.models.runtime.int8.graph import Graph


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
