"""GPT-2: positions are embeddings."""

from typing import Any

from torch import Tensor

from kgdg_agents.models.backbones.attention import Packing
from kgdg_agents.models.backbones.blocks import BlockModel, Blocks


class _Blocks(Blocks):
    def project(
        self, index: int, states: Tensor, packing: Packing, rotation: Any
    ) -> tuple[Tensor, ...]:
        block = self.body.h[index]
        projected = block.attn.c_attn(block.ln_1(states))
        return packing.split_heads(projected, 3 * self.body.config.n_head).chunk(3, dim=1)

    def update(self, index: int, states: Tensor, mixed: Tensor) -> Tensor:
        block = self.body.h[index]
        states = states + block.attn.resid_dropout(block.attn.c_proj(mixed))
        return states + block.mlp(block.ln_2(states))

    def finish(self, states: Tensor) -> Tensor:
        return self.body.ln_f(states)


class Gpt2(BlockModel):
    @staticmethod
    def supports(config: Any) -> bool:
        return config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx

    def _prepare(self) -> None:
        self.blocks = _Blocks(self.body)

    def place(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        return self.body.drop(embeddings + self.body.wpe(positions))


FAMILY = Gpt2
