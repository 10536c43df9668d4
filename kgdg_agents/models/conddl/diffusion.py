"""Gaussian diffusion over token codes (Eq. 1 and 2).

At signal level s a token with unit code c is seen as z = s² c + s ε. That is Eq. 1's marginal,
scaled, with ᾱ / (1 - ᾱ) = s² / D. Level 0 is pure noise, and level 6 shows the token clearly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_LEVEL = 6.0
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Estimate:
    """A denoiser's view of the clean sequence: logits [B, P, V] and its last states [B, P, D]."""

    logits: Tensor
    states: Tensor


# From z [B, P, D] and its levels [B].
Denoiser = Callable[[Tensor, Tensor], Estimate]


def whitening_of(table: Tensor) -> Tensor:
    """[1 + D, D]: the embeddings' mean, and the matrix that whitens them."""
    mean = table.mean(0)
    centred = (part - mean for part in table.split(_ROWS_AT_ONCE))
    scatter = torch.stack([part.T @ part for part in centred]).double().sum(0)
    variances, axes = torch.linalg.eigh(scatter)
    # Rotating back makes the result independent of the signs that a machine gives the axes.
    whitening = axes * variances.clamp(min=variances[-1].item() * 1e-8).rsqrt() @ axes.T
    return torch.cat([mean[None], whitening.float()])


class Codebook:
    """g_φ: embeddings centred, whitened and scaled to length 1, to tell them apart evenly."""

    def __init__(self, table: Tensor, whitening: Tensor | None = None) -> None:
        known = whitening_of(table) if whitening is None else whitening
        self._mean, self._whitening = known[0], known[1:]

    def codes(self, embeddings: Tensor) -> Tensor:
        return F.normalize((embeddings - self._mean) @ self._whitening, dim=-1)


def add_signal(
    z: Tensor, codes: Tensor, level: Tensor, next_level: Tensor, noise: Tensor
) -> Tensor:
    """Move z up to a higher level, given its clean codes. From z = 0 at level 0, this is Eq. 1."""
    growth = (next_level**2 - level**2)[:, None, None]
    return z + growth * codes + growth.sqrt() * noise


def sample(
    denoise: Denoiser,
    codes: Tensor,
    length: int,
    final_levels: Tensor,
    steps: int,
    temperature: float,
    generators: Sequence[torch.Generator],
) -> Estimate:
    """Eq. 2, in `steps` passes of the denoiser at evenly spaced levels. Returns the last pass."""
    width, device = codes.shape[1], codes.device
    z = codes.new_zeros(len(generators), length, width)
    level = torch.zeros_like(final_levels)
    estimate = denoise(z, level)
    for step in range(1, steps):
        uniform = torch.stack([torch.rand(length, generator=g) for g in generators])
        noise = torch.stack([torch.randn(length, width, generator=g) for g in generators])
        tokens = draw(estimate.logits / temperature, uniform.to(device))
        next_level = final_levels * step / (steps - 1)
        z = add_signal(z, codes[tokens], level, next_level, noise.to(device))
        level = next_level
        estimate = denoise(z, level)
    return estimate


def draw(logits: Tensor, uniform: Tensor) -> Tensor:
    """Sample by the inverse distribution function, which words of zero probability do not shift."""
    cumulative = logits.softmax(-1).cumsum(-1)
    drawn = torch.searchsorted(cumulative, (1 - uniform[..., None]) * cumulative[..., -1:])[..., 0]
    # NaN logits give an index past the end. Training reports them through its loss.
    return drawn.clamp(max=logits.shape[-1] - 1)
