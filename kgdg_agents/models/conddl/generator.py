"""Encode, plan, round: the computation that the forward and the backward model share (§3.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.encoder_decoder import EncoderDecoder, Memory, Stack
from kgdg_agents.models.backbones.lora import add_adapters
from kgdg_agents.models.conddl import diffusion
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.denoiser import Denoiser, PlanVocabulary
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Estimate
from kgdg_agents.models.conddl.inputs import Segment, Source
from kgdg_agents.models.conddl.keywords import Keywords, Planter
from kgdg_agents.models.conddl.rounding import Rounder, RoundingInProgress
from kgdg_agents.models.conddl.tracing import PlanTracer
from kgdg_agents.models.decoding import Search, greedy
from kgdg_agents.models.losses import Loss, in_small_batches
from kgdg_agents.models.tensors import pad

# Plans sampled during training are short runs up to a random level below this one.
TRAINING_PLAN_STEPS = 3
_MAX_SAMPLED_LEVEL = 4.0
# Trained on noised references alone, rounding trusts its plan and stutters on sampled ones.
_SAMPLED_PLAN_SHARE = 0.5

Targets = Sequence[Sequence[int]]


class Direction(IntEnum):
    FORWARD = 0
    BACKWARD = 1


@dataclass(frozen=True)
class Encoded:
    sources: Sequence[Source]
    ids: Tensor
    mask: Tensor
    states: Tensor
    task: Tensor

    @property
    def keywords(self) -> list[Keywords]:
        return [source.keywords for source in self.sources]

    def rows(self, index: Tensor) -> "Encoded":
        sources = [self.sources[row] for row in index.tolist()]
        return Encoded(sources, self.ids[index], self.mask[index], self.states[index], self.task)


@dataclass(frozen=True)
class Plan:
    """z_0 as mean embeddings [B, P, D], its likeliest tokens [B, P], and its mean state [B, D]."""

    embeddings: Tensor
    tokens: Tensor
    summary: Tensor

    def rows(self, index: Tensor) -> "Plan":
        return Plan(self.embeddings[index], self.tokens[index], self.summary[index])


@dataclass(frozen=True)
class TrainingPass:
    """The losses, and the decoder's mean state [B, D] with the target and without it."""

    plan_loss: Loss | None
    rounding_loss: Loss | None
    teacher_forced: Tensor
    free_running: Tensor | None


