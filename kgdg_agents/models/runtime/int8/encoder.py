"""The layers of a BERT or RoBERTa encoder, as a graph that reads sequences of one length."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from kgdg_agents.models.runtime.int8.graph import Graph, activation_op, attention_bias


def layers_of(network: Any, keep: bool, by_block: bool = False) -> "Int8Encoder | None":
    """None for another architecture. Unless told to `keep` them, the network loses its own."""
    config, body = network.config, network.base_model
    if not (
        config.model_type in ("bert", "roberta", "xlm-roberta")
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and activation_op(body.encoder.layer[0].intermediate.intermediate_act_fn) is not None
    ):
        return None
    heads, classifies = config.num_attention_heads, hasattr(network, "classifier")
    layers = Int8Encoder(list(body.encoder.layer), heads, classifies, by_block)
    if not keep:
        del body.encoder
    return layers


class Int8Encoder(nn.Module):
    """With `first_only`, the last layer computes just the token that a classifier reads."""

    def __init__(self, layers: Sequence[Any], heads: int, first_only: bool, by_block: bool) -> None:
        super().__init__()
        graph = Graph(by_block=by_block)
        states, bias = graph.input("states"), graph.input("bias")
        for layer in layers:
            own = layer.attention.self
            projected = graph.linear(states, own.key, own.value)
            keys, values = graph.heads(projected, heads, 2)
            if first_only and layer is layers[-1]:
                states = graph.op("Gather", states, graph.constant([0]), axis=1)
            (queries,) = graph.heads(graph.linear(states, own.query), heads, 1)
            scale = (own.query.out_features // heads) ** -0.5
            mixed = graph.attend(queries, keys, values, bias, scale)
            states = _added(graph, states, mixed, layer.attention.output, by_token=False)
            inner = graph.linear(states, layer.intermediate.dense, by_token=True)
            inner = graph.activation(inner, layer.intermediate.intermediate_act_fn)
            states = _added(graph, states, inner, layer.output, by_token=True)
        self._graph = graph.compile(states)

    def forward(self, states: Tensor) -> Tensor:
        return self._graph.run({"states": states.numpy(), "bias": attention_bias(None)})[0]


def _added(graph: Graph, states: str, inputs: str, output: Any, by_token: bool) -> str:
    update = graph.linear(inputs, output.dense, by_token=by_token)
    return graph.norm(graph.op("Add", states, update), output.LayerNorm)
