"""ConDDL's losses, one function each, in the paper's order. `training.py` calls them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.models.backbones.encoder_decoder import Memory
from kgdg_agents.models.backbones.sentence_encoder import cosines
from kgdg_agents.models.conddl.denoiser import PlanVocabulary
from kgdg_agents.models.conddl.diffusion import MAX_LEVEL, Estimate, add_signal
from kgdg_agents.models.conddl.generator import Encoded, Generator, Plan, Targets
from kgdg_agents.models.conddl.planning import Clamps
from kgdg_agents.models.conddl.selector import Selection, Selector
from kgdg_agents.models.losses import Loss


@dataclass(frozen=True)
class Denoised:
    """The denoiser's last estimate of the noised targets, and what it was given."""

    estimate: Estimate
    levels: Tensor  # [B]
    memory: Memory
    vocabulary: PlanVocabulary
    # For each row, where its given words were clamped.
    starts: list[list[int]]


def diffusion_loss(
    generator: Generator, encoded: Encoded, targets: Targets, rng: torch.Generator
) -> tuple[Loss, Denoised]:
    """Eq. 4, as the cross-entropy of the clean tokens given a noised copy of them."""
    denoiser, words, length = generator.denoiser, generator.words, generator.plan_length
    assert denoiser is not None
    memory = denoiser.stack.cross_attention_cache(encoded.states, encoded.mask)
    vocabulary = generator.vocabulary(encoded)
    starts = [
        given.starts_in(target) if generator.reads_sketches else []
        for given, target in zip(encoded.given, targets, strict=True)
    ]
    clamps = Clamps(vocabulary, encoded.given, starts, length)
    padded = [[*target, *[words.pad] * length][:length] for target in targets]
    clean = vocabulary.index(vocabulary.ids.new_tensor(padded), words.unknown)
    codes, totals = vocabulary.codes[clean], []
    for _ in range(generator.settings.noise_draws):
        levels = torch.rand(len(clean), generator=rng).to(codes.device) * MAX_LEVEL
        noise = torch.randn(codes.shape, generator=rng).to(codes.device)
        z = clamps.signal(add_signal(0 * codes, codes, 0 * levels, levels, noise))  # Eq. 1
        estimate = denoiser(z, levels, memory, vocabulary, encoded.task)  # Eq. 3
        losses = F.cross_entropy(estimate.logits.flatten(0, 1), clean.flatten(), reduction="none")
        totals.append(losses.view_as(clean).sum(1))
    loss = Loss(torch.stack(totals).mean(0), torch.full_like(levels, length))
    return loss, Denoised(estimate, levels, memory, vocabulary, starts)


def generation_loss(
    generator: Generator, encoded: Encoded, plan: Plan | None, targets: Targets
) -> tuple[Loss, Tensor, Tensor]:
    """Eq. 5 for replies and Eq. 6 for knowledge, with the decoder's states [B, T, D] and mask."""
    assert generator.rounder is not None
    states, mask = generator.read(encoded, plan, targets)
    loss = generator.rounder.loss(states, mask, targets, encoded.given if plan else ())
    return loss, states, mask


def contrastive_loss(
    selector: Selector, selections: Sequence[Selection], summaries: Tensor, temperature: float
) -> Loss:
    """Eq. 7, from the backward model's mean states [B, D].

    A row without knowledge has no pair, and rows with the same sentence are not negatives.
    """
    text_of_row = {row: s.target.text for row, s in enumerate(selections) if s.target}
    rows, texts = list(text_of_row), list(text_of_row.values())
    total = summaries.new_zeros(0)
    if rows:
        h_k = torch.stack([selections[row].pool.sentences[selections[row].label] for row in rows])
        similarities = cosines(h_k, selector.generated_knowledge(summaries[rows]).T)
        sentence = torch.tensor([texts.index(text) for text in texts], device=summaries.device)
        is_duplicate = (sentence[:, None] == sentence).fill_diagonal_(False)
        logits = (similarities / temperature).masked_fill(is_duplicate, -math.inf)
        total = -logits.log_softmax(1).diagonal()
    return Loss(total, torch.ones_like(total)).spread(rows, len(selections))


def selection_loss(selections: Sequence[Selection]) -> Loss:
    """The cross-entropy of the labelled piece under Eq. 9's scores. Empty pools do not count."""
    total = torch.stack([-F.log_softmax(s.logits, 0)[s.label] for s in selections])
    return Loss(total, total.new_tensor([bool(s.pool.pieces) for s in selections]))
