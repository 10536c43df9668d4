"""What a plan looked like after each pass of the denoiser."""

from torch import Tensor

from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.diffusion import Denoiser, Estimate

# For each pass, each position's likeliest token and its probability.
Trace = tuple[tuple[tuple[str, float], ...], ...]


class PlanTracer:
    def __init__(self) -> None:
        self._passes: list[tuple[Tensor, Tensor]] = []

    def wrap(self, denoise: Denoiser, ids: Tensor) -> Denoiser:
        def traced(z: Tensor, levels: Tensor) -> Estimate:
            estimate = denoise(z, levels)
            chances, words = estimate.logits.float().softmax(-1).max(-1)
            self._passes.append((ids[words], chances))
            return estimate

        return traced

    def trace(self, row: int, tokenizer: Tokenizer) -> Trace:
        return tuple(
            tuple(zip(map(tokenizer.spell, ids[row].tolist()), chances[row].tolist(), strict=True))
            for ids, chances in self._passes
        )
