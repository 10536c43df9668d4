"""One training step, from a batch to its objective (§3.3 and §3.4)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kgdg_agents.dialogue import Example, Piece
from kgdg_agents.models.conddl import as_published
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.conddl.losses import (
    contrastive_loss,
    diffusion_loss,
    generation_loss,
    selection_loss,
)
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.conddl.selector import Selection
from kgdg_agents.models.conddl.training_plans import denoised_plan, draw_given_words
from kgdg_agents.models.losses import ForwardPass, Loss
from kgdg_agents.models.tensors import masked_mean, pad, read_together
from kgdg_agents.words import plain_words

# New weights start from nothing, so they need a higher rate than pretrained ones.
_NEW_WEIGHT_RATE_FACTOR = 10.0
_SELECTOR_SCALARS = (
    "selector.prior_weights",
    "selector.stage_weights",
    "selector.cues.",
    "selector.extra_cues.",
)

Knowledge = tuple[Piece, ...]


@dataclass(frozen=True)
class ConddlPass(ForwardPass):
    """A `ForwardPass`, with what ConDDL's encoder and selector computed."""

    encoder_states: Tensor  # [B, S, D]
    encoder_mask: Tensor  # [B, S]
    # The pieces that each reply was given.
    knowledge: Sequence[Knowledge]
    # One for each example, or none under `--knowledge-mode none`.
    selections: Sequence[Selection]
    # For the training log: the tokens of knowledge that were cut, and the rows with a pseudo pair.
    knowledge_cut: Sequence[int]
    has_pseudo_pair: Sequence[bool]


def training_step(
    model: Conddl, examples: Sequence[Example], updates: int, rng: torch.Generator
) -> ConddlPass:
    """Computes every loss of a batch. `ConddlAgent.compute_loss` passes them to `objective`."""
    settings, generator, size = model.settings, model.generator, len(examples)
    losses: dict[str, Loss] = {}
    selections: list[Selection] = []
    knowledge: list[Knowledge] = [()] * size
    pseudo: dict[int, Knowledge] = {}

    if settings.knowledge_mode != "none":
        # 1. The selector scores each pool (Eq. 8 and 9).
        selections = _select(model, examples)
        losses["select_loss"] = selection_loss(selections)
        knowledge = [selection.knowledge for selection in selections]

        # 2. Some rows train the backward model, and some of those make a pseudo pair (§3.4): the
        # context with the model's own pick. Ablations make them too, for a fair comparison.
        rows = _backward_rows(examples, settings.backward_share, rng)
        share = pseudo_share(settings, updates)
        pseudo = {r: selections[r].picked for r in rows if torch.rand((), generator=rng) < share}

        # 3. The backward model writes the knowledge from the reply (Eq. 6 and 7).
        if model.architecture.dual_learning and rows:
            if isinstance(model.selector, as_published.Reselector):
                backward, pseudo = as_published.backward_losses(
                    model.writer, model.selector, {r: selections[r] for r in rows}, pseudo, rng
                )
            else:
                backward = _backward_losses(model, [selections[row] for row in rows])
            losses |= {name: loss.spread(rows, size) for name, loss in backward.items()}

    # 4. The forward model reads each example, and after them each pseudo pair that differs from it.
    pairs = [*enumerate(knowledge), *((r, k) for r, k in pseudo.items() if k != knowledge[r])]
    sources = [model.layout.forward(examples[row].context, pieces) for row, pieces in pairs]
    targets = [model.layout.reply_target(examples[row].reference or "") for row, _ in pairs]
    plans = generator.denoiser is not None and has_plans(settings, updates)
    if plans and model.architecture.takes_keywords:
        for row, target in enumerate(targets):
            drawn = draw_given_words(target, generator, model.tokenizer, model.architecture, rng)
            sources[row] = replace(sources[row], given=drawn)
    encoded = generator.encode(sources, Direction.FORWARD)

    # 5. Diffusion denoises the reference (Eq. 4), and the decoder writes it from that (Eq. 5).
    forward, plan = {}, None
    if plans:
        forward["plan_loss"], denoised = diffusion_loss(generator, encoded, targets, rng)
        plan = denoised_plan(generator, encoded, targets, denoised, rng)
        as_published.mix_in_sampled_plans(generator, encoded, denoised, plan, rng)
    if generator.rounder is not None:
        forward["reply_loss"], states, _ = generation_loss(generator, encoded, plan, targets)
    else:  # Under parallel rounding, the denoiser itself writes the reply.
        states = denoised.estimate.states

    # 6. The examples' rows give those two losses, and the pseudo pairs' rows give pseudo_loss.
    counted = [settings.learn_quoting or not _opens_with_quote(examples[r], k) for r, k in pairs]
    losses |= {name: loss.only(counted).rows(slice(size)) for name, loss in forward.items()}
    if selections:
        index_of = {row: index for index, (row, _) in enumerate(pairs)}
        of_pairs = (forward.get("reply_loss") or forward["plan_loss"]).only(counted)
        losses["pseudo_loss"] = of_pairs.rows([index_of[r] for r in pseudo]).spread([*pseudo], size)

    replies = [target[: states.shape[1]] for target in targets[:size]]
    ids, mask = pad(replies, generator.words.pad, states.device)
    return ConddlPass(
        examples=examples,
        losses=losses,
        targets=ids,
        mask=mask,
        states=states[:size, : ids.shape[1]],
        _output_layer=generator.words.logits,
        encoder_states=encoded.states[:size],
        encoder_mask=encoded.mask[:size],
        knowledge=knowledge,
        selections=selections,
        knowledge_cut=[source.knowledge_cut for source in sources[:size]],
        has_pseudo_pair=[row in pseudo for row in range(size)],
    )


