"""Learns which sentence of the knowledge to quote. Plain PyTorch, with no ParlAI."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kgdg_agents.dialogue import Context
from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.backbones.tokenizer import Tokenizer

_SHARPNESS = 10


@dataclass(frozen=True)
class Architecture:
    """What the model file records. With a `lora_rank` of 0, it holds the backbone too."""

    selector_backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    lora_rank: int = 0


class Quoter(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.tokenizer = Tokenizer(backbone.serialized_tokenizer)
        self.encoder = SentenceEncoder(backbone, trainable=False)
        self.projection = nn.Parameter(torch.eye(backbone.network.config.hidden_size))

    def forward(self, context: Context) -> Tensor:
        """A logit for each piece of the pool."""
        message = self.encoder([" ".join(turn.text for turn in context.turns[-1:])])[0]
        pieces = self.encoder([piece.text for piece in context.pool])
        return _SHARPNESS * pieces @ (self.projection @ message)

    def large_layers(self) -> list[nn.Module]:
        """Those that are cast under --precision bf16."""
        return []
