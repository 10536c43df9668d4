"""Puts graphs in the place of a model's large layers. It can then only reply."""

import hashlib

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Context
from kgdg_agents.models.backbones.bart import BartStack
from kgdg_agents.models.backbones.gpt2 import Gpt2
from kgdg_agents.models.backbones.llama import Llama
from kgdg_agents.models.backbones.lora import Weights, weights_of
from kgdg_agents.models.backbones.t5 import T5Stack
from kgdg_agents.models.conddl.diffusion import whitening_of
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.dcdial.encoder import Attention, Stack, Tokens
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.runtime.int8.graph import (
    Graph,
    LinearWeights,
    activation_op,
    attention_bias,
)
from kgdg_agents.models.runtime.int8.layers import (
    HEAD_WIDTH_UNIT,
    Int8Blocks,
    Int8Stack,
    activation_of,
    shape_of,
)
from kgdg_agents.models.runtime.int8.store import kept
from kgdg_agents.models.tensors import sample_of

# Model-written calibration text, from which a decoder's typical last states are measured.
TYPICAL_TEXT = (
    "Hello! I've never been there, but my sister says it is lovely in June. What do you like to do "
    "at weekends? The film came out in 1994, and Anna Berg won two awards for it. oh wow , that is "
    "so cool . Water the plant twice a week, and keep it away from direct sunlight."
)


def obstacle(model: object) -> str | None:
    """What the model has that the graphs lack."""
    if not isinstance(model, Conddl | Dcdial):
        return "this kind of model"
    unit = HEAD_WIDTH_UNIT
    if isinstance(model, Conddl):
        if model.generator.rounder is None:
            return "--rounding parallel"
        if not isinstance(stack := model.generator.rounder.stack, BartStack | T5Stack):
            return "an encoder-decoder other than BART and T5"
        layer = stack.layers[0]
        head_width, activation = layer.own.head_width, layer.activation
    else:
        language = model.decoder.language
        if not isinstance(language, Gpt2 | Llama):
            return "a language model other than GPT-2 and Llama"
        head_width, activation = shape_of(language).head_width, activation_of(language)
        unit *= (
            2 if isinstance(language, Llama) else 1
        )  # Rotary positions pair the halves of a head.
    if head_width % unit:
        return f"attention heads of width {head_width}"
    return None if activation_op(activation) else f"the activation {activation}"


@torch.no_grad()
def quantize(model: Conddl | Dcdial) -> None:
    model.eval()
    if isinstance(model, Conddl):
        _quantize_conddl(model)
    else:
        _quantize_dcdial(model)


def _quantize_conddl(model: Conddl) -> None:
    generator, rounder = model.generator, model.generator.rounder
    assert rounder is not None
    generator.add_module("encoder", _graph_of(generator.encoder, causal=False))
    if denoiser := generator.denoiser:
        denoiser.add_module("stack", _graph_of(denoiser.stack, causal=False))
        denoiser.whitening = _kept_whitening(generator.words.table)
    rounder.add_module("stack", _graph_of(rounder.stack, causal=True))
    source = model.layout.backward(Context(), TYPICAL_TEXT)
    encoded = generator.encode([source], Direction.FORWARD)
    memory = rounder.cross_attention_cache(encoded.states, encoded.mask, None)
    typical, _ = rounder.read(memory, [source.ids[1:]], encoded.task)
    generator.words.output = Int8Output((generator.words.outputs, None), typical[0])


def _kept_whitening(table: Tensor) -> Tensor:
    """The codebook's whitening, which is cached.

    Computing it takes seconds, and nothing else needs the whole token table in memory.
    """
    key = hashlib.sha256(b"whitening" + sample_of(table).numpy().tobytes()).hexdigest()
    content = kept(key, lambda: whitening_of(table).numpy().tobytes())
    return torch.frombuffer(bytearray(content), dtype=torch.float32).view(-1, table.shape[1])


def _graph_of(stack: object, causal: bool) -> Int8Stack:
    assert isinstance(stack, BartStack | T5Stack)
    return Int8Stack(stack, causal)


def _quantize_dcdial(model: Dcdial) -> None:
    language = model.decoder.language
    assert isinstance(language, Gpt2 | Llama)
    text = [language.start, *model.tokenizer.encode(TYPICAL_TEXT)][: language.positions]
    typical = language([language.embed(torch.tensor(text))], [len(text) - 1])
    if encoder := model.encoder:
        for name in [n for n, child in encoder.named_children() if isinstance(child, Stack)]:
            encoder.add_module(name, Int8Module(getattr(encoder, name)))
    language.blocks = Int8Blocks(language)
    output = weights_of(language.network.get_output_embeddings())
    language.network.set_output_embeddings(Int8Output(output, typical))


class Int8Output(nn.Module):
    """Last states have a few huge coordinates, which would leave the others no bits.

    So they are centred and evened out first, by what `typical` ones [N, D] look like.
    """

    def __init__(self, weights: Weights, typical: Tensor) -> None:
        super().__init__()
        centre, spread = typical.mean(0), typical.std(0)
        # The square root shares the unevenness between states and weights (Xiao et al., 2023).
        scale = spread.clamp(min=spread.median().item() / 2 + 1e-12).sqrt()
        graph = Graph()
        centred = graph.op("Sub", graph.input("states"), graph.constant(centre))
        even = graph.op("Div", centred, graph.constant(scale))
        table, bias = weights
        fingerprint = [sample_of(table), *([] if bias is None else [bias])]
        rows, columns = table.shape
        recentred = LinearWeights(
            rows, columns, True, fingerprint, lambda: (table, F.linear(centre, *weights))
        )
        logits = graph.linear(even, recentred, by_token=True, input_scale=scale)
        self._graph = graph.compile(logits)

    def forward(self, states: Tensor) -> Tensor:
        return self._graph.run({"states": states.numpy()})[0]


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
