"""A linear layer's weights, and their 8-bit forms. They are read only if no graph is saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.models.backbones.lora import Weights, joined_weights
from kgdg_agents.models.tensors import sample_of

BLOCK = 32
TINY = 1e-12
# Without VNNI, an x86 CPU adds two products of 255 and a weight in 16 bits.
_LARGEST_WEIGHT = 63
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Linear:
    outputs: int
    inputs: int
    has_bias: bool
    # Small tensors that tell it from any other layer.
    marks: Sequence[Tensor]
    read: Callable[[], Weights]

    @classmethod
    def of(cls, *layers: Any) -> "Linear":
        """One whose output is that of the layers, side by side."""
        marks = [
            sample_of(weight) if name == "weight" else weight
            for layer in layers
            for name, weight in layer.named_parameters()
        ]
        outputs, inputs = sum(len(layer.weight) for layer in layers), layers[0].weight.shape[1]
        has_bias = layers[0].bias is not None
        return cls(outputs, inputs, has_bias, marks, partial(joined_weights, *layers))


def by_output(weight: Tensor, input_scale: Tensor | float) -> tuple[Tensor, Tensor]:
    """Integers [inputs, outputs], and each output's scale."""
    integers, scales = [], []
    for part in weight.split(_ROWS_AT_ONCE):
        rows = part * input_scale
        scales.append(rows.abs().amax(1).clamp(min=TINY) / _LARGEST_WEIGHT)
        integers.append(rows.div_(scales[-1][:, None]).round_().to(torch.int8))
    return torch.cat(integers).T.contiguous(), torch.cat(scales)


def by_block(weight: Tensor, input_scale: Tensor | float) -> tuple[Tensor, Tensor]:
    """Unsigned integers [outputs, blocks, BLOCK], and each block's scale."""
    rows, columns = weight.shape
    blocks = F.pad(weight * input_scale, (0, -columns % BLOCK)).view(rows, -1, BLOCK)
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=TINY) / 127
    return (blocks / scales).round_().add_(128).to(torch.uint8), scales.flatten()
