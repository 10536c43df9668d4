"""A module of DcDial's encoder, as a graph."""

from torch import nn
from torch.nn import functional as F

from kgdg_agents.models.dcdial.layers import Attention, Stack, Tokens
from kgdg_agents.models.runtime.int8.graph import Graph, attention_bias


class Int8Module(nn.Module):
    def __init__(self, stack: Stack) -> None:
        super().__init__()
        graph = Graph()

        def attend(attention: Attention, asking: str, attended: str, bias: str) -> str:
            heads, width = attention.heads, attention.query.in_features
            (queries,) = graph.heads(graph.linear(asking, attention.query), heads, 1)
            projected = graph.linear(attended, attention.key, attention.value)
            keys, values = graph.heads(projected, heads, 2)
            mixed = graph.attend(queries, keys, values, bias, (width // heads) ** -0.5)
            return graph.linear(mixed, attention.output)

        states = graph.input("own")
        for layer in stack.layers:
            normal = graph.norm(states, layer.own_norm)
            update = attend(layer.own, normal, normal, graph.input("own_bias"))
            states = graph.op("Add", states, update)
            if cross := getattr(layer, "cross", None):
                normal = graph.norm(states, layer.cross_norm)
                update = attend(cross, normal, graph.input("other"), graph.input("other_bias"))
                states = graph.op("Add", states, update)
            inner = graph.linear(graph.norm(states, layer.ffn_norm), layer.expand)
            update = graph.linear(graph.activation(inner, F.relu), layer.contract)
            states = graph.op("Add", states, update)
        self._graph = graph.compile(graph.norm(states, stack.norm))

    def forward(self, tokens: Tokens, other: Tokens | None = None) -> Tokens:
        inputs = {}
        for name, given in (("own", tokens), ("other", other)):
            if given is not None:
                inputs[name] = given.packing.unpack(given.states).numpy()
                inputs[f"{name}_bias"] = attention_bias(given.packing.visible)
        return Tokens(tokens.packing.pack(self._graph.run(inputs)[0]), tokens.mask)
