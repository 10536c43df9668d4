"""The next-utterance classifier of section 4.2."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.dcdial.false_replies import PER_TRUE_REPLY
from kgdg_agents.models.dcdial.layers import Layer, Stack, Tokens
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import pad

# The length of a marker, against that of a word.
_MARKER_SIZE = 0.7
_STARTING_SHARPNESS = 10.0


class NextUtteranceClassifier(nn.Module):
    def __init__(self, layer: Layer, width: int) -> None:
        super().__init__()
        self.stack = Stack([layer], width)
        # The token types of Y_T and of the reply, and CLS.
        self.markers = nn.Parameter(torch.empty(3, width))
        self.true_or_false = nn.Linear(width, 2)
        self._start_by_measuring_overlap(layer, width)

    def forward(self, summaries: Sequence[Tensor], replies: Sequence[Tensor]) -> Tensor:
        """Logits [B, 2], false then true, that each embedded reply follows its Y_T."""
        summary_type, reply_type, cls = self.markers
        rows = [  # Eq. 4
            torch.cat([summary + summary_type, reply + reply_type, cls[None]])
            for summary, reply in zip(summaries, replies, strict=True)
        ]
        _, mask = pad([[0] * len(row) for row in rows], 0, cls.device)
        states = self.stack(Tokens(torch.cat(rows), mask)).rows()
        # In a single layer, only the reply's own positions can compare it with Y_T. CLS cannot.
        pooled = [row[len(y) :].mean(0) for row, y in zip(states, summaries, strict=True)]
        with in_float32(cls.device):
            return self.true_or_false(torch.stack(pooled).float())  # Eq. 5

    @torch.no_grad()
    def _start_by_measuring_overlap(self, layer: Layer, width: int) -> None:
        """Start as a measure of how much attention the reply's words pay to like words in Y_T.

        From random weights, training can sit near chance for epochs before it finds this.
        """
        direction = torch.randn(width)
        direction = F.normalize(direction - direction.mean(), dim=0)
        along = torch.outer(direction, direction)
        sides = torch.tensor([1.0, -1.0, -1.0])
        self.markers.copy_(torch.outer(sides, direction) * _MARKER_SIZE * width**0.5)

        # Words are matched blind to the markers, and only the markers are passed on.
        attention = layer.own
        layer.start_as_identity()
        attention.start_as_word_matcher()
        blind = attention.query.weight @ (torch.eye(width) - along) * math.hypot(1, _MARKER_SIZE)
        attention.query.weight.copy_(blind)
        attention.key.weight.copy_(blind)
        nn.init.eye_(attention.value.weight)
        attention.output.weight.copy_(along)

        head = self.true_or_false
        head.weight.copy_(
            torch.stack([0 * direction, direction]) * _STARTING_SHARPNESS / width**0.5
        )
        # Unrelated words get the odds of a reply that is drawn at random.
        false, true = self.eval()(*torch.randn(2, 16, 12, width)).mean(0)
        head.bias[1] -= true - false + math.log(PER_TRUE_REPLY)
        self.train()
