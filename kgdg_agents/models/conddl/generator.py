"""Encode, plan, round: the computation that the forward and the backward model share (§3.2)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.encoder_decoder import EncoderDecoder, Memory, Stack
from kgdg_agents.models.backbones.lora import add_adapters
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl import diffusion
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.denoiser import Denoiser, LengthHead, PlanVocabulary
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Estimate
from kgdg_agents.models.conddl.inputs import Segment, Source
from kgdg_agents.models.conddl.planning import ClampedDenoiser, Mark, Sketch, Sketcher, Trace
from kgdg_agents.models.conddl.rounding import Rounder, RoundingInProgress
from kgdg_agents.models.conddl.steering import Given
from kgdg_agents.models.decoding import Search, greedy
from kgdg_agents.models.losses import Loss, in_small_batches
from kgdg_agents.models.tensors import masked_mean, on_host, pad, sent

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
    def given(self) -> list[Given]:
        return [source.given for source in self.sources]

    def rows(self, index: Tensor) -> "Encoded":
        sources = [self.sources[row] for row in index.tolist()]
        return Encoded(sources, self.ids[index], self.mask[index], self.states[index], self.task)


@dataclass(frozen=True)
class Plan:
    """z_0's likeliest tokens [B, P], its mean state [B, D], and what the decoder reads of it."""

    tokens: Tensor
    summary: Tensor
    sketches: Sequence[Sketch] = ()
    embeddings: Tensor | None = None  # [B, P, D]
    # For each pass of the sampler, the likeliest tokens [B, P] and their probabilities.
    passes: Sequence[tuple[Tensor, Tensor]] = ()

    def rows(self, index: Tensor) -> "Plan":
        return Plan(
            self.tokens[index],
            self.summary[index],
            [self.sketches[row] for row in index.tolist() if self.sketches],
            None if self.embeddings is None else self.embeddings[index],
            [(tokens[index], probabilities[index]) for tokens, probabilities in self.passes],
        )

    def trace(self, row: int, tokenizer: Tokenizer) -> Trace:
        return tuple(
            tuple(zip(map(tokenizer.spell, ids[row].tolist()), each[row].tolist(), strict=True))
            for ids, each in self.passes
        )


