"""Keeps what the decoder has read, since a dialogue's next turn starts with the same tokens."""

import math
from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor

from kgdg_agents.models.backbones.attention import KeyValueCache
from kgdg_agents.models.backbones.blocks import BlockModel
from kgdg_agents.models.backbones.causal import Past
from kgdg_agents.models.backbones.gpt2 import Gpt2
from kgdg_agents.models.dcdial.inputs import TokenSpan

Spans = tuple[TokenSpan, ...]
_FEWEST_KEPT = 4


class PrefixCache:
    """The keys and values of the last batch's prompts, or of the last few single ones."""

    def __init__(self, reply_room: int) -> None:
        self._reply_room, self._memory = reply_room, torch.empty(0)
        self._pasts: dict[Spans, Past] = {}  # The latest comes last.

    def clear(self) -> None:
        self._pasts, self._memory = {}, torch.empty(0)

    @staticmethod
    def suits(language: BlockModel, rows: int) -> bool:
        """A GPU is faster with a padded batch, and int8 Llama's keys cannot be shifted."""
        can_move = not language.is_int8 or isinstance(language, Gpt2)
        return rows == 1 or (language.device.type == "cpu" and can_move)

    def read(
        self, language: BlockModel, rows: Sequence[Tensor], starts: Sequence[Spans]
    ) -> tuple[Tensor, Past]:
        """Each row's last state [B, 1, D] and their past, which lasts until the next call.

        `starts` are the spans that each row's embeddings [S, D] start with, the document first.
        """
        if language.is_int8 and len(rows) == 1:
            # An int8 layer scales all the tokens of a pass alike. With passes that always divide
            # after the document, a chat's reply does not depend on what was asked before.
            starts = [starts[0][:1]]
        read = (self._read(language, *each) for each in zip(rows, starts, strict=True))
        states, pasts = zip(*read, strict=True)
        for spans in list(self._pasts)[: -max(len(rows), _FEWEST_KEPT)]:
            del self._pasts[spans]
        return torch.cat(states), pasts[0] if len(rows) == 1 else self._stacked(pasts)

    def _read(self, language: BlockModel, row: Tensor, spans: Spans) -> tuple[Tensor, Past]:
        nearest = max(self._pasts, key=lambda other: len(_common(spans, other)), default=())
        common, past = _common(spans, nearest), self._pasts.get(nearest)
        known = min(sum(len(span.ids) for span in common), len(row) - 1)
        if common == nearest:  # This prompt takes the place of the one that it continues.
            self._pasts.pop(nearest, None)
        if language.is_int8 and not known and (known := min(len(spans[0].ids), len(row) - 1)):
            past = language.extend(row[None, :known], None, None, tail=1)[1]
        past = language.start_of(past, known) if past and known else None
        state, past = language.extend(row[None, known:], None, past, tail=1)
        self._pasts[spans] = past
        return state, past

    def _stacked(self, pasts: Sequence[Past]) -> Past:
        """In fp32, where one token attends three times as fast as in bf16."""
        lengths = [past.cache.length for past in pasts]
        layers, _, heads, _, width = pasts[0].cache.store.shape
        cache, end = KeyValueCache(layers // 2), max(lengths)
        shape = (layers, len(pasts), heads, end + self._reply_room, width)
        # New memory is slow to touch, so it is kept. A mask hides what the padding holds.
        if len(self._memory) < math.prod(shape):
            self._memory = torch.zeros(math.prod(shape) * 5 // 4)
        store = self._memory[: math.prod(shape)].view(shape)
        for row, (past, length) in enumerate(zip(pasts, lengths, strict=True)):
            store[:, row, :, end - length : end] = past.cache.store[:, 0, :, :length]
        cache.store, cache.length = store, end
        return Past(cache, torch.arange(end) >= end - torch.tensor(lengths)[:, None])


def _common(spans: Spans, others: Spans) -> Spans:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(spans, others, strict=False))
    return tuple(span for span, _ in pairs)
