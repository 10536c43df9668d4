"""Low-rank adapters (Hu et al., 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.runtime.frozen_int8 import FrozenInt8
from kgdg_agents.models.runtime.kernels import linear
from kgdg_agents.models.tensors import precast

Weights = tuple[Tensor, Tensor | None]


class LowRankLinear(nn.Module):
    """`x W + b + x A B`, with `W` and `b` frozen and `B` starting at zero."""

    # Where it is set, this stands in for `W` in training.
    int8: FrozenInt8 | None = None

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.down = nn.Parameter(torch.randn(rank, linear.in_features) * linear.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_autocast_enabled(inputs.device.type):
            inputs = inputs.bfloat16()  # Once for both products.
        if self.int8 and self.training:
            return self.int8(inputs) + F.linear(F.linear(inputs, self.down), self.up, self.bias)
        update = F.linear(F.linear(inputs, self.down), self.up)
        return linear(inputs, precast(self.weight), self.bias) + update


def weights_of(layer: Any) -> Weights:
    """A linear layer's weight and bias, with its adapter merged in."""
    if isinstance(layer, LowRankLinear):
        return torch.addmm(layer.weight, layer.up, layer.down), layer.bias
    return layer.weight, layer.bias


def joined_weights(*layers: Any) -> Weights:
    """One layer whose output is that of the given ones, side by side."""
    weights, biases = zip(*map(weights_of, layers), strict=True)
    return torch.cat(weights), None if biases[0] is None else torch.cat(biases)


def add_adapters(network: nn.Module, rank: int) -> None:
    """Freeze the network, and give each of its linear layers an adapter."""
    network.requires_grad_(False)
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, LowRankLinear(child, rank))


def quantize_frozen(network: nn.Module) -> None:
    """Gives each adapted layer an int8 copy of its weight. Layers that share one share the copy."""
    layers = [module for module in network.modules() if isinstance(module, LowRankLinear)]
    copies = {weight: FrozenInt8(weight) for weight in {layer.weight for layer in layers}}
    for layer in layers:
        layer.int8 = copies[layer.weight]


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
