"""Running a model in bf16, and the parts that stay in fp32."""

from typing import Any

import torch
from torch import nn

from kgdg_agents.models.backbones.lora import LowRankLinear, weights_of


def autocast(enabled: bool, device: torch.device) -> Any:
    # Cached casts that are made without gradients would be reused where gradients are needed.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def in_float32(device: torch.device) -> Any:
    """For similarities and the like, where bf16's two or three digits would make ties."""
    return torch.autocast(device.type, enabled=False)


@torch.no_grad()
def cast_linears(network: nn.Module) -> None:
    """Merge adapters and keep the weights in bf16, which autocast would redo for each token."""
    for name, child in list(network.named_children()):
        if isinstance(child, nn.Linear | LowRankLinear):
            weight, bias = weights_of(child)
            linear = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
            linear.weight = nn.Parameter(weight.bfloat16())
            if bias is not None:
                linear.bias = nn.Parameter(bias.bfloat16())
            network.add_module(name, linear)
        else:
            cast_linears(child)
