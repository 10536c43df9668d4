"""The losses of DcDial's two stages: Eq. 9 and Eq. 10."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.dialogue import Example
from kgdg_agents.models.dcdial.config import Settings
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.losses import Loss

# Token types and the gate start at zero, and have much further to go than pretrained weights.
_NEW_WEIGHTS_SPEED_UP = 10.0
_FASTEST_NEW_WEIGHTS = 2e-3
_ENCODER_RATE_TIMES_WIDTH = 0.15


@dataclass(frozen=True)
class Ranking:
    loss: Loss
    true_first: list[bool]


@dataclass(frozen=True)
class Step:
    losses: dict[str, Loss]
    knowledge_cut: list[int]
    gates: list[float] | None


def rank_replies(
    model: Dcdial,
    examples: Sequence[Example],
    false_replies: Sequence[Sequence[str]],
    summaries: Sequence[Tensor] | None = None,
) -> Ranking:
    """Eq. 9, over each example's true reply and its false ones."""
    summaries = summaries or model.summarise(examples)
    assert model.encoder is not None and summaries is not None
    groups = [[e.reference or "", *false] for e, false in zip(examples, false_replies, strict=True)]
    logits = model.encoder.classify(
        [summary for summary, group in zip(summaries, groups, strict=True) for _ in group],
        [model.layout.candidate(reply) for group in groups for reply in group],
    ).unflatten(0, (len(groups), -1))
    is_true = torch.zeros_like(logits[..., 0], dtype=torch.long)
    is_true[:, 0] = 1
    losses = F.cross_entropy(logits.transpose(1, 2), is_true, reduction="none")
    odds = logits[..., 1] - logits[..., 0]
    true_first = odds[:, 0] > odds[:, 1:].amax(1)  # A tie is a miss.
    return Ranking(Loss(losses.sum(1), torch.ones_like(is_true).sum(1)), true_first.tolist())


def decoder_step(
    model: Dcdial, examples: Sequence[Example], false_replies: Sequence[Sequence[str]] | None = None
) -> Step:
    """The terms of Eq. 10. With false replies, Eq. 9 too, for training in a single stage."""
    prompts = [model.layout.prompt(example.context) for example in examples]
    targets = [model.layout.reply_target(example.reference or "") for example in examples]
    gated = model.architecture.knowledge_classifier
    labels = [model.tag(example) if gated else True for example in examples]
    tags = torch.tensor(labels, dtype=torch.long, device=model.decoder.language.device)
    summaries = model.summarise(examples)
    gate_logits, reply_loss = model.decoder(prompts, summaries, tags, targets)
    losses, gates = {"reply_loss": reply_loss}, None
    if gate_logits is not None:
        gate_loss = F.cross_entropy(gate_logits, tags, reduction="none")
        losses["gate_loss"] = Loss(gate_loss, torch.ones_like(tags))
        gates = gate_logits.softmax(-1)[:, 1].tolist()
    if false_replies is not None:
        losses["next_loss"] = rank_replies(model, examples, false_replies, summaries).loss
    return Step(losses, [prompt.knowledge_cut for prompt in prompts], gates)


def objective(losses: dict[str, Loss], settings: Settings) -> Tensor:
    """Eq. 10 divided by the number of reply tokens, which keeps the meaning of its λ."""
    total = losses["reply_loss"].total.sum()
    if "gate_loss" in losses:
        total = total + settings.gate_weight * losses["gate_loss"].total.sum()
    total = total / losses["reply_loss"].count.sum()
    if "next_loss" in losses:
        total = total + settings.next_weight * losses["next_loss"].mean()
    return total


def encoder_learning_rate(given: float, width: int) -> float:
    """The rate given or, for 0, one that suits the width: a narrow encoder needs a higher one."""
    return given or _ENCODER_RATE_TIMES_WIDTH / max(width, 64)


def parameter_groups(model: Dcdial, rate: float, encoder_rate: float) -> list[dict[str, Any]]:
    """The weights that are being trained, by learning rate."""
    faster = max(rate, min(_NEW_WEIGHTS_SPEED_UP * rate, _FASTEST_NEW_WEIGHTS))
    rates = {
        ("decoder.language", "decoder.from_summary"): rate,
        ("decoder.token_types", "decoder.gate"): faster,
        ("encoder",): encoder_rate,
    }
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for name, p in trained if name.startswith(prefixes)], "lr": group_rate}
        for prefixes, group_rate in rates.items()
    ]
    return [group for group in groups if group["params"]]
