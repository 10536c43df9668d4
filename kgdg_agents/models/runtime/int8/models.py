"""Puts graphs in the place of a model's large layers. It can then only reply."""

import hashlib

import torch
from torch import Tensor

from kgdg_agents.dialogue import Context
from kgdg_agents.models.backbones.bart import BartStack
from kgdg_agents.models.backbones.gpt2 import Gpt2
from kgdg_agents.models.backbones.llama import Llama
from kgdg_agents.models.backbones.lora import weights_of
from kgdg_agents.models.backbones.t5 import T5Stack
from kgdg_agents.models.conddl.diffusion import whitening_of
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.dcdial.layers import Stack
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.runtime.int8.blocks import Int8Blocks, activation_of, shape_of
from kgdg_agents.models.runtime.int8.cached import HEAD_WIDTH_UNIT
from kgdg_agents.models.runtime.int8.graph import activation_op
from kgdg_agents.models.runtime.int8.output import TYPICAL_TEXT, Int8Output
from kgdg_agents.models.runtime.int8.semantic import Int8Module
from kgdg_agents.models.runtime.int8.stack import Int8Stack
from kgdg_agents.models.runtime.int8.store import kept
from kgdg_agents.models.tensors import sample_of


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
        unit *= 2 if isinstance(language, Llama) else 1  # Each half of a head is turned.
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
    """Working it out takes seconds, and is all that needs the whole table in memory."""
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
