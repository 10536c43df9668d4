"""The forward pass that our causal families share, over their pretrained weights.

Padding is left out, a start that rows share is read once, and the last layer runs only for the
tokens whose states are read.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.models.backbones.attention import (
    KeyValueCache,
    Packing,
    PrefixTree,
    UnpaddedRows,
    attend,
    causal_mask,
    run_layer,
)
from kgdg_agents.models.backbones.causal import LanguageModel, Past, tail_mask
from kgdg_agents.models.backbones.cuda_graphs import replay_step
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import indices_of, on_host, sent

# The logits of this many tokens take 26 MB, which is small enough for the allocator to reuse.
_SCORED_AT_ONCE = 128
# Attention's output [N, D], from a layer's queries, keys and values.
Mixing = Callable[[Tensor, Tensor, Tensor], Tensor]


def _masked(packing: Packing, visible: Tensor | None, is_causal: bool = False) -> Mixing:
    return lambda q, k, v: packing.merge_heads(attend(q, k, v, visible, None, is_causal))


class Blocks(ABC):
    """Holds no weights of its own: it looks them up in the body, where adapters may be added."""

    replays = False
    recomputes = False

    def __init__(self, body: Any) -> None:
        self.body = body

    @abstractmethod
    def project(
        self, index: int, states: Tensor, packing: Packing, rotation: Any
    ) -> tuple[Tensor, ...]:
        """That layer's queries, keys and values. Several queries' heads may share one key's."""

    @abstractmethod
    def update(self, index: int, states: Tensor, mixed: Tensor) -> Tensor:
        """That layer's output, from its input and what its attention found."""

    @abstractmethod
    def finish(self, states: Tensor) -> Tensor: ...

    def rotation(self, positions: Tensor) -> Any:
        """What `project` needs of the positions [B, T]."""
        return None

    def extend(
        self, placed: Tensor, positions: Tensor, whole: Tensor, cache: KeyValueCache, tail: int
    ) -> Tensor:
        """States for the last `tail` of embeddings [B, T, D]. `whole` also masks the cache."""
        (rows, count, width), device = placed.shape, placed.device
        packing, visible = Packing(rows, count), causal_mask(count, cache.length, device)
        if self.replays and rows == count == 1 and cache.length and whole.all():

            def replayed(token: Tensor, step: Any, seen: Tensor) -> Tensor:
                position = seen.sum().view(1, 1) - 1
                return self.run(token[0], position, packing, _masked(packing, seen), step)[None]

            return replay_step(replayed, placed, cache)
        mix = _masked(packing, visible, is_causal=not cache.length)
        if not whole.all():
            packing = Packing.of(whole[:, -count:])
            if placed.is_cpu:
                mix = UnpaddedRows(whole, count).attend
            else:
                mix = _masked(
                    packing, whole[:, None, None] & (True if visible is None else visible)
                )
        wanted = None
        if tail < count:
            is_last = torch.arange(count, device=device) >= count - tail
            wanted = indices_of(packing.pack(is_last.expand(rows, -1)))
        states = self.run(packing.pack(placed), positions, packing, mix, cache, wanted)
        cache.length += count
        return packing.unpack(states) if wanted is None else states.view(rows, tail, width)

    def run(
        self,
        states: Tensor,
        positions: Tensor,
        packing: Packing,
        mix: Mixing,
        cache: KeyValueCache | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """`wanted` are the indices of the packed states to give, if not all."""
        last, rotation = self.body.config.num_hidden_layers - 1, self.rotation(positions)

        def through(index: int, states: Tensor) -> Tensor:
            queries, keys, values = self.project(index, states, packing, rotation)
            if cache is not None:
                keys, values = cache.append(index, keys, values)
            if (sharing := queries.shape[1] // keys.shape[1]) > 1:
                keys, values = (part.repeat_interleave(sharing, 1) for part in (keys, values))
            mixed = mix(queries, keys, values)
            if index == last and wanted is not None:
                states, mixed = states[wanted], mixed[wanted]
            return self.update(index, states, mixed)

        for index in range(last + 1):
            states = run_layer(through, index, states, recomputes=self.recomputes and not cache)
        return self.finish(states)


class BlockModel(LanguageModel):
    blocks: Any  # `Blocks`, or their int8 graph.
    _centred: Tensor | None = None

    @property
    def is_int8(self) -> bool:
        return not isinstance(self.blocks, Blocks)

    def place(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        """Embeddings as the first layer gets them."""
        return embeddings

    def logits(self, states: Tensor) -> Tensor:
        # GPT-2's logits lie near -100, where bf16 counts in halves.
        with in_float32(states.device):
            return self.network.get_output_embeddings()(states.float())

    def token_losses(self, states: Tensor, ids: Tensor) -> Tensor:
        output = self.network.get_output_embeddings()
        if not torch.is_autocast_enabled(states.device.type) or output.bias is not None:
            return super().token_losses(states, ids)
        if self._centred is None or self._centred.device != states.device:
            # Taking the mean row from every row changes no probability, and brings logits near 0.
            self._centred = (output.weight - output.weight.mean(0)).bfloat16()
        parts = zip(states.split(_SCORED_AT_ONCE), ids.split(_SCORED_AT_ONCE), strict=True)
        scored = ((F.linear(part, self._centred).float(), wanted) for part, wanted in parts)
        return torch.cat([F.cross_entropy(*each, reduction="none") for each in scored])

    def recompute_layers(self) -> None:
        self.blocks.recomputes = True

    def forward(
        self,
        rows: Sequence[Tensor],
        tails: Sequence[int],
        tokens: Sequence[Sequence[Hashable]] | None = None,
    ) -> Tensor:
        # A tree attends a row at a time, which would leave a GPU waiting for Python.
        if tokens is not None and rows[0].is_cpu:
            return self._as_tree(rows, tails, PrefixTree(tokens))
        mask, wanted = tail_mask(rows, tails)
        packing, positions = Packing.of(mask), mask.cumsum(1) - 1
        placed = self.place(torch.cat(list(rows)), packing.pack(positions))
        # Padding is on the right, where no real token can see it.
        visible = causal_mask(mask.shape[1], 0, mask.device)
        wanted = indices_of(sent(on_host(wanted)[on_host(mask)], mask.device))
        mix = _masked(packing, visible, is_causal=True)
        return self.blocks.run(placed, positions, packing, mix, wanted=wanted)

    def _as_tree(self, rows: Sequence[Tensor], tails: Sequence[int], tree: PrefixTree) -> Tensor:
        starts = list(zip(rows, tree.shared, strict=True))
        positions = torch.cat([torch.arange(start, len(row)) for row, start in starts])
        placed = self.place(torch.cat([row[start:] for row, start in starts]), positions)
        ends = zip(tree.indices, tails, strict=True)
        wanted = torch.tensor([at for indices, tail in ends for at in indices[-tail:]])
        packing = Packing(1, len(placed))
        return self.blocks.run(placed, positions[None], packing, tree.attend, wanted=wanted)

    def extend(
        self, embeddings: Tensor, mask: Tensor | None, past: Past | None, tail: int | None = None
    ) -> tuple[Tensor, Past]:
        cache = past.cache if past else KeyValueCache(self.body.config.num_hidden_layers)
        whole, positions = self._place(embeddings, mask, past)
        placed, tail = self.place(embeddings, positions), tail or embeddings.shape[1]
        return self.blocks.extend(placed, positions, whole, cache, tail), Past(cache, whole)

    def look_ahead(self, embeddings: Tensor, mask: Tensor, past: Past) -> Tensor:
        # It writes in the store's spare room, where the next tokens will overwrite it.
        if not self.is_int8:
            return self.extend(embeddings, mask, Past(copy.copy(past.cache), past.mask))[0]
        # A graph takes a row at a time in any case, and would not leave out its padding.
        states = torch.zeros_like(embeddings)
        for row, count in enumerate(mask.sum(1).tolist()):
            own = Past(copy.copy(past.cache), past.mask[row, None])
            own.cache.store = past.cache.store[:, row, None]
            states[row, :count] = self.extend(embeddings[row, None, :count], None, own)[0][0]
        return states

    def fork(self, past: Past) -> Past:
        return Past(past.cache.fork(), past.mask)

    def rows(self, past: Past, index: Tensor) -> Past:
        return Past(past.cache.rows(index), past.mask[index])

    def start_of(self, past: Past, length: int) -> Past:
        """A fork that has only the first tokens."""
        cache = past.cache.fork()
        cache.length = length
        return Past(cache, past.mask[:, :length])
