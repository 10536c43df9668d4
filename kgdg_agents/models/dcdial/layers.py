"""The encoder's pre-norm transformer layers. Linear layers see real tokens only, never padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.attention import Packing

# The attention score that a token starts by giving to a copy of itself.
_SAME_WORD_SCORE = 4.0


@dataclass(frozen=True)
class Tokens:
    """States [N, D] of the real tokens, row after row, and the mask [B, S] that places them."""

    states: Tensor
    mask: Tensor

    @cached_property
    def packing(self) -> Packing:
        return Packing.of(self.mask)

    def rows(self) -> tuple[Tensor, ...]:
        return self.states.split(self.mask.sum(1).tolist())


class Attention(nn.Module):
    """Eq. 3 for each head, and the projection W^o."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def start_as_word_matcher(self) -> None:
        """With equal query and key weights, a word attends to words like it from the first step."""
        head_width = self.query.in_features / self.heads
        nn.init.orthogonal_(self.query.weight, gain=(_SAME_WORD_SCORE / head_width**0.5) ** 0.5)
        with torch.no_grad():
            self.key.weight.copy_(self.query.weight)

    def forward(self, asking: Tokens, attended: Tokens) -> Tensor:
        mixed = F.scaled_dot_product_attention(
            asking.packing.split_heads(self.query(asking.states), self.heads),
            attended.packing.split_heads(self.key(attended.states), self.heads),
            attended.packing.split_heads(self.value(attended.states), self.heads),
            attn_mask=attended.packing.visible,
        )
        return self.output(asking.packing.merge_heads(mixed))


class Layer(nn.Module):
    """Self-attention, attention to another sequence if `crosses`, and a feed-forward network."""

    def __init__(
        self, width: int, heads: int, ffn_ratio: int, dropout: float, crosses: bool = False
    ) -> None:
        super().__init__()
        self.own, self.own_norm = Attention(width, heads), nn.LayerNorm(width)
        if crosses:
            self.cross, self.cross_norm = Attention(width, heads), nn.LayerNorm(width)
            self.cross.start_as_word_matcher()
        self.ffn_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, width * ffn_ratio)
        self.contract = nn.Linear(width * ffn_ratio, width)
        self.dropout = nn.Dropout(dropout)

    def start_as_identity(self) -> None:
        attentions = [child for child in self.children() if isinstance(child, Attention)]
        for linear in (self.contract, *(attention.output for attention in attentions)):
            nn.init.zeros_(linear.weight)
            nn.init.zeros_(linear.bias)

    def forward(self, tokens: Tokens, other: Tokens | None = None) -> Tokens:
        states, mask = tokens.states, tokens.mask
        normal = Tokens(self.own_norm(states), mask)
        states = states + self.dropout(self.own(normal, normal))
        if other is not None:
            states = states + self.dropout(self.cross(Tokens(self.cross_norm(states), mask), other))
        states = states + self.dropout(self.contract(self.expand(self.ffn_norm(states)).relu()))
        return Tokens(states, mask)


class Stack(nn.Module):
    def __init__(self, layers: list[Layer], width: int) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tokens, other: Tokens | None = None) -> Tokens:
        for layer in self.layers:
            tokens = layer(tokens, other)
        return Tokens(self.norm(tokens.states), tokens.mask)