class Generator(nn.Module):
    """One set of weights serves both directions, told apart by an embedding."""

    def __init__(
        self, backbone: EncoderDecoder, architecture: Architecture, settings: Settings
    ) -> None:
        super().__init__()
        self.settings, self.plan_length = settings, architecture.plan_length
        self.words = backbone.words
        self.width: int = self.words.table.shape[1]
        rounds = architecture.rounding == "autoregressive"

        def adapted(stack: Stack) -> Stack:
            if architecture.lora_rank:
                add_adapters(stack, architecture.lora_rank)
            return stack

        self.encoder = adapted(backbone.encoder(settings.dropout))
        self.rounder = self.denoiser = None
        if architecture.diffusion:
            decoder = backbone.decoder_copy(settings.dropout, bool(architecture.lora_rank))
            # With no decoder after it, a plan must be able to spell every word.
            frequent = architecture.plan_vocabulary if rounds else len(self.words.table)
            self.denoiser = Denoiser(adapted(decoder), self.words, frequent)
        if rounds:
            heeds = architecture.diffusion, architecture.learn_keywords
            self.rounder = Rounder(adapted(backbone.decoder(settings.dropout)), self.words, *heeds)
        if architecture.learn_keywords:  # Added before and after the encoder.
            self.planted_embedding = nn.Parameter(torch.zeros(2, self.width))
        self.segment_embedding = nn.Parameter(torch.zeros(len(Segment), self.width))
        self.direction_embedding = nn.Parameter(torch.zeros(len(Direction), self.width))

    def encode(self, sources: Sequence[Source], direction: Direction) -> Encoded:
        device = self.words.table.device
        ids, mask = pad([source.ids for source in sources], self.words.pad, device)
        segments, _ = pad([source.segments for source in sources], 0, device)
        states = self.encoder(self.words(ids) + F.embedding(segments, self.segment_embedding), mask)
        return Encoded(sources, ids, mask, states, self.direction_embedding[direction])

    def plan(
        self,
        encoded: Encoded,
        generators: Sequence[torch.Generator],
        steps: int,
        tracer: PlanTracer | None = None,
    ) -> Plan | None:
        """One plan for each generator. With several for each source, they go round the sources."""
        if self.denoiser is None:
            return None
        # Parallel rounding has only the plan to go by, so it runs until no doubt is left.
        level = self.settings.plan_level if self.rounder else MAX_LEVEL
        levels = torch.full((len(generators),), level, device=encoded.ids.device)
        memory = self.denoiser.stack.remember(encoded.states, encoded.mask)
        if len(generators) > len(encoded.sources):
            rows = torch.arange(len(generators), device=levels.device) % len(encoded.sources)
            memory, encoded = memory.rows(rows), encoded.rows(rows)
        conditions = (memory, self._vocabulary(encoded), encoded.task, encoded.keywords)
        return self._sample(*conditions, levels, steps, generators, tracer)

    def write(
        self,
        encoded: Encoded,
        plan: Plan | None,
        search: Search,
        generators: Sequence[torch.Generator],
    ) -> list[list[int]]:
        if self.rounder is None:
            assert plan is not None
            rows = [[*row, self.words.eos] for row in plan.tokens.tolist()]
            return [row[: row.index(self.words.eos)] for row in rows]
        return search(self._start_rounding(encoded, plan), generators)

    def likelihood(self, encoded: Encoded, plan: Plan | None, targets: Targets) -> Loss | None:
        """The targets' negative log-likelihood. Parallel rounding has none."""
        if self.rounder is None:
            return None
        states, mask = self._read(encoded, plan.embeddings if plan else None, targets)
        return self.rounder.loss(states, mask, targets)

    def likelihood_of_each(self, encoded: Encoded, plan: Plan | None, targets: Targets) -> Loss:
        """`likelihood`, for many targets of a single source."""
        rounder = self.rounder
        assert rounder is not None
        memory = self._remember(encoded, plan.embeddings if plan else None)

        def score(some: Targets) -> Loss:
            copies = memory.rows(encoded.ids.new_zeros(len(some)))
            planted = encoded.keywords * len(some)
            return rounder.loss(*rounder.read(copies, some, encoded.task, planted), some)

        return in_small_batches(score, targets)

    def summarize(self, encoded: Encoded, plan: Plan | None) -> Tensor:
        """One vector [B, D] for what the model generates, with no sight of a target."""
        if plan is not None:
            return plan.summary
        written = greedy(self._start_rounding(encoded, None), self.settings.sentence_truncate)
        return _mean(*self._read(encoded, None, [[*row, self.words.eos] for row in written]))

    def learn(
        self,
        sources: Sequence[Source],
        targets: Targets,
        direction: Direction,
        rng: torch.Generator,
    ) -> TrainingPass:
        encoded = self.encode(sources, direction)
        runs_free = direction == Direction.BACKWARD
        if self.denoiser is None:
            assert self.rounder is not None
            states, mask = self._read(encoded, None, targets)
            with torch.no_grad():
                free_running = self.summarize(encoded, None) if runs_free else None
            return TrainingPass(
                None, self.rounder.loss(states, mask, targets), _mean(states, mask), free_running
            )

        device = encoded.ids.device
        memory = self.denoiser.stack.remember(encoded.states, encoded.mask)
        vocabulary = self._vocabulary(encoded)
        estimate, plan_loss = self._denoise_targets(memory, vocabulary, encoded.task, targets, rng)
        with torch.no_grad():
            plan = _as_plan(estimate, vocabulary).embeddings
            is_sampled = torch.rand(len(sources), generator=rng).to(device) < _SAMPLED_PLAN_SHARE
            is_sampled |= is_sampled.new_tensor(list(map(bool, encoded.keywords)))
            is_sampled &= self.rounder is not None
            rows = (is_sampled | runs_free).nonzero()[:, 0]
            free_running = None
            if len(rows):
                levels = torch.rand(len(rows), generator=rng).to(device) * _MAX_SAMPLED_LEVEL
                keywords = [sources[row].keywords for row in rows.tolist()]
                conditions = (memory.rows(rows), vocabulary.rows(rows), encoded.task, keywords)
                sampled = self._sample(*conditions, levels, TRAINING_PLAN_STEPS, [rng] * len(rows))
                plan[is_sampled] = sampled.embeddings[is_sampled[rows]]
                free_running = sampled.summary if runs_free else None
        rounding_loss = None
        if self.rounder is not None:
            states, mask = self._read(encoded, plan, targets)
            rounding_loss = self.rounder.loss(states, mask, targets, encoded.keywords)
        return TrainingPass(plan_loss, rounding_loss, estimate.states.mean(1), free_running)

    def _vocabulary(self, encoded: Encoded) -> PlanVocabulary:
        assert self.denoiser is not None
        rows = [sum(source.keywords, source.ids) for source in encoded.sources]
        return self.denoiser.vocabulary(*pad(rows, self.words.pad, encoded.ids.device))

    def _denoise_targets(
        self,
        memory: Memory,
        vocabulary: PlanVocabulary,
        task: Tensor,
        targets: Targets,
        rng: torch.Generator,
    ) -> tuple[Estimate, Loss]:
        """The last estimate, and Eq. 4: the clean tokens' cross-entropy at random levels."""
        assert self.denoiser is not None
        length, draws, device = self.plan_length, self.settings.noise_draws, task.device
        filled = [[*target, *[self.words.pad] * length][:length] for target in targets]
        clean = vocabulary.index(torch.tensor(filled, device=device), self.words.unknown)
        codes = vocabulary.codes[clean]
        totals = []
        for _ in range(draws):
            levels = torch.rand(len(targets), generator=rng).to(device) * MAX_LEVEL
            noise = torch.randn(codes.shape, generator=rng).to(device)
            z = diffusion.add_signal(0 * codes, codes, 0 * levels, levels, noise)
            estimate = self.denoiser(z, levels, memory, vocabulary, task)
            losses = F.cross_entropy(
                estimate.logits.flatten(0, 1), clean.flatten(), reduction="none"
            )
            totals.append(losses.view_as(clean).sum(1))
        return estimate, Loss(torch.stack(totals).mean(0), torch.full_like(levels, length))

    def _sample(
        self,
        memory: Memory,
        vocabulary: PlanVocabulary,
        task: Tensor,
        keywords: Sequence[Keywords],
        levels: Tensor,
        steps: int,
        generators: Sequence[torch.Generator],
        tracer: PlanTracer | None = None,
    ) -> Plan:
        assert self.denoiser is not None
        denoise: diffusion.Denoiser
        denoise = partial(self.denoiser, memory=memory, vocabulary=vocabulary, task=task)
        if any(keywords):
            denoise = Planter(denoise, vocabulary, keywords)
        if tracer:
            denoise = tracer.wrap(denoise, vocabulary.ids)
        temperature = self.settings.plan_temperature
        estimate = diffusion.sample(
            denoise, vocabulary.codes, self.plan_length, levels, steps, temperature, generators
        )
        return _as_plan(estimate, vocabulary)

    def _read(
        self, encoded: Encoded, plan: Tensor | None, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        assert self.rounder is not None
        memory = self._remember(encoded, plan)
        return self.rounder.read(memory, targets, encoded.task, encoded.keywords)

    def _start_rounding(self, encoded: Encoded, plan: Plan | None) -> RoundingInProgress:
        assert self.rounder is not None
        memory = self._remember(encoded, plan.embeddings if plan else None)
        return RoundingInProgress(self.rounder, memory, encoded.task, encoded.sources)

    def _remember(self, encoded: Encoded, plan: Tensor | None) -> Memory:
        """A plan's planted words pass through the encoder too: BART copies from its states."""
        assert self.rounder is not None
        states, mask = encoded.states, encoded.mask
        if any(encoded.keywords):
            rows = [(*sum(each, (self.words.bos,)), self.words.eos) for each in encoded.keywords]
            ids, is_real = pad(rows, self.words.pad, mask.device)
            before, after = self.planted_embedding
            planted = self.encoder(self.words(ids) + before, is_real) + after
            is_word = is_real & (ids != self.words.bos) & (ids != self.words.eos)
            states, mask = torch.cat([states, planted], dim=1), torch.cat([mask, is_word], dim=1)
        return self.rounder.remember(states, mask, plan)


def _as_plan(estimate: Estimate, vocabulary: PlanVocabulary) -> Plan:
    embeddings = estimate.logits.softmax(-1) @ vocabulary.embeddings
    return Plan(embeddings, vocabulary.ids[estimate.logits.argmax(-1)], estimate.states.mean(1))


def _mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
