"""One training pass of the generator: Eq. 4, and Eq. 5 or 6 on a plan that is made for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.models.conddl import diffusion
from kgdg_agents.models.conddl.clamping import Clamps
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Estimate
from kgdg_agents.models.conddl.generator import Direction, Encoded, Generator, Plan, Targets
from kgdg_agents.models.conddl.inputs import Source
from kgdg_agents.models.conddl.sketch import Mark, Sketch
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import masked_mean

# Plans sampled during training are short runs.
TRAINING_PLAN_STEPS = 3
# Above this level a plan gives its target away. Rows noised above it are taught with no plan.
_MAX_TAUGHT_LEVEL = 4.0
# Trained on noised references alone, rounding trusts mean embeddings and stutters on sampled ones.
_SAMPLED_PLAN_SHARE = 0.5
# A sampled sketch has more faults than a denoised reference, so some are put in.
_SPOILED_SHARE = 0.15
_LEAST_CONFIDENCE, _MOST_CONFIDENCE = 0.4, 0.9


@dataclass(frozen=True)
class TrainingPass:
    """The losses, and the decoder's mean state [B, D] with the target and without it."""

    plan_loss: Loss | None
    rounding_loss: Loss | None
    teacher_forced: Tensor
    free_running: Tensor | None


def learn(
    generator: Generator,
    sources: Sequence[Source],
    targets: Targets,
    direction: Direction,
    rng: torch.Generator,
    plans: bool = True,
    runs_free: bool = False,
) -> TrainingPass:
    encoded, rounder = generator.encode(sources, direction), generator.rounder
    if generator.denoiser is None or not plans:
        assert rounder is not None
        states, mask = generator.read(encoded, None, targets)
        with torch.no_grad():
            free_running = generator.summarize(encoded, None) if runs_free else None
        loss = rounder.loss(states, mask, targets)
        return TrainingPass(None, loss, masked_mean(states, mask), free_running)

    lesson = _Lesson(generator, encoded, targets, rng)
    estimate, levels, plan_loss = lesson.denoise_targets()
    with torch.no_grad():
        plan = generator.as_plan(estimate, lesson.vocabulary)
        if generator.reads_sketches:
            plan = replace(plan, sketches=lesson.sketches(plan, estimate, levels))
        free_running = lesson.sample_some(plan, runs_free)
    rounding_loss = None
    if rounder is not None:
        states, mask = generator.read(encoded, plan, targets)
        rounding_loss = rounder.loss(states, mask, targets, encoded.given)
    return TrainingPass(plan_loss, rounding_loss, estimate.states.mean(1), free_running)


class _Lesson:
    def __init__(
        self, generator: Generator, encoded: Encoded, targets: Targets, rng: torch.Generator
    ) -> None:
        assert generator.denoiser is not None
        self._generator, self._denoiser = generator, generator.denoiser
        self._encoded, self._targets, self._rng = encoded, targets, rng
        self._memory = self._denoiser.stack.cross_attention_cache(encoded.states, encoded.mask)
        self.vocabulary = generator.vocabulary(encoded)
        self._starts = [
            given.starts_in(target) if generator.reads_sketches else []
            for given, target in zip(encoded.given, targets, strict=True)
        ]

    def denoise_targets(self) -> tuple[Estimate, Tensor, Loss]:
        """The last estimate and its levels, and Eq. 4: the clean tokens' cross-entropy."""
        words, length = self._generator.words, self._generator.plan_length
        vocabulary, task = self.vocabulary, self._encoded.task
        filled = [[*target, *[words.pad] * length][:length] for target in self._targets]
        clean = vocabulary.index(vocabulary.ids.new_tensor(filled), words.unknown)
        codes = vocabulary.codes[clean]
        clamps = Clamps(vocabulary, self._encoded.given, self._starts, length)
        totals = []
        for _ in range(self._generator.settings.noise_draws):
            levels = self._uniform(len(clean)) * MAX_LEVEL
            noise = torch.randn(codes.shape, generator=self._rng).to(task.device)
            z = clamps.signal(diffusion.add_signal(0 * codes, codes, 0 * levels, levels, noise))
            estimate = self._denoiser(z, levels, self._memory, vocabulary, task)
            losses = F.cross_entropy(
                estimate.logits.flatten(0, 1), clean.flatten(), reduction="none"
            )
            totals.append(losses.view_as(clean).sum(1))
        return estimate, levels, Loss(torch.stack(totals).mean(0), torch.full_like(levels, length))

    def sketches(self, plan: Plan, estimate: Estimate, levels: Tensor) -> list[Sketch]:
        """From the noised targets. A sampled plan says nothing of them, and would be ignored."""
        least = _LEAST_CONFIDENCE + self._uniform(len(levels)) * (
            _MOST_CONFIDENCE - _LEAST_CONFIDENCE
        )
        is_sure = estimate.logits.softmax(-1).amax(-1) >= least[:, None]
        is_sure &= (levels < _MAX_TAUGHT_LEVEL)[:, None]
        tokens, sure = torch.stack([plan.tokens, is_sure]).tolist()
        parts = self._encoded.given, self._starts, tokens, sure
        sketches = map(self._generator.sketcher.compose, *parts)
        return list(map(self._spoiled, sketches, self._encoded.sources, self._targets))

    def sample_some(self, plan: Plan, runs_free: bool) -> Tensor | None:
        """Puts sampled plans among the mean embeddings, and gives the free-running summaries."""
        given = self._encoded.given
        is_sampled = torch.rand(len(given), generator=self._rng) < _SAMPLED_PLAN_SHARE
        is_sampled |= is_sampled.new_tensor(list(map(bool, given)))
        is_sampled &= self._generator.rounder is not None and plan.embeddings is not None
        rows = (is_sampled | runs_free).nonzero()[:, 0]
        if not len(rows):
            return None
        index = rows.to(self._encoded.ids.device)
        sampled = self._generator.sample(
            self._memory.rows(index),
            self.vocabulary.rows(index),
            self._encoded.task,
            [given[row] for row in rows.tolist()],
            self._uniform(len(rows)) * _MAX_TAUGHT_LEVEL,
            TRAINING_PLAN_STEPS,
            [self._rng] * len(rows),
        )
        if plan.embeddings is not None and sampled.embeddings is not None:
            plan.embeddings[is_sampled] = sampled.embeddings[is_sampled[rows]]
        return sampled.summary if runs_free else None

    def _spoiled(self, sketch: Sketch, source: Source, target: Sequence[int]) -> Sketch:
        """A sampler's faults are words of the source and of the reply in the wrong place."""
        words = self._generator.words
        others = [
            [token for token in tokens if token not in (words.bos, words.eos)] or [words.unknown]
            for tokens in (source.ids, target)
        ]
        spoiled = []
        for (token, mark), (chance, pick) in zip(
            sketch, torch.rand(len(sketch), 2, generator=self._rng).tolist(), strict=True
        ):
            wrong = others[chance < _SPOILED_SHARE / 2]
            is_spoiled = mark is Mark.PLANNED and chance < _SPOILED_SHARE
            spoiled.append((wrong[int(pick * len(wrong))] if is_spoiled else token, mark))
        return tuple(spoiled)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(*shape, generator=self._rng).to(self._encoded.ids.device)
