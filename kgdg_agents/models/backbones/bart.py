"""BART: norms come last, and positions are embeddings."""

from typing import Any

from torch import Tensor, nn

from kgdg_agents.models.backbones.encoder_decoder import (
    Attention,
    EncoderDecoder,
    Stack,
    Words,
)
from kgdg_agents.models.runtime.kernels import dropped

# BART's position table starts with two unused rows.
_POSITION_OFFSET = 2


def _attention(pretrained: Any, norm: nn.LayerNorm) -> Attention:
    projections = (pretrained.q_proj, pretrained.k_proj, pretrained.v_proj, pretrained.out_proj)
    return Attention(projections, norm, pretrained.num_heads, norm_first=False)


class _Layer(nn.Module):
    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.own = _attention(pretrained.self_attn, pretrained.self_attn_layer_norm)
        if hasattr(pretrained, "encoder_attn"):
            self.cross = _attention(pretrained.encoder_attn, pretrained.encoder_attn_layer_norm)
        self.expand, self.activation = pretrained.fc1, pretrained.activation_fn
        self.contract, self.norm = pretrained.fc2, pretrained.final_layer_norm

    def feed_forward(self, packed: Tensor, drop: float) -> Tensor:
        update = self.contract(self.activation(self.expand(packed)))
        return self.norm(packed + dropped(update, drop))


class BartStack(Stack):
    def __init__(self, pretrained: Any, dropout: float) -> None:
        super().__init__()
        self.positions, self.norm = (
            pretrained.embed_positions.weight,
            pretrained.layernorm_embedding,
        )
        self.layers = nn.ModuleList(_Layer(layer) for layer in pretrained.layers)
        self.depth, self.dropout = len(self.layers), dropout

    def place(self, embeddings: Tensor, start: int = 0) -> Tensor:
        """Add positions to embeddings [B, T, D], and normalise."""
        first = _POSITION_OFFSET + start
        placed = self.norm(embeddings + self.positions[first : first + embeddings.shape[1]])
        return dropped(placed, self.dropout * self.training)


class Bart(EncoderDecoder):
    def __init__(self, network: Any, vocabulary: dict[str, int]) -> None:
        self.network, self.stack, config = network, BartStack, network.config
        self.positions = config.max_position_embeddings
        scale = config.d_model**0.5 if config.scale_embedding else 1.0
        words = self.words = Words(network.shared.weight, scale)
        words.bos, words.pad, words.eos = (
            config.bos_token_id,
            config.pad_token_id,
            config.eos_token_id,
        )
        # BART's vocabulary puts <unk> fourth and <mask> last.
        words.unknown, words.gaps = 3, (len(words.table) - 1,)
        words.opening, words.unwritten = (words.bos,), (words.bos, words.pad, words.mask)
        # Without <s> after the decoder's start token, the first word comes out broken.
        words.start = (config.decoder_start_token_id, words.bos)


FAMILY = Bart
