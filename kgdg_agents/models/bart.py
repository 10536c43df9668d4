"""BART's layers, run by our own forward pass over the pretrained weights.

Diffusion needs a decoder without the causal mask, and cross-attention keys that are computed once
for many passes. Linear layers see real tokens only ("packed", [N, D]), so padding costs little.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.tensors import unpack

# BART's position table starts with two unused rows.
_POSITION_OFFSET = 2

KeyValues = tuple[Tensor, Tensor]  # each [B, heads, length, D / heads]


@dataclass(frozen=True)
class Memory:
    """What a decoder cross-attends to: keys and values for each layer, and their mask [B, S]."""

    layers: list[KeyValues]
    mask: Tensor

    def rows(self, index: Tensor) -> "Memory":
        return Memory(
            [(keys[index], values[index]) for keys, values in self.layers], self.mask[index]
        )


class _Attention(nn.Module):
    def __init__(self, pretrained: Any, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.heads = pretrained.num_heads
        self.query, self.key, self.value = pretrained.q_proj, pretrained.k_proj, pretrained.v_proj
        self.output, self.norm = pretrained.out_proj, norm

    def _split(self, packed: Tensor, mask: Tensor) -> Tensor:
        return unpack(packed, mask).unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def key_values(self, packed: Tensor, mask: Tensor) -> KeyValues:
        return self._split(self.key(packed), mask), self._split(self.value(packed), mask)

    def forward(
        self, packed: Tensor, mask: Tensor, attended: KeyValues, visible: Tensor | None, drop: float
    ) -> Tensor:
        queries = self._split(self.query(packed), mask)
        mixed = F.scaled_dot_product_attention(queries, *attended, attn_mask=visible)
        update = self.output(mixed.transpose(1, 2)[mask].flatten(1))
        return self.norm(packed + F.dropout(update, drop, self.training))


class _Layer(nn.Module):
    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.own = _Attention(pretrained.self_attn, pretrained.self_attn_layer_norm)
        if hasattr(pretrained, "encoder_attn"):
            self.cross = _Attention(pretrained.encoder_attn, pretrained.encoder_attn_layer_norm)
        self.expand, self.activation = pretrained.fc1, pretrained.activation_fn
        self.contract, self.norm = pretrained.fc2, pretrained.final_layer_norm

    def feed_forward(self, packed: Tensor, drop: float) -> Tensor:
        update = self.contract(self.activation(self.expand(packed)))
        return self.norm(packed + F.dropout(update, drop, self.training))


class Stack(nn.Module):
    """A BART encoder or decoder, without the token embeddings."""

    def __init__(self, pretrained: Any, dropout: float) -> None:
        super().__init__()
        self.positions = pretrained.embed_positions.weight
        self.norm = pretrained.layernorm_embedding
        self.layers: Any = nn.ModuleList(_Layer(layer) for layer in pretrained.layers)
        self.dropout = dropout

    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        """Add positions to embeddings [B, T, D], and normalise."""
        first = _POSITION_OFFSET + start
        placed = self.norm(embeddings + self.positions[first : first + embeddings.shape[1]])
        return F.dropout(placed, self.dropout, self.training)

    def remember(self, states: Tensor, mask: Tensor) -> Memory:
        packed = states[mask]
        return Memory([layer.cross.key_values(packed, mask) for layer in self.layers], mask)

    def forward(
        self, embeddings: Tensor, mask: Tensor, memory: Memory | None = None, causal: bool = False
    ) -> Tensor:
        """States [B, T, D] for whole sequences."""
        visible = mask[:, None, None, :]
        if causal:
            visible = visible & mask.new_ones(mask.shape[1], mask.shape[1]).tril()
        packed = self.place(embeddings)[mask]
        for index, layer in enumerate(self.layers):
            attended = layer.own.key_values(packed, mask)
            packed = layer.own(packed, mask, attended, visible, self.dropout)
            packed = self._finish_layer(index, packed, mask, memory)
        return unpack(packed, mask)

    def step(
        self, embeddings: Tensor, memory: Memory, past: list[KeyValues]
    ) -> tuple[Tensor, list[KeyValues]]:
        """The causal state [B, D] for one more embedding [B, D], and the longer past."""
        mask = memory.mask.new_ones(len(embeddings), 1)
        packed = self.place(embeddings[:, None], start=past[0][0].shape[2] if past else 0)[:, 0]
        present = []
        for index, layer in enumerate(self.layers):
            keys, values = layer.own.key_values(packed, mask)
            if past:
                keys = torch.cat([past[index][0], keys], dim=2)
                values = torch.cat([past[index][1], values], dim=2)
            present.append((keys, values))
            packed = layer.own(packed, mask, (keys, values), None, self.dropout)
            packed = self._finish_layer(index, packed, mask, memory)
        return packed, present

    def _finish_layer(
        self, index: int, packed: Tensor, mask: Tensor, memory: Memory | None
    ) -> Tensor:
        layer = self.layers[index]
        if memory is not None:
            visible = memory.mask[:, None, None, :]
            packed = layer.cross(packed, mask, memory.layers[index], visible, self.dropout)
        return layer.feed_forward(packed, self.dropout)


class Words(nn.Module):
    """BART's frozen token table, which is both its input and its output layer."""

    def __init__(self, bart: Any) -> None:
        super().__init__()
        config = bart.config
        self.table = bart.shared.weight.requires_grad_(False)
        self.scale = config.d_model**0.5 if config.scale_embedding else 1.0
        self.bos, self.pad, self.eos = config.bos_token_id, config.pad_token_id, config.eos_token_id
        # BART's vocabulary puts <unk> fourth and <mask> last.
        self.unknown, self.mask = 3, len(self.table) - 1
        # Without <s> after the decoder's start token, the first word comes out broken.
        self.start = (config.decoder_start_token_id, self.bos)

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.table) * self.scale

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.table)
