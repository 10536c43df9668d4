"""T5 and Flan-T5: norms come first, and positions are a bias on attention by distance."""

from typing import Any

import torch
from torch import Tensor, nn

from kgdg_agents.models.backbones.encoder_decoder import (
    Attention,
    EncoderDecoder,
    Stack,
    Words,
)
from kgdg_agents.models.runtime.kernels import dropped

# T5's embeddings are about this much larger than BART's. Models add embeddings of their own to
# words scaled down by it, and the stack scales the sum up, so one learning rate suits both.
EMBEDDING_SCALE = 128.0
_SENTINELS = 100
_UNKNOWN = 2


def _attention(pretrained: Any, norm: nn.Module) -> Attention:
    projections = (pretrained.q, pretrained.k, pretrained.v, pretrained.o)
    return Attention(projections, norm, pretrained.n_heads, norm_first=True)


class _Layer(nn.Module):
    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        own, *others, last = pretrained.layer
        self.own = _attention(own.SelfAttention, own.layer_norm)
        for other in others:
            self.cross = _attention(other.EncDecAttention, other.layer_norm)
        dense = last.DenseReluDense
        is_gated = hasattr(dense, "wi_1")
        self.expand = dense.wi_0 if is_gated else dense.wi
        self.gated: Any = dense.wi_1 if is_gated else None
        self.activation, self.contract, self.norm = dense.act, dense.wo, last.layer_norm

    def feed_forward(self, packed: Tensor, drop: float) -> Tensor:
        normal = self.norm(packed)
        inner = self.activation(self.expand(normal))
        if self.gated is not None:
            inner = inner * self.gated(normal)
        return packed + dropped(self.contract(inner), drop)


class Distances(nn.Module):
    """The bias on attention. A decoder without its causal mask looks ahead as it looks back."""

    buckets: Tensor

    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.weight = pretrained.relative_attention_bias.weight
        self.farthest: int = pretrained.relative_attention_max_distance
        ahead, looks_back = torch.arange(-self.farthest, self.farthest + 1), pretrained.is_decoder
        buckets = pretrained._relative_position_bucket(
            -ahead.abs() if looks_back else ahead, not looks_back, len(self.weight), self.farthest
        )
        self.register_buffer("buckets", buckets, persistent=False)

    def table(self) -> Tensor:
        """[1, heads, 2 * farthest + 1], by how far a key lies ahead of its query."""
        return self.weight[self.buckets].T[None]

    def forward(self, queries: int, keys: int, earlier: Tensor | int) -> Tensor:
        positions = torch.arange(max(queries, keys), device=self.weight.device)
        ahead = positions[:keys] - (positions[:queries, None] + earlier)
        return self.table()[..., ahead.clamp(-self.farthest, self.farthest) + self.farthest]


class T5Stack(Stack):
    scale = 1.0
    knows_positions = False

    def __init__(self, pretrained: Any, dropout: float) -> None:
        super().__init__()
        self.distances = Distances(pretrained.block[0].layer[0].SelfAttention)
        self.layers = nn.ModuleList(_Layer(block) for block in pretrained.block)
        self.norm, self.depth, self.dropout = pretrained.final_layer_norm, len(self.layers), dropout

    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        # The residual stream reaches tens of thousands, so it stays in fp32 under autocast.
        return dropped(embeddings.float() * EMBEDDING_SCALE, self.dropout * self.training)

    def attn_mask(
        self, visible: Tensor | None, queries: int, keys: int, earlier: Tensor | int
    ) -> Tensor:
        bias = self.distances(queries, keys, earlier)
        return bias if visible is None else bias.where(visible, -torch.inf)

    def finish(self, packed: Tensor) -> Tensor:
        return self.norm(packed)


class T5(EncoderDecoder):
    needs_output_layer = reads_instructions = True

    def __init__(self, network: Any, vocabulary: dict[str, int]) -> None:
        self.network, self.stack, config = network, T5Stack, network.config
        self.positions = None
        # The first T5 scales its last states. transformers 4 tells that one by its tied weights.
        scales = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
        outputs = network.lm_head.weight.detach() * (config.d_model**-0.5 if scales else 1.0)
        words = self.words = Words(
            network.shared.weight, 1 / EMBEDDING_SCALE, nn.Parameter(outputs)
        )
        words.pad, words.eos, words.unknown = config.pad_token_id, config.eos_token_id, _UNKNOWN
        words.bos, words.opening, words.start = words.pad, (), (words.pad,)
        words.gaps = tuple(vocabulary[f"<extra_id_{index}>"] for index in range(_SENTINELS))
        # The table has more rows than there are tokens.
        words.unwritten = (words.pad, *words.gaps, *range(len(vocabulary), len(outputs)))


FAMILY = T5
