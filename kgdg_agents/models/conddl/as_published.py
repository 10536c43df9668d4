"""The parts of the paper's own method that our default replaces (`-o conddl/as_published`).

With `--reselection vector`, the backward model runs knowledge diffusion on a draft, and Eq. 8
selects again from its mean state. With `--plan-input embeddings`, the decoder reads z_0 itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Piece
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.dual_loop import LoopState, write_missing
from kgdg_agents.models.conddl.generator import Direction, Encoded, Generator, Plan
from kgdg_agents.models.conddl.losses import (
    Denoised,
    contrastive_loss,
    diffusion_loss,
    generation_loss,
    selection_loss,
)
from kgdg_agents.models.conddl.selector import REPLY_VIEW, Candidates, Selection, Selector
from kgdg_agents.models.conddl.training_plans import MAX_TRAINING_LEVEL, denoised_plan
from kgdg_agents.models.conddl.writer import Writer
from kgdg_agents.models.decoding import Search, greedy
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import masked_mean

_TRAINING_PLAN_STEPS = 3
# Trained on noised references alone, the decoder trusts embeddings, and stutters on sampled ones.
_SAMPLED_PLAN_SHARE = 0.5
_WEIGHT_OF_A_REFERENCE = 3.0


class Stage(IntEnum):
    """Whose reply the selector sees. A draft deserves less trust than a person's reply."""

    REPLY = 0
    DRAFT = 1


class Reselector(Selector):
    """The selector with Eq. 8's second term, W_k z_0^k."""

    def __init__(self, encoder: SentenceEncoder, cues: nn.Module | None, width: int | None) -> None:
        super().__init__(encoder, cues, width)
        corrections = torch.zeros(len(Stage), len(self.prior_weights))
        corrections[Stage.REPLY, REPLY_VIEW] = _WEIGHT_OF_A_REFERENCE
        self.stage_weights = nn.Parameter(corrections)
        self.generated_update = nn.Parameter(torch.zeros(encoder.width, encoder.width))  # W_k

    def posterior(self, pool: Candidates, stage: Stage, reply: str, summary: Tensor) -> Tensor:
        """Logits [N + 1], given a reply and the backward model's mean state for it."""
        weights = self.prior_weights.detach() + self.stage_weights[stage]
        generated = F.linear(self.generated_knowledge(summary), self.generated_update)
        return self.score(pool, weights, self.encoder([reply])[0], generated)


def backward_losses(
    writer: Writer,
    selector: Reselector,
    selections: Mapping[int, Selection],
    pseudo: Mapping[int, tuple[Piece, ...]],
    rng: torch.Generator,
) -> tuple[dict[str, Loss], dict[int, tuple[Piece, ...]]]:
    """Step 3 of training, for these rows. Also gives each pseudo pair's re-selected knowledge."""
    generator, layout, settings = writer.generator, writer.layout, writer.settings
    drafts = dict(zip(pseudo, _drafts(writer, [selections[r] for r in pseudo], rng), strict=True))
    replies = {row: drafts.get(row, s.example.reference or "") for row, s in selections.items()}
    sources = [layout.backward(s.example.context, replies[row]) for row, s in selections.items()]
    targets = [layout.knowledge_target(s.target) for s in selections.values()]
    encoded = generator.encode(sources, Direction.BACKWARD)

    # Eq. 7 takes the states that have seen the target. Eq. 8 must not, so it takes free ones.
    losses = {}
    if generator.denoiser is None:
        losses["backward_loss"], states, mask = generation_loss(generator, encoded, None, targets)
        with torch.no_grad():
            free_running = generator.summarize(encoded, None)
        teacher_forced = masked_mean(states, mask)
    else:  # Knowledge diffusion.
        plan_loss, denoised = diffusion_loss(generator, encoded, targets, rng)
        plan = denoised_plan(generator, encoded, targets, denoised, rng)
        sampled = mix_in_sampled_plans(generator, encoded, denoised, plan, rng, samples_all=True)
        assert sampled is not None
        if generator.rounder is not None:
            losses["backward_loss"], _, _ = generation_loss(generator, encoded, plan, targets)
        losses["backward_plan_loss"] = plan_loss
        free_running, teacher_forced = sampled.summary, denoised.estimate.states.mean(1)

    again, reselected = [], {}
    for (row, selection), summary in zip(selections.items(), free_running, strict=True):
        pool, stage = selection.pool, Stage.DRAFT if row in drafts else Stage.REPLY
        logits = selector.posterior(pool, stage, replies[row], summary)
        again.append(replace(selection, logits=logits))
        if row in drafts:
            reselected[row] = tuple(e.piece for e in pool.choose(logits, settings.num_evidence))
    losses["reselect_loss"] = selection_loss(again)
    if settings.contrastive:
        temperature = settings.contrastive_temperature
        losses["contrast_loss"] = contrastive_loss(selector, again, teacher_forced, temperature)
    return losses, reselected


