"""BART's layers, run by our own forward pass over the pretrained weights.

Diffusion needs a decoder without the causal mask, and cross-attention keys that are computed once
for many passes. Linear layers see real tokens only ("packed", [N, D]), so padding costs little.
"""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.attention import (
    KeyValueCache,
    KeyValues,
    Packing,
    attend,
    causal_mask,
)
from kgdg_agents.models.backbones.encoder_decoder import EncoderDecoder, Memory, Stack, Words
from kgdg_agents.models.runtime.checkpointing import run_layer
from kgdg_agents.models.runtime.cuda_graphs import replay_step

# BART's position table starts with two unused rows.
_POSITION_OFFSET = 2


class _Attention(nn.Module):
    def __init__(self, pretrained: Any, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.heads = pretrained.num_heads
        self.query, self.key, self.value = pretrained.q_proj, pretrained.k_proj, pretrained.v_proj
        self.output, self.norm = pretrained.out_proj, norm

    def queries(self, packed: Tensor, packing: Packing) -> Tensor:
        return packing.split_heads(self.query(packed), self.heads)

    def key_values(self, packed: Tensor, packing: Packing) -> KeyValues:
        keys = packing.split_heads(self.key(packed), self.heads)
        return keys, packing.split_heads(self.value(packed), self.heads)

    def finish(self, packed: Tensor, mixed: Tensor, packing: Packing, drop: float) -> Tensor:
        return self.norm(packed + _dropped(self.output(packing.merge_heads(mixed)), drop))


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
        return self.norm(packed + _dropped(update, drop))


class Positioned(nn.Module):
    def __init__(self, positions: Tensor, norm: nn.LayerNorm, dropout: float) -> None:
        super().__init__()
        self.positions, self.norm, self.dropout = positions, norm, dropout

    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        """Add positions to embeddings [B, T, D], and normalise."""
        first = _POSITION_OFFSET + start
        placed = self.norm(embeddings + self.positions[first : first + embeddings.shape[1]])
        return F.dropout(placed, self.dropout, self.training)


class BartStack(Positioned, Stack):
    def __init__(self, pretrained: Any, dropout: float) -> None:
        super().__init__(pretrained.embed_positions.weight, pretrained.layernorm_embedding, dropout)
        self.layers: Any = nn.ModuleList(_Layer(layer) for layer in pretrained.layers)
        self.depth = len(self.layers)

    def remember(self, states: Tensor, mask: Tensor) -> Memory:
        packing = Packing.of(mask)
        packed = packing.pack(states)
        layers = [layer.cross.key_values(packed, packing) for layer in self.layers]
        return Memory(layers, packing.visible)

    def forward(
        self,
        embeddings: Tensor,
        mask: Tensor | None = None,
        memory: Memory | None = None,
        causal: bool = False,
    ) -> Tensor:
        rows, length, _ = embeddings.shape
        packing = Packing(rows, length) if mask is None else Packing.of(mask)
        visible = causal_mask(length, 0, embeddings.device) if causal else packing.visible
        return self._run(self.place(embeddings), packing, visible, memory, None)

    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        rows, count, _ = embeddings.shape
        visible = causal_mask(count, cache.length, embeddings.device)
        placed = self.place(embeddings, cache.length)
        if self.replays and rows == count == 1:
            return replay_step(
                lambda token, step, seen: self._run(token, Packing(1, 1), seen, memory, step),
                placed,
                cache,
            )
        states = self._run(placed, Packing(rows, count), visible, memory, cache)
        cache.length += count
        return states

    def _run(
        self,
        placed: Tensor,
        packing: Packing,
        visible: Tensor | None,
        memory: Memory | None,
        cache: KeyValueCache | None,
    ) -> Tensor:
        drop = self.dropout if self.training else 0.0

        def through(index: int, packed: Tensor) -> Tensor:
            layer = self.layers[index]
            queries = layer.own.queries(packed, packing)
            keys, values = layer.own.key_values(packed, packing)
            if cache is not None:
                keys, values = cache.append(index, keys, values)
            mixed = attend(queries, keys, values, visible)
            packed = layer.own.finish(packed, mixed, packing, drop)
            if memory is not None:
                queries, (keys, values) = layer.cross.queries(packed, packing), memory.layers[index]
                mixed = attend(queries, keys, values, memory.visible)
                packed = layer.cross.finish(packed, mixed, packing, drop)
            return layer.feed_forward(packed, drop)

        packed = packing.pack(placed)
        for index in range(self.depth):
            packed = run_layer(through, index, packed, recomputes=self.recomputes and not cache)
        return packing.unpack(packed)


def _dropped(update: Tensor, share: float) -> Tensor:
    return F.dropout(update, share) if share else update


class Bart(EncoderDecoder):
    def __init__(self, network: Any) -> None:
        self._network, config = network, network.config
        self.positions = config.max_position_embeddings
        scale = config.d_model**0.5 if config.scale_embedding else 1.0
        words = self.words = Words(network.shared.weight, scale)
        words.bos, words.pad, words.eos = (
            config.bos_token_id,
            config.pad_token_id,
            config.eos_token_id,
        )
        # BART's vocabulary puts <unk> fourth and <mask> last.
        words.unknown, words.mask = 3, len(words.table) - 1
        # Without <s> after the decoder's start token, the first word comes out broken.
        words.start = (config.decoder_start_token_id, words.bos)

    def encoder(self, dropout: float) -> Stack:
        return BartStack(self._network.encoder, dropout)

    def decoder(self, dropout: float) -> Stack:
        return BartStack(self._network.decoder, dropout)

    def decoder_copy(self, dropout: float, shares_weights: bool) -> Stack:
        shared = self._network.parameters() if shares_weights else [self.words.table]
        memo = {id(weight): weight for weight in shared}
        return BartStack(copy.deepcopy(self._network.decoder, memo), dropout)


FAMILY = Bart