class Generator(nn.Module):
    """One set of weights serves both directions, told apart by an embedding."""

    def __init__(
        self,
        backbone: EncoderDecoder,
        tokenizer: Tokenizer,
        architecture: Architecture,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.settings, self.plan_length = settings, architecture.plan_length
        self.reads_sketches = architecture.reads_sketches
        # Prompt lookup could run past the last position, where a backbone has one.
        self.prompt_lookup = settings.reads_passages and backbone.positions is None
        self.words = backbone.words
        self.sketcher = Sketcher(self.words, tokenizer)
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
            length = LengthHead(self.plan_length, self.width) if architecture.length_head else None
            sizes = frequent, self.plan_length
            self.denoiser = Denoiser(adapted(decoder), self.words, *sizes, length)
        if rounds:
            heeds = architecture.diffusion and not self.reads_sketches, architecture.takes_keywords
            self.rounder = Rounder(adapted(backbone.decoder(settings.dropout)), self.words, *heeds)
        # Each of these is added both before and after the encoder.
        if self.reads_sketches:
            self.mark_embedding = nn.Parameter(torch.zeros(2, len(Mark), self.width))
        elif architecture.learn_keywords:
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
        self, encoded: Encoded, generators: Sequence[torch.Generator], steps: int
    ) -> Plan | None:
        """One plan for each generator. With several for each source, they go round the sources."""
        if self.denoiser is None or not steps:
            return None
        # Parallel rounding has only the plan to go by, so it runs until no doubt is left.
        level = self.settings.plan_level if self.rounder else MAX_LEVEL
        levels = torch.full((len(generators),), level, device=encoded.ids.device)
        memory = self.denoiser.stack.cross_attention_cache(encoded.states, encoded.mask)
        if len(generators) > len(encoded.sources):
            rows = torch.arange(len(generators), device=levels.device) % len(encoded.sources)
            memory, encoded = memory.rows(rows), encoded.rows(rows)
        conditions = (memory, self.vocabulary(encoded), encoded.task, encoded.given)
        return self.sample(*conditions, levels, steps, generators)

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
        return search(self.start_rounding(encoded, plan), generators)

    def likelihood(self, encoded: Encoded, plan: Plan | None, targets: Targets) -> Loss | None:
        """The targets' negative log-likelihood. Parallel rounding has none."""
        if self.rounder is None:
            return None
        return self.rounder.loss(*self.read(encoded, plan, targets), targets)

    def likelihood_of_each(self, encoded: Encoded, plan: Plan | None, targets: Targets) -> Loss:
        """`likelihood`, for many targets of a single source."""
        rounder = self.rounder
        assert rounder is not None
        memory = self._key_values(encoded, plan)

        def score(some: Targets) -> Loss:
            copies = memory.rows(encoded.ids.new_zeros(len(some)))
            given = encoded.given * len(some)
            return rounder.loss(*rounder.read(copies, some, encoded.task, given), some)

        return in_small_batches(score, targets)

    def summarize(self, encoded: Encoded, plan: Plan | None) -> Tensor:
        """One vector [B, D] for what the model generates, with no sight of a target."""
        if plan is not None:
            return plan.summary
        written = greedy(self.start_rounding(encoded, None), self.settings.sentence_truncate)
        return masked_mean(*self.read(encoded, None, [[*row, self.words.eos] for row in written]))

    def sketches(self, encoded: Encoded, plan: Plan | None) -> Sequence[Sketch]:
        """Without a plan, a sketch has the given words alone."""
        return plan.sketches if plan else [self.sketcher.compose(each) for each in encoded.given]

    def vocabulary(self, encoded: Encoded) -> PlanVocabulary:
        assert self.denoiser is not None
        rows = [sum(source.given.runs, source.ids) for source in encoded.sources]
        return self.denoiser.vocabulary(*pad(rows, self.words.pad, encoded.ids.device))

    def sample(
        self,
        memory: Memory,
        vocabulary: PlanVocabulary,
        task: Tensor,
        given: Sequence[Given],
        levels: Tensor,
        steps: int,
        generators: Sequence[torch.Generator],
    ) -> Plan:
        assert self.denoiser is not None
        free = partial(self.denoiser, memory=memory, vocabulary=vocabulary, task=task)
        denoise = ClampedDenoiser(free, vocabulary, given)
        temperature = self.settings.plan_temperature
        estimate = diffusion.sample(
            denoise, vocabulary.codes, self.plan_length, levels, steps, temperature, generators
        )
        plan = replace(self.as_plan(estimate, vocabulary), passes=denoise.passes)
        if not self.reads_sketches:
            return plan
        _, probabilities = denoise.passes[-1]
        is_confident = probabilities >= self.settings.plan_confidence
        is_confident &= ~self.sketcher.repeats(plan.tokens, probabilities)
        parts = given, denoise.starts, plan.tokens.tolist(), is_confident.tolist()
        return replace(plan, sketches=list(map(self.sketcher.compose, *parts)))

    def as_plan(self, estimate: Estimate, vocabulary: PlanVocabulary) -> Plan:
        plan = Plan(vocabulary.ids[estimate.logits.argmax(-1)], estimate.states.mean(1))
        if self.reads_sketches:
            return plan
        return replace(plan, embeddings=estimate.logits.softmax(-1) @ vocabulary.embeddings)

    def read(self, encoded: Encoded, plan: Plan | None, targets: Targets) -> tuple[Tensor, Tensor]:
        assert self.rounder is not None
        memory = self._key_values(encoded, plan)
        return self.rounder.read(memory, targets, encoded.task, encoded.given)

    def start_rounding(self, encoded: Encoded, plan: Plan | None) -> RoundingInProgress:
        assert self.rounder is not None
        memory = self._key_values(encoded, plan)
        looks_up = self.prompt_lookup and encoded.ids.is_cpu
        return RoundingInProgress(self.rounder, memory, encoded.task, encoded.sources, looks_up)

    def _key_values(self, encoded: Encoded, plan: Plan | None) -> Memory:
        """Planned words pass through the encoder too, since the decoder copies from its states."""
        assert self.rounder is not None
        parts = [(encoded.states, encoded.mask)]
        if not self.reads_sketches:
            parts += [self._encode_keywords(encoded.given)] if any(encoded.given) else []
        elif any(sketches := self.sketches(encoded, plan)):
            parts.append(self._encode_sketches(sketches))
        states = torch.cat([part for part, _ in parts], dim=1)
        mask = sent(torch.cat([on_host(part) for _, part in parts], dim=1), states.device)
        return self.rounder.cross_attention_cache(states, mask, plan.embeddings if plan else None)

    def _encode_sketches(self, sketches: Sequence[Sketch]) -> tuple[Tensor, Tensor]:
        """Apart from the source, as in pretraining, so that the source is encoded once."""
        words, device = self.words, self.words.table.device
        rows = list(map(self.sketcher.framed, sketches))
        ids, is_real = pad([[token for token, _ in row] for row in rows], words.pad, device)
        marks, _ = pad([[mark.value for _, mark in row] for row in rows], 0, device)
        before, after = (F.embedding(marks, table) for table in self.mark_embedding)
        states = self.encoder(words(ids) + before, is_real) + after
        has_words = torch.tensor(list(map(bool, sketches)))
        return states, sent(on_host(is_real) & has_words[:, None], device)

    def _encode_keywords(self, given: Sequence[Given]) -> tuple[Tensor, Tensor]:
        words = self.words
        rows = [(*sum(each.runs, words.opening), words.eos) for each in given]
        ids, is_real = pad(rows, words.pad, words.table.device)
        before, after = self.planted_embedding
        states = self.encoder(words(ids) + before, is_real) + after
        return states, is_real & (ids != words.bos) & (ids != words.eos)
