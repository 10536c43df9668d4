"""Products with a frozen weight in int8, forwards and backwards, for training adapters on a CPU.

Each token and each row of the weight has a scale of its own, as in SwitchBack (Wortsman et al.,
2023). The adapters and their gradients stay in bf16.
"""

from typing import Any

import torch
from torch import Tensor

# One short of the largest value, since a scale that is rounded to bf16 may be a little too large.
_LIMIT = 126


def is_supported() -> bool:
    """Without VNNI instructions, oneDNN's sums of int8 products can overflow."""
    return torch.cpu._is_vnni_supported()


def _quantized(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows in int8, and what each was multiplied by [N, 1]."""
    factors = _LIMIT / rows.abs().amax(1, keepdim=True).clamp_(min=1e-20)
    return (rows * factors).round_().to(torch.int8), factors


class _Matrix:
    def __init__(self, weight: Tensor) -> None:
        values, factors = _quantized(weight.contiguous())
        self._packed = torch.ops.onednn.qlinear_prepack(values, None)
        self._scales, self._zeros = 1 / factors[:, 0], torch.zeros(len(weight), dtype=torch.long)

    def times(self, rows: Tensor) -> Tensor:
        values, factors = _quantized(rows.reshape(-1, rows.shape[-1]))
        # oneDNN has a fast kernel only for unsigned inputs, so 128 stands for zero.
        inputs = values.view(torch.uint8).bitwise_xor_(128), 1.0, 128
        weight = self._packed, self._scales, self._zeros
        product = torch.ops.onednn.qlinear_pointwise(
            *inputs, *weight, None, 1.0, 0, torch.bfloat16, "none", [], ""
        )
        return product.div_(factors).view(*rows.shape[:-1], -1)


class FrozenInt8:
    """`x W^T`, for inputs in bf16."""

    def __init__(self, weight: Tensor) -> None:
        self.forward, self.backward = _Matrix(weight.detach()), _Matrix(weight.detach().T)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _Product.apply(inputs, self)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: FrozenInt8) -> Tensor:
        ctx.weight = weight
        return weight.forward.times(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.weight.backward.times(gradient), None
