"""Llama and its like, such as SmolLM2: positions rotate the queries and keys (Su et al., 2021)."""

from typing import Any

import torch
from torch import Tensor

from kgdg_agents.models.backbones.attention import Packing
from kgdg_agents.models.backbones.blocks import BlockModel, Blocks
from kgdg_agents.models.backbones.pretrained import rotary_frequencies, rotary_kind


class _Blocks(Blocks):
    def rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions[:, None, :, None] * rotary_frequencies(self.body)
        return angles.cos(), angles.sin()

    def project(
        self, index: int, states: Tensor, packing: Packing, rotation: Any
    ) -> tuple[Tensor, ...]:
        layer, config = self.body.layers[index], self.body.config
        attention, normal = layer.self_attn, layer.input_layernorm(states)
        queries = packing.split_heads(attention.q_proj(normal), config.num_attention_heads)
        keys = packing.split_heads(attention.k_proj(normal), config.num_key_value_heads)
        values = packing.split_heads(attention.v_proj(normal), config.num_key_value_heads)
        return _rotated(queries, *rotation), _rotated(keys, *rotation), values

    def update(self, index: int, states: Tensor, mixed: Tensor) -> Tensor:
        layer = self.body.layers[index]
        states = states + layer.self_attn.o_proj(mixed)
        return states + layer.mlp(layer.post_attention_layernorm(states))

    def finish(self, states: Tensor) -> Tensor:
        return self.body.norm(states)


def _rotated(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    rotated = [first * cosines - second * sines, second * cosines + first * sines]
    return torch.cat(rotated, dim=-1).to(heads.dtype)


class Llama(BlockModel):
    @staticmethod
    def supports(config: Any) -> bool:
        """Other kinds of rotary embedding change their frequencies with length, or scale scores."""
        return rotary_kind(config) in ("default", "llama3")

    def _prepare(self) -> None:
        self.blocks = _Blocks(self.body)


FAMILY = Llama
