"""The plans and sketches that the decoder is shown in training, which come from the reference.

A sampled plan says nothing about the reference, so a decoder trained on one would ignore it.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl import steering
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.conddl.generator import Encoded, Generator, Plan, Targets
from kgdg_agents.models.conddl.losses import Denoised
from kgdg_agents.models.conddl.planning import Mark, Sketch

# Above this signal level, a plan gives its target away. Such rows get no planned words.
MAX_TRAINING_LEVEL = 4.0
# Where the decoder reads sketches, half of these rows get a sketch in place of keywords.
_SHARE_WITH_GIVEN_WORDS = 0.4
# A sampled sketch has more errors than a denoised reference, so some are put in.
_CORRUPTED_SHARE = 0.15
_MIN_CONFIDENCE, _MAX_CONFIDENCE = 0.4, 0.9


def draw_given_words(
    target: steering.Run,
    generator: Generator,
    tokenizer: Tokenizer,
    architecture: Architecture,
    rng: torch.Generator,
) -> steering.Given:
    """For some rows, words of the target, as if a person had given them."""
    draw = torch.rand((), generator=rng)
    if draw >= _SHARE_WITH_GIVEN_WORDS:
        return steering.Given()
    if architecture.reads_sketches and draw < _SHARE_WITH_GIVEN_WORDS / 2:
        return steering.draw_sketch(target, generator.words.eos, tokenizer, rng)
    return steering.draw_keywords(target, tokenizer, architecture.plan_length, rng)


@torch.no_grad()
def denoised_plan(
    generator: Generator,
    encoded: Encoded,
    targets: Targets,
    denoised: Denoised,
    rng: torch.Generator,
) -> Plan:
    """The denoiser's estimate as a plan. Its sketch has the tokens above a random confidence."""
    plan = generator.as_plan(denoised.estimate, denoised.vocabulary)
    if not generator.reads_sketches:
        return plan
    draws = torch.rand(len(targets), generator=rng).to(plan.tokens.device)
    threshold = _MIN_CONFIDENCE + draws * (_MAX_CONFIDENCE - _MIN_CONFIDENCE)
    is_confident = denoised.estimate.logits.softmax(-1).amax(-1) >= threshold[:, None]
    is_confident &= (denoised.levels < MAX_TRAINING_LEVEL)[:, None]
    tokens, confident = torch.stack([plan.tokens, is_confident]).tolist()
    sketches = map(generator.sketcher.compose, encoded.given, denoised.starts, tokens, confident)
    rows = zip(sketches, encoded.sources, targets, strict=True)
    corrupted = [_corrupt(generator, sketch, (s.ids, target), rng) for sketch, s, target in rows]
    return replace(plan, sketches=corrupted)


def _corrupt(
    generator: Generator, sketch: Sketch, texts: Sequence[Sequence[int]], rng: torch.Generator
) -> Sketch:
    """Replaces some planned tokens by others of the source or the target, as a sampler would."""
    words = generator.words
    source, target = (
        [token for token in text if token not in (words.bos, words.eos)] or [words.unknown]
        for text in texts
    )
    draws, corrupted = torch.rand(len(sketch), 2, generator=rng).tolist(), []
    for (token, mark), (draw, pick) in zip(sketch, draws, strict=True):
        others = target if draw < _CORRUPTED_SHARE / 2 else source
        is_replaced = mark is Mark.PLANNED and draw < _CORRUPTED_SHARE
        corrupted.append((others[int(pick * len(others))] if is_replaced else token, mark))
    return tuple(corrupted)
