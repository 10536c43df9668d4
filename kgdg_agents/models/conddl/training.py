"""The losses of one training step: Eq. 4 to 7, selection, and the joint strategy of §3.4."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Example, Piece
from kgdg_agents.models.backbones.sentence_encoder import cosines
from kgdg_agents.models.conddl import given
from kgdg_agents.models.conddl.candidates import Candidates
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.generator import Direction
from kgdg_agents.models.conddl.inputs import Source
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.conddl.selector import Stage
from kgdg_agents.models.conddl.teaching import TRAINING_PLAN_STEPS, learn
from kgdg_agents.models.decoding import greedy
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import read_together
from kgdg_agents.words import plain_words

# New weights start from nothing, so they need longer strides than pretrained ones.
_NEW_WEIGHT_RATE_FACTOR = 10.0
# Of the rows. Where the decoder reads sketches, half of these get a sketch instead.
_SHARE_WITH_KEYWORDS = 0.4
_SELECTOR_SCALARS = ("selector.prior_weights", "selector.stage_weights", "selector.cues.")


@dataclass(frozen=True)
class Step:
    """Each loss under its name in the training log, and what else the log shows for each row."""

    losses: dict[str, Loss]
    selected: list[tuple[Piece, ...]]
    knowledge_cut: list[int]
    drafted: list[bool]


@dataclass(frozen=True)
class _Selection:
    pool: Candidates
    prior: Tensor
    label: int

    @property
    def target(self) -> Piece | None:
        return None if self.label == self.pool.no_knowledge else self.pool.pieces[self.label]


def contrastive_loss(
    anchors: Tensor, generated: Tensor, labels: Tensor, temperature: float
) -> Tensor:
    """Eq. 7 for each of N pairs of unit vectors. Pairs with one label are not negatives."""
    twins = (labels[:, None] == labels).fill_diagonal_(False)
    logits = (cosines(anchors, generated.T) / temperature).masked_fill(twins, -math.inf)
    return -logits.log_softmax(1).diagonal()


def draft_share(settings: Settings, updates: int) -> float:
    """How often a row makes a pseudo pair: never at first, then more over as long again."""
    if updates < settings.teacher_forcing_updates:
        return 0.0
    progress = (updates + 1) / max(1, settings.teacher_forcing_updates) - 1
    return settings.pseudo_share * (min(1.0, progress) if settings.teacher_forcing_updates else 1.0)


def has_plans(settings: Settings, updates: int) -> bool:
    """Evenly spaced, from the first update on, and the same for every worker."""
    before, after = (math.ceil(count * settings.plan_share) for count in (updates, updates + 1))
    return after > before


def objective(losses: dict[str, Loss], settings: Settings) -> Tensor:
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


def parameter_groups(model: Conddl, rate: float, selector_rate: float) -> list[dict[str, object]]:
    pretrained: list[nn.Parameter] = []
    new: list[nn.Parameter] = []
    scalars: list[nn.Parameter] = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if name.startswith(_SELECTOR_SCALARS):
            scalars.append(parameter)
        elif name.endswith((".up", ".down")):
            new.append(parameter)
        # W_u and W_k are here because they overfit a small corpus at a higher rate.
        elif any(part in name for part in (".stack.", ".encoder.", "_update")):
            pretrained.append(parameter)
        else:
            new.append(parameter)
    rates = [(pretrained, rate), (new, rate * _NEW_WEIGHT_RATE_FACTOR), (scalars, selector_rate)]
    return [{"params": group, "lr": group_rate} for group, group_rate in rates if group]


def training_step(
    model: Conddl, examples: Sequence[Example], updates: int, rng: torch.Generator
) -> Step:
    size = len(examples)
    losses: dict[str, Loss] = {}
    knowledge: list[list[Piece]] = [[] for _ in examples]
    selected: list[tuple[Piece, ...]] = [() for _ in examples]
    recovered: dict[int, list[Piece]] = {}
    if model.settings.knowledge_mode != "none":
        model.selector.encoder.read_ahead(examples)
        selections = [_select(model, example) for example in examples]
        losses["select_loss"] = _selection_loss([s.prior for s in selections], selections)
        priors = list(zip(selections, read_together([s.prior for s in selections]), strict=True))
        selected = [tuple(e.piece for e in model.choose(s.pool, prior)) for s, prior in priors]
        knowledge = [_taught_knowledge(*each, model.settings.num_evidence) for each in priors]
        rows = _backward_rows(examples, model.settings.backward_share, rng)
        share = draft_share(model.settings, updates)
        drafted = [row for row in rows if torch.rand((), generator=rng) < share]
        # With or without a backward model, so that a control meets the same wrong knowledge.
        recovered = {row: list(selected[row]) for row in drafted}
        if model.architecture.dual_learning and rows:
            rereads = model.architecture.reselects_by_vector
            drafts = _draft(model, examples, selected, drafted, rng) if rereads else {}
            backward, reselected = _learn_backward(model, examples, selections, rows, drafts, rng)
            losses |= backward
            recovered |= reselected

    # A pseudo pair is the context with the knowledge that the model itself would reply from.
    # Where that is the taught knowledge, the turn's own row serves for both.
    pairs = [*enumerate(knowledge), *((r, k) for r, k in recovered.items() if k != knowledge[r])]
    sources = [model.layout.forward(examples[row].context, pieces) for row, pieces in pairs]
    targets = [model.layout.reply_target(examples[row].reference or "") for row, _ in pairs]
    plans = has_plans(model.settings, updates)
    if model.architecture.takes_keywords and plans:
        sources = [_with_given(model, *pair, rng) for pair in zip(sources, targets, strict=True)]
    trained = learn(model.generator, sources, targets, Direction.FORWARD, rng, plans)
    taught = [_is_taught(examples[row], pieces, model.settings) for row, pieces in pairs]
    for name, loss in [("plan_loss", trained.plan_loss), ("reply_loss", trained.rounding_loss)]:
        if loss is not None:
            losses[name] = loss.only(taught).rows(slice(size))
    forward_loss = trained.rounding_loss or trained.plan_loss
    if model.settings.knowledge_mode != "none" and forward_loss is not None:
        last_place = {row: place for place, (row, _) in enumerate(pairs)}
        pseudo_loss = forward_loss.only(taught).rows([last_place[row] for row in recovered])
        losses["pseudo_loss"] = pseudo_loss.spread(list(recovered), size)
    cuts = [source.knowledge_cut for source in sources[:size]]
    return Step(losses, selected, cuts, [row in recovered for row in range(size)])


def _is_taught(example: Example, knowledge: Sequence[Piece], settings: Settings) -> bool:
    """Few people open with a quote, but a greedy search makes a habit of it."""
    if settings.learn_quoting:
        return True
    opening = set(plain_words(example.reference or "")[:1])
    return all(opening.isdisjoint(plain_words(piece.text)) for piece in knowledge)


def _with_given(model: Conddl, source: Source, target: given.Run, rng: torch.Generator) -> Source:
    chance = torch.rand((), generator=rng)
    if chance >= _SHARE_WITH_KEYWORDS:
        drawn = given.Given()
    elif model.architecture.reads_sketches and chance < _SHARE_WITH_KEYWORDS / 2:
        drawn = given.draw_sketch(target, model.generator.words.eos, model.tokenizer, rng)
    else:
        drawn = given.draw_keywords(target, model.tokenizer, model.architecture.plan_length, rng)
    return replace(source, given=drawn)


def _select(model: Conddl, example: Example) -> _Selection:
    pool = model.selector.read(example.context)
    threshold = model.settings.match_threshold
    label = model.selector.label(pool, example.gold, example.reference or "", threshold)
    return _Selection(pool, model.selector.prior(pool), label)


def _selection_loss(logits: Sequence[Tensor], selections: Sequence[_Selection]) -> Loss:
    pairs = zip(logits, selections, strict=True)
    total = torch.stack([-F.log_softmax(row, 0)[selection.label] for row, selection in pairs])
    return Loss(total, total.new_tensor([bool(selection.pool.pieces) for selection in selections]))


def _taught_knowledge(selection: _Selection, prior: Tensor, count: int) -> list[Piece]:
    """The labelled piece, among the selector's other picks and in its order, as at inference."""
    if selection.target is None:
        return []
    ranked = [item.piece for item in selection.pool.rank(prior, count)]
    return ranked if selection.target in ranked else [*ranked[:-1], selection.target]