def objective(losses: Mapping[str, Loss], settings: Settings) -> Tensor:
    """The weighted sum that ends §3.4."""
    weights = {
        "reply_loss": settings.reply_weight,
        "plan_loss": settings.plan_weight,
        "select_loss": settings.selection_weight,
        "reselect_loss": settings.selection_weight,
        "backward_loss": settings.backward_weight,
        "backward_plan_loss": settings.backward_weight * settings.plan_weight,
        "contrast_loss": settings.contrastive_weight,
        "pseudo_loss": settings.pseudo_weight,
    }
    return torch.stack([weights[name] * loss.mean() for name, loss in losses.items()]).sum()


def _select(model: Conddl, examples: Sequence[Example]) -> list[Selection]:
    selector, settings = model.selector, model.settings
    selector.encoder.read_ahead(examples)
    scored = []
    for example in examples:
        pool = selector.read(example.context)
        label = selector.label(pool, example.gold, example.reference, settings.match_threshold)
        scored.append((example, pool, selector.prior(pool), label))
    on_host = read_together([logits for _, _, logits, _ in scored])
    selections = []
    for (example, pool, logits, label), scores in zip(scored, on_host, strict=True):
        picked = tuple(item.piece for item in pool.choose(scores, settings.num_evidence))
        # The reply learns from the labelled piece, among the other picks and in their order.
        best = pool.best_indices(scores, settings.num_evidence).tolist()
        indices = best if label in best else [*best[:-1], label]
        knowledge = () if label == pool.no_knowledge else tuple(pool.pieces[i] for i in indices)
        selections.append(Selection(example, pool, logits, label, picked, knowledge))
    return selections


def _backward_rows(examples: Sequence[Example], share: float, rng: torch.Generator) -> list[int]:
    order = torch.randperm(len(examples), generator=rng).tolist()
    eligible = [row for row in order if examples[row].context.pool]
    return sorted(eligible[: math.ceil(share * len(eligible))])


def pseudo_share(settings: Settings, updates: int) -> float:
    """0 while teacher forcing lasts. It then rises to its full value over as many updates again."""
    if updates < settings.teacher_forcing_updates:
        return 0.0
    progress = (updates + 1) / max(1, settings.teacher_forcing_updates) - 1
    return settings.pseudo_share * (min(1.0, progress) if settings.teacher_forcing_updates else 1.0)


def _backward_losses(model: Conddl, selections: Sequence[Selection]) -> dict[str, Loss]:
    """Ranking drafts needs only a likelihood, so this backward model makes no plan."""
    layout, settings = model.layout, model.settings
    sources = [layout.backward(s.example.context, s.example.reference or "") for s in selections]
    targets = [layout.knowledge_target(selection.target) for selection in selections]
    encoded = model.generator.encode(sources, Direction.BACKWARD)
    loss, states, mask = generation_loss(model.generator, encoded, None, targets)
    losses = {"backward_loss": loss}
    if settings.contrastive:
        losses["contrast_loss"] = contrastive_loss(
            model.selector, selections, masked_mean(states, mask), settings.contrastive_temperature
        )
    return losses


def has_plans(settings: Settings, updates: int) -> bool:
    """Whether this update trains with plans. Such updates are evenly spaced, from the first on."""
    before, after = (math.ceil(count * settings.plan_share) for count in (updates, updates + 1))
    return after > before


def _opens_with_quote(example: Example, knowledge: Knowledge) -> bool:
    """Whether the reply's first word is in its knowledge. `--learn-quoting false` skips such rows.

    They are few, but they agree on how to start, so greedy search would learn to copy every time.
    """
    opening = set(plain_words(example.reference or "")[:1])
    return any(opening.intersection(plain_words(piece.text)) for piece in knowledge)


def parameter_groups(model: Conddl, rate: float, selector_rate: float) -> list[dict[str, object]]:
    rates = {"pretrained": rate, "new": rate * _NEW_WEIGHT_RATE_FACTOR, "scalar": selector_rate}
    trained = [(_kind_of(name), p) for name, p in model.named_parameters() if p.requires_grad]
    groups = {kind: [p for own, p in trained if own == kind] for kind in rates}
    return [{"params": group, "lr": rates[kind]} for kind, group in groups.items() if group]


def _kind_of(parameter: str) -> str:
    if parameter.startswith(_SELECTOR_SCALARS):
        return "scalar"
    is_new = parameter.endswith((".up", ".down")) or parameter.startswith("extra_modules.")
    # W_u and W_k count as pretrained, because they overfit a small corpus at a higher rate.
    is_pretrained = any(part in parameter for part in (".stack.", ".encoder.", "_update"))
    return "pretrained" if is_pretrained and not is_new else "new"
