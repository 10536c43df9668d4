"""Running a model in bf16, and the parts that stay in fp32."""

from typing import Any

import torch


def autocast(enabled: bool, device: torch.device) -> Any:
    # Cached casts that are made without gradients would be reused where gradients are needed.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def in_float32(device: torch.device) -> Any:
    """For similarities and the like, where bf16's two or three digits would make ties."""
    return torch.autocast(device.type, enabled=False)