def _backward_rows(examples: Sequence[Example], share: float, rng: torch.Generator) -> list[int]:
    order = torch.randperm(len(examples), generator=rng).tolist()
    eligible = [row for row in order if examples[row].context.pool]
    return sorted(eligible[: math.ceil(share * len(eligible))])


@torch.no_grad()
def _draft(
    model: Conddl,
    examples: Sequence[Example],
    selected: Sequence[Sequence[Piece]],
    rows: list[int],
    rng: torch.Generator,
) -> dict[int, str]:
    """Pseudo replies R', made as at inference: from the selector's own pick, without dropout."""
    if not rows:
        return {}
    generator, was_training = model.generator, model.generator.training
    generator.eval()
    sources = [model.layout.forward(examples[row].context, selected[row]) for row in rows]
    encoded = generator.encode(sources, Direction.FORWARD)
    plan = generator.plan(encoded, [rng] * len(rows), TRAINING_PLAN_STEPS)
    limit = min(generator.plan_length, model.settings.label_truncate)
    written = generator.write(encoded, plan, lambda decoding, _: greedy(decoding, limit), [])
    generator.train(was_training)
    return {row: model.tokenizer.decode(ids) for row, ids in zip(rows, written, strict=True)}


def _learn_backward(
    model: Conddl,
    examples: Sequence[Example],
    all_selections: Sequence[_Selection],
    rows: list[int],
    drafts: dict[int, str],
    rng: torch.Generator,
) -> tuple[dict[str, Loss], dict[int, list[Piece]]]:
    """The backward model's losses, and the knowledge that it leads to from each draft."""
    selections = [all_selections[row] for row in rows]
    replies = {row: drafts.get(row, examples[row].reference or "") for row in rows}
    sources = [model.layout.backward(examples[row].context, replies[row]) for row in rows]
    targets = [model.layout.knowledge_target(selection.target) for selection in selections]
    # A model that ranks drafts needs only the backward likelihood, which has no use for a plan.
    rereads = model.architecture.reselects_by_vector
    trained = learn(model.generator, sources, targets, Direction.BACKWARD, rng, rereads, rereads)
    losses = {"backward_loss": trained.rounding_loss, "backward_plan_loss": trained.plan_loss}
    posteriors, recovered = [], {}
    if trained.free_running is not None:
        for row, selection, summary in zip(rows, selections, trained.free_running, strict=True):
            pool, stage = selection.pool, Stage.DRAFT if row in drafts else Stage.REPLY
            posteriors.append(model.selector.posterior(pool, stage, replies[row], summary))
            if row in drafts:
                recovered[row] = [item.piece for item in model.choose(pool, posteriors[-1])]
        losses["reselect_loss"] = _selection_loss(posteriors, selections)
    if model.settings.contrastive:
        losses["contrast_loss"] = _alignment_loss(model, selections, trained.teacher_forced)
    spread = {name: loss.spread(rows, len(examples)) for name, loss in losses.items() if loss}
    return spread, recovered


def _alignment_loss(model: Conddl, selections: Sequence[_Selection], summaries: Tensor) -> Loss:
    targets = {place: s.target.text for place, s in enumerate(selections) if s.target}
    places, texts = list(targets), list(targets.values())
    total = summaries.new_zeros(0)
    if places:
        anchors = torch.stack([selections[p].pool.sentences[selections[p].label] for p in places])
        generated = model.selector.generated_knowledge(summaries[places])
        labels = torch.tensor([texts.index(text) for text in texts], device=summaries.device)
        total = contrastive_loss(anchors, generated, labels, model.settings.contrastive_temperature)
    return Loss(total, torch.ones_like(total)).spread(places, len(selections))