@torch.no_grad()
def _drafts(writer: Writer, selections: Sequence[Selection], rng: torch.Generator) -> list[str]:
    """Pseudo replies R', made as at inference: from the selector's own pick, without dropout."""
    if not selections:
        return []
    generator, was_training = writer.generator, writer.generator.training
    generator.eval()
    sources = [writer.layout.forward(s.example.context, s.picked) for s in selections]
    encoded = generator.encode(sources, Direction.FORWARD)
    plan = generator.plan(encoded, [rng] * len(sources), _TRAINING_PLAN_STEPS)
    limit = min(generator.plan_length, writer.settings.label_truncate)
    written = generator.write(encoded, plan, lambda decoding, _: greedy(decoding, limit), [])
    generator.train(was_training)
    return [writer.layout.tokenizer.decode(ids) for ids in written]


@torch.no_grad()
def mix_in_sampled_plans(
    generator: Generator,
    encoded: Encoded,
    denoised: Denoised,
    plan: Plan,
    rng: torch.Generator,
    samples_all: bool = False,
) -> Plan | None:
    """Replaces some rows of a plan's embeddings by sampled ones. A sketch stays as it is.

    Returns the plans that it sampled, which are those of every row with `samples_all`.
    """
    is_replaced = torch.rand(len(encoded.given), generator=rng) < _SAMPLED_PLAN_SHARE
    is_replaced |= is_replaced.new_tensor(list(map(bool, encoded.given)))
    is_replaced &= generator.rounder is not None and plan.embeddings is not None
    rows = (is_replaced | samples_all).nonzero()[:, 0]
    if not len(rows):
        return None
    index = rows.to(encoded.ids.device)
    sampled = generator.sample(
        denoised.memory.rows(index),
        denoised.vocabulary.rows(index),
        encoded.task,
        [encoded.given[row] for row in rows.tolist()],
        torch.rand(len(rows), generator=rng).to(index.device) * MAX_TRAINING_LEVEL,
        _TRAINING_PLAN_STEPS,
        [rng] * len(rows),
    )
    if plan.embeddings is not None and sampled.embeddings is not None:
        plan.embeddings[is_replaced] = sampled.embeddings[is_replaced[rows]]
    return sampled


def reselect_by_vector(
    writer: Writer, selector: Reselector, turns: Sequence[LoopState], search: Search, traces: bool
) -> None:
    """The loop of §3.4 at inference: draft, generate knowledge, select by Eq. 8, and repeat."""
    unsettled = [turn for turn in turns if turn.pool.leaves_a_choice]
    if not unsettled:
        return
    write_missing(writer, turns, search, traces)
    for turn in unsettled:
        turn.draft = turn.reply
    for _ in range(writer.settings.dual_iterations):
        if not unsettled:
            break
        drafts = [turn.reply for turn in unsettled if turn.reply]
        contexts, texts = [turn.example.context for turn in unsettled], [d.text for d in drafts]
        _, summaries = writer.generate_knowledge(contexts, texts, None)
        for turn, draft, summary in zip(unsettled, drafts, summaries, strict=True):
            turn.logits = selector.posterior(turn.pool, Stage.DRAFT, draft.text, summary)
            turn.evidence = turn.pool.choose(turn.logits, writer.settings.num_evidence)
            # Noise is seeded by the source, so the same selection would give the same reply again.
            kept = replace(draft, evidence=turn.evidence)
            turn.reply = kept if kept.pieces == draft.pieces else None
        unsettled = [turn for turn in unsettled if turn.reply is None]
        write_missing(writer, unsettled, search, traces)
