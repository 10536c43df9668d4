"""Our faster kernels against torch's own."""

import pytest
import torch
from torch.nn import functional as F

from kgdg_agents.models.backbones.encoder_decoder import Words
from kgdg_agents.models.runtime.kernels import dropped, linear


@pytest.mark.parametrize("rows", [(), (0,), (1,), (5,), (2, 3)])
@pytest.mark.parametrize("learns", [True, False])
def test_linear_has_torchs_values_and_gradients(rows, learns):
    torch.manual_seed(0)
    inputs = torch.randn(*rows, 400)[..., ::2].requires_grad_()
    weight = (torch.randn(330, 200) / 14).requires_grad_(learns)
    bias = torch.randn(330, requires_grad=True) if learns else None
    wanted, slope = [inputs, weight, bias] if learns else [inputs], torch.randn(330)
    ours, theirs = (function(inputs, weight, bias) for function in (linear, F.linear))
    torch.testing.assert_close(ours, theirs)
    for gradient in (slope.expand_as(ours), torch.randn_like(ours)):
        gradients = [torch.autograd.grad(o, wanted, gradient, True) for o in (ours, theirs)]
        torch.testing.assert_close(*gradients)


def test_the_output_layer_in_parts_has_the_plain_cross_entropy_and_its_gradient():
    torch.manual_seed(0)
    words = Words(torch.randn(700, 100) / 5, 1.0)
    states, targets = torch.randn(300, 100, requires_grad=True), torch.randint(700, (300,))
    ours = words.losses(states, targets)
    plain = F.cross_entropy(states @ words.table.T, targets, reduction="none")
    torch.testing.assert_close(ours, plain)
    weights = torch.rand(300)
    torch.testing.assert_close(*(torch.autograd.grad(o, states, weights) for o in (ours, plain)))


@pytest.mark.parametrize("share", [0.0, 0.1, 0.75, 1.0])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    ones = torch.ones(333, 301, requires_grad=True)
    result = dropped(ones, share)
    is_dropped = (result == 0).flatten().float()
    assert is_dropped.mean().item() == pytest.approx(share, abs=0.005)
    assert (is_dropped[1:] * is_dropped[:-1]).mean().item() == pytest.approx(share**2, abs=0.007)
    assert result.mean().item() == pytest.approx(float(share < 1), abs=0.02)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), ones)[0], result)
