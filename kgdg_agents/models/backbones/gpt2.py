"""GPT-2's layers, run by our own forward pass over the pretrained weights.

Padding is left out, and the last layer runs only for the tokens whose states are read.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.models.backbones.attention import KeyValueCache, Packing, causal_mask
from kgdg_agents.models.backbones.causal import LanguageModel, Past, tail_mask
from kgdg_agents.models.runtime.checkpointing import run_layer
from kgdg_agents.models.runtime.cuda_graphs import replay_step


class Blocks:
    """Holds no weights of its own: it looks them up in the body, where adapters may be added."""

    replays = False
    recomputes = False

    def __init__(self, body: Any) -> None:
        self._body = body

    def extend(self, placed: Tensor, whole: Tensor, cache: KeyValueCache, tail: int) -> Tensor:
        """States for the last `tail` of embeddings [B, T, D]. `whole` also masks the cache."""
        (rows, count, width), device = placed.shape, placed.device
        packing, visible = Packing(rows, count), causal_mask(count, cache.length, device)
        if self.replays and rows == count == 1 and cache.length and whole.all():
            return replay_step(
                lambda token, step, seen: self.run(token[0], packing, step, seen)[None],
                placed,
                cache,
            )
        if not whole.all():
            packing = Packing.of(whole[:, -count:])
            visible = whole[:, None, None, :] & (True if visible is None else visible)
        wanted = None
        if tail < count:
            is_last = torch.arange(count, device=device) >= count - tail
            wanted = packing.pack(is_last.expand(rows, -1))
        states = self.run(packing.pack(placed), packing, cache, visible, wanted)
        cache.length += count
        return packing.unpack(states) if wanted is None else states.view(rows, tail, width)

    def run(
        self,
        states: Tensor,
        packing: Packing,
        cache: KeyValueCache | None = None,
        visible: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """Without a cache, padding must be on the right, where no real token can see it."""
        body = self._body
        heads, last = body.config.n_head, len(body.h) - 1

        def through(index: int, states: Tensor) -> Tensor:
            block = body.h[index]
            attention, mlp = block.attn, block.mlp
            projected = packing.split_heads(attention.c_attn(block.ln_1(states)), 3 * heads)
            queries, keys, values = projected.chunk(3, dim=1)
            if cache is not None:
                keys, values = cache.append(index, keys, values)
            mixed = packing.merge_heads(
                F.scaled_dot_product_attention(
                    queries, keys, values, attn_mask=visible, is_causal=cache is None
                )
            )
            if index == last and wanted is not None:
                states, mixed = states[wanted], mixed[wanted]
            states = states + attention.resid_dropout(attention.c_proj(mixed))
            return states + mlp(block.ln_2(states))

        for index in range(last + 1):
            states = run_layer(through, index, states, recomputes=self.recomputes and not cache)
        return body.ln_f(states)


class Gpt2(LanguageModel):
    blocks: Any  # `Blocks`, or their int8 graph.

    @staticmethod
    def supports(config: Any) -> bool:
        return config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx

    def _prepare(self) -> None:
        self.blocks = Blocks(self.body)

    def recompute_layers(self) -> None:
        self.blocks.recomputes = True

    def forward(self, rows: Sequence[Tensor], tails: Sequence[int]) -> Tensor:
        mask, wanted = tail_mask(rows, tails)
        packing = Packing.of(mask)
        placed = torch.cat(list(rows)) + self.body.wpe(packing.pack(mask.cumsum(1) - 1))
        return self.blocks.run(self.body.drop(placed), packing, wanted=wanted[mask])

    def extend(
        self, embeddings: Tensor, mask: Tensor | None, past: Past | None, tail: int | None = None
    ) -> tuple[Tensor, Past]:
        cache = past.cache if past else KeyValueCache(self.body.config.n_layer)
        whole, positions = self._place(embeddings, mask, past)
        placed = embeddings + self.body.wpe(positions)
        return self.blocks.extend(placed, whole, cache, tail or placed.shape[1]), Past(cache, whole)

    def fork(self, past: Past) -> Past:
        return Past(past.cache.fork(), past.mask)

    def rows(self, past: Past, index: Tensor) -> Past:
        return Past(past.cache.rows(index), past.mask[index])


FAMILY = Gpt2
