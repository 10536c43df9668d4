"""What makes torch faster on a CPU: another linear layer and dropout, and memory that is kept."""

import ctypes
import os
import platform
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# torch gives fp32 products to MKL, which runs at half of oneDNN's speed on AMD's processors.
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)
# oneDNN compiles a kernel for each new shape, which a small product does not repay.
_LEAST_WEIGHTS = 2**16
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # Of malloc.h


def cpu_has_bf16() -> bool:
    """In hardware, where it doubles the speed of training. Elsewhere it is slower than fp32."""
    return torch.cpu._is_avx512_bf16_supported()


def keep_freed_memory() -> None:
    """glibc would hand each batch's memory back, and the next would fault in every page again."""
    # oneDNN would keep 1,024 kernels in half a gigabyte, and few batches share their shapes.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")
    if platform.libc_ver()[0] == "glibc":
        for setting, size in [(_M_TRIM_THRESHOLD, 2**31 - 1), (_M_MMAP_THRESHOLD, 2**25)]:
            ctypes.CDLL(None).mallopt(setting, size)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    is_fp32 = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = weight.numel() >= _LEAST_WEIGHTS and inputs.numel()
    if not (_HAS_ONEDNN and inputs.is_cpu and is_fp32 and is_large):
        return F.linear(inputs, weight, bias)
    return (_Product.apply if torch.is_grad_enabled() else _product)(inputs, weight, bias)


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        by_output = gradient.reshape(-1, len(weight)).T
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(by_output, inputs.reshape(-1, weight.shape[1]).T) if wanted[1] else None,
            by_output.sum(1) if wanted[2] else None,
        )


def dropped(states: Tensor, share: float) -> Tensor:
    """Dropout. torch's random numbers are slow on a CPU, so they only seed NumPy's."""
    if not share:
        return states
    if not states.is_cpu or share == 1:
        return F.dropout(states, share)
    source, count = np.random.SFC64(int(torch.randint(2**62, ()))), states.numel()
    drawn = source.random_raw(count // 4 + 1).view(np.uint16)[:count]
    # Bytes multiply faster than booleans, and take less room than floats until the backward pass.
    is_kept = torch.from_numpy((drawn >= int(share * 2**16)).view(np.uint8))
    return states * is_kept.view(states.shape) * (1 / (1 - share))
