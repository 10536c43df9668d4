"""What ConDDL asks of an encoder-decoder backbone, and the forward pass that its families share.

`bart.py` and `t5.py` are such families. Diffusion needs a decoder without the causal mask, and
cross-attention keys that are computed once for many passes. Linear layers see real tokens only
("packed", [N, D]), so padding costs little.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.attention import (
    KeyValueCache,
    KeyValues,
    Packing,
    attend,
    causal_mask,
    run_layer,
)
from kgdg_agents.models.backbones.cuda_graphs import replay_step
from kgdg_agents.models.backbones.pretrained import family_of
from kgdg_agents.models.runtime.kernels import dropped, linear
from kgdg_agents.models.tensors import precast

# The logits of this many tokens take 26 MB, which is small enough for the allocator to reuse.
_TOKENS_SCORED_AT_ONCE = 128


@dataclass(frozen=True)
class Memory:
    """What a decoder cross-attends to: keys and values for each layer, and `Packing.visible`."""

    layers: list[KeyValues]
    visible: Tensor | None

    def rows(self, index: Tensor | slice) -> "Memory":
        layers = [(keys[index], values[index]) for keys, values in self.layers]
        return Memory(layers, None if self.visible is None else self.visible[index])


class Words(nn.Module):
    """The frozen token table, and the output layer, which may be the same table."""

    bos: int
    eos: int
    pad: int
    unknown: int
    # What stands for the first gap in a text, the second, and so on. The last serves for the rest.
    gaps: tuple[int, ...]
    # The tokens that an encoder and a decoder read before their first word.
    opening: tuple[int, ...]
    start: tuple[int, ...]
    # The tokens that no reply has.
    unwritten: tuple[int, ...]

    def __init__(self, table: Tensor, scale: float, outputs: Tensor | None = None) -> None:
        super().__init__()
        self.table, self.scale = table.requires_grad_(False), scale
        self.outputs = self.table if outputs is None else outputs.requires_grad_(False)
        # Under int8, this stands in for `outputs`.
        self.output: nn.Module | None = None

    @property
    def mask(self) -> int:
        return self.gaps[0]

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.table) * self.scale

    def logits(self, states: Tensor) -> Tensor:
        return self.output(states) if self.output else linear(states, precast(self.outputs))

    def losses(self, states: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy [N] of each target, given its state [N, D]."""
        count = -(-len(states) // _TOKENS_SCORED_AT_ONCE)
        parts = zip(states.tensor_split(count), targets.tensor_split(count), strict=True)
        learns = torch.is_grad_enabled() and states.requires_grad
        return torch.cat([_CrossEntropy.apply(*part, self, learns) for part in parts])


class _CrossEntropy(torch.autograd.Function):
    """The output layer is frozen, so the gradient is made at once and the scores are not kept."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, targets: Tensor, words: Words, learns: bool) -> Tensor:
        scores = words.logits(states).float().log_softmax(-1)
        chosen = torch.arange(len(targets), device=targets.device), targets
        losses = -scores[chosen]
        if learns:
            scores.exp_()[chosen] -= 1
            ctx.save_for_backward(linear(scores, precast(words.outputs).T))
        return losses

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient[:, None] * ctx.saved_tensors[0], None, None, None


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


class Stack(nn.Module, ABC):
    """An encoder or a decoder, without the token embeddings.

    Each of its layers has `own`, `feed_forward` and, in a decoder, `cross`.
    """

    layers: Any
    depth: int
    dropout: float
    # What attention scores are multiplied by. None: one over the root of a head's width.
    scale: float | None = None
    # False where it knows only how far apart two tokens are.
    knows_positions = True
    # Whether single tokens go through a CUDA graph, and whether gradients are checkpointed.
    replays = recomputes = False

    def recompute_layers(self) -> None:
        self.recomputes = True

    @abstractmethod
    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        """Embeddings [B, T, D] as the first layer would get them, from position `start` on."""

    def cross_attention_cache(self, states: Tensor, mask: Tensor) -> Memory:
        """A decoder's keys and values for these states, made once for many passes."""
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
        """States [B, T, D] for whole sequences, padded on the right."""
        rows, length, _ = embeddings.shape
        packing = Packing(rows, length) if mask is None else Packing.of(mask)
        visible = causal_mask(length, 0, embeddings.device) if causal else packing.visible
        attn_mask = self.attn_mask(visible, length, length, 0)
        return self._run(self.place(embeddings), packing, attn_mask, memory, None)

    def extend(self, embeddings: Tensor, memory: Memory, cache: KeyValueCache) -> Tensor:
        """Causal states [B, T, D] for more embeddings, whose keys and values join the cache."""
        (rows, count, _), earlier = embeddings.shape, cache.length
        placed = self.place(embeddings, earlier)
        if self.replays and rows == count == 1 and earlier:

            def replayed(token: Tensor, step: Any, seen: Tensor) -> Tensor:
                attn_mask = self.attn_mask(seen, 1, seen.shape[-1], seen.sum() - 1)
                return self._run(token, Packing(1, 1), attn_mask, memory, step)

            return replay_step(replayed, placed, cache)
        visible = causal_mask(count, earlier, embeddings.device)
        attn_mask = self.attn_mask(visible, count, earlier + count, earlier)
        states = self._run(placed, Packing(rows, count), attn_mask, memory, cache)
        cache.length += count
        return states

    def attn_mask(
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
        attn_mask: Tensor | None,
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
            mixed = attend(queries, keys, values, attn_mask, self.scale)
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


class EncoderDecoder:
    """Takes a pretrained network apart. Its constructor gets that, and its tokens' ids."""

    network: Any
    # The family's subclass of `Stack`, which is made from a pretrained stack and a dropout.
    stack: Callable[[Any, float], Stack]
    words: Words
    positions: int | None
    # Whether the network must be loaded with a head, since the token table is not its output layer.
    needs_output_layer = False
    # Whether it learned tasks from text, and so is told in words what each part of its input is.
    reads_instructions = False

    def encoder(self, dropout: float) -> Stack:
        return self.stack(self.network.encoder, dropout)

    def decoder(self, dropout: float) -> Stack:
        return self.stack(self.network.decoder, dropout)

    def decoder_copy(self, dropout: float, shares_weights: bool) -> Stack:
        """A second decoder. One that will only get adapters can share the first one's weights."""
        shared = self.network.parameters() if shares_weights else [self.words.table]
        copied = copy.deepcopy(self.network.decoder, {id(weight): weight for weight in shared})
        return self.stack(copied, dropout)


def encoder_decoder(network: Any, vocabulary: dict[str, int]) -> EncoderDecoder:
    return family_of(network.config)(network, vocabulary)
