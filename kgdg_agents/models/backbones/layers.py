"""The forward pass that our encoder-decoder families share, over their pretrained weights.

Diffusion needs a decoder without the causal mask, and cross-attention keys that are computed once
for many passes. Linear layers see real tokens only ("packed", [N, D]), so padding costs little.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from kgdg_agents.models.backbones.attention import (
    KeyValueCache,
    KeyValues,
    Packing,
    attend,
    causal_mask,
)
from kgdg_agents.models.backbones.encoder_decoder import Memory, Stack
from kgdg_agents.models.runtime.checkpointing import run_layer
from kgdg_agents.models.runtime.cuda_graphs import replay_step
from kgdg_agents.models.runtime.kernels import dropped


class Attention(nn.Module):
    """With its residual connection, and a norm that comes either first or last."""

    def __init__(
        self, projections: Sequence[Any], norm: nn.Module, heads: int, norm_first: bool
    ) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = projections
        self.norm, self.heads, self.norm_first = norm, heads, norm_first
        self.head_width: int = self.query.out_features // heads

    def read(self, packed: Tensor) -> Tensor:
        return self.norm(packed) if self.norm_first else packed

    def queries(self, packed: Tensor, packing: Packing) -> Tensor:
        return packing.split_heads(self.query(packed), self.heads)

    def key_values(self, packed: Tensor, packing: Packing) -> KeyValues:
        keys = packing.split_heads(self.key(packed), self.heads)
        return keys, packing.split_heads(self.value(packed), self.heads)

    def finish(self, packed: Tensor, mixed: Tensor, packing: Packing, drop: float) -> Tensor:
        added = packed + dropped(self.output(packing.merge_heads(mixed)), drop)
        return added if self.norm_first else self.norm(added)


class LayerStack(Stack):
    """Each of its layers has `own`, `feed_forward` and, in a decoder, `cross`."""

    layers: Any
    dropout: float
    # What attention scores are multiplied by. None: one over the root of a head's width.
    scale: float | None = None

    def cross_attention_cache(self, states: Tensor, mask: Tensor) -> Memory:
        packing = Packing.of(mask)
        packed = packing.pack(states)
        pairs = (layer.cross.key_values(packed, packing) for layer in self.layers)
        layers = [(keys.contiguous(), values.contiguous()) for keys, values in pairs]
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
        sight = self.sight(visible, length, length, 0)
        return self._run(self.place(embeddings), packing, sight, memory, None)

    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        (rows, count, _), earlier = embeddings.shape, cache.length
        placed = self.place(embeddings, earlier)
        if self.replays and rows == count == 1 and earlier:

            def replayed(token: Tensor, step: Any, seen: Tensor) -> Tensor:
                sight = self.sight(seen, 1, seen.shape[-1], seen.sum() - 1)
                return self._run(token, Packing(1, 1), sight, memory, step)

            return replay_step(replayed, placed, cache)
        visible = causal_mask(count, earlier, embeddings.device)
        sight = self.sight(visible, count, earlier + count, earlier)
        states = self._run(placed, Packing(rows, count), sight, memory, cache)
        cache.length += count
        return states

    def sight(
        self, visible: Tensor | None, queries: int, keys: int, earlier: Tensor | int
    ) -> Tensor | None:
        """Self-attention's mask, or what is added to its scores. Queries start at `earlier`."""
        return visible

    def finish(self, packed: Tensor) -> Tensor:
        return packed

    def _run(
        self,
        placed: Tensor,
        packing: Packing,
        sight: Tensor | None,
        memory: Memory | None,
        cache: KeyValueCache | None,
    ) -> Tensor:
        drop = self.dropout if self.training else 0.0

        def through(index: int, packed: Tensor) -> Tensor:
            layer = self.layers[index]
            read = layer.own.read(packed)
            queries = layer.own.queries(read, packing)
            keys, values = layer.own.key_values(read, packing)
            if cache is not None:
                keys, values = cache.append(index, keys, values)
            mixed = attend(queries, keys, values, sight, self.scale)
            packed = layer.own.finish(packed, mixed, packing, drop)
            if memory is not None:
                queries = layer.cross.queries(layer.cross.read(packed), packing)
                mixed = attend(queries, *memory.layers[index], memory.visible, self.scale)
                packed = layer.cross.finish(packed, mixed, packing, drop)
            return layer.feed_forward(packed, drop)

        packed = packing.pack(placed)
        for index in range(self.depth):
            packed = run_layer(through, index, packed, recomputes=self.recomputes and not cache)
        return packing.unpack(self.finish(packed))
