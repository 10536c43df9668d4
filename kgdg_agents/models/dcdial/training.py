"""The losses of DcDial's two stages: Eq. 9 and Eq. 10."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.dialogue import Example
from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial.config import FALSE_REPLIES, Architecture, Settings
from kgdg_agents.models.dcdial.inputs import Summary
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.losses import ForwardPass, Loss
from kgdg_agents.models.tensors import pad, unpack

# Token types and the gate start at zero, and have much further to go than pretrained weights.
_NEW_WEIGHTS_SPEED_UP = 10.0
_FASTEST_NEW_WEIGHTS = 2e-3
_ENCODER_RATE_TIMES_WIDTH = 0.15
_PRETRAINED_ENCODER_RATE = 2e-3


class FalseReplies:
    """Draws from the true reply's own corpus, so that style alone does not give it away."""

    def __init__(self, corpora: Iterable[Iterable[str]]) -> None:
        self._corpora = [list(replies) for replies in corpora]
        self._corpus_of = {reply: replies for replies in self._corpora for reply in replies}
        if min(len(set(replies)) for replies in self._corpora) < 2:
            raise InputError(
                "Next-utterance classification needs at least two different replies in each "
                "task. Add dialogues, or train with --semantic-encoder false."
            )

    def __contains__(self, reply: str) -> bool:
        return reply in self._corpus_of

    def draw(self, true_reply: str, generator: torch.Generator) -> list[str]:
        """Common replies are as likely to be false as true, so that rarity is no cue either."""
        replies = self._corpus_of.get(true_reply, self._corpora[0])
        drawn: list[str] = []
        while len(drawn) < FALSE_REPLIES:
            reply = replies[int(torch.randint(len(replies), (), generator=generator))]
            if reply != true_reply:
                drawn.append(reply)
        return drawn


@dataclass(frozen=True)
class Ranking:
    loss: Loss
    true_first: list[bool]
    # The loss of the encoder's own estimate of the gate, if it makes one.
    gate_loss: Loss | None


@dataclass(frozen=True)
class DcdialPass(ForwardPass):
    knowledge_cut: list[int]
    gates: list[float] | None


def rank_replies(
    model: Dcdial,
    examples: Sequence[Example],
    false_replies: Sequence[Sequence[str]],
    summaries: Sequence[Summary] | None = None,
) -> Ranking:
    """Eq. 9, over each example's true reply and its false ones."""
    if summaries is None:
        model.sentences.read_ahead(examples, chain(*false_replies, model.labeller.non_informative))
        summaries = model.summarise(examples, recalls=False)
    assert model.encoder is not None and summaries is not None
    groups = [[e.reference or "", *false] for e, false in zip(examples, false_replies, strict=True)]
    logits = model.encoder.classify(summaries, groups)
    is_true = torch.zeros_like(logits[..., 0], dtype=torch.long)
    is_true[:, 0] = 1
    losses = F.cross_entropy(logits.float().transpose(1, 2), is_true, reduction="none")
    odds = logits[..., 1] - logits[..., 0]
    true_first = odds[:, 0] > odds[:, 1:].amax(1)  # A tie is a miss.
    loss = Loss(losses.sum(1), torch.ones_like(is_true).sum(1))
    return Ranking(loss, true_first.tolist(), _encoder_gate_loss(model, examples, summaries))


def _encoder_gate_loss(
    model: Dcdial, examples: Sequence[Example], summaries: Sequence[Summary]
) -> Loss | None:
    if not (gates := [summary.gate for summary in summaries if summary.gate is not None]):
        return None
    odds = torch.stack(gates)
    tags = odds.new_tensor([model.tag(example) for example in examples])
    losses = F.binary_cross_entropy_with_logits(odds, tags, reduction="none")
    return Loss(losses, torch.ones_like(losses))


def decoder_step(
    model: Dcdial, examples: Sequence[Example], false_replies: Sequence[Sequence[str]] | None = None
) -> DcdialPass:
    """The terms of Eq. 10. With false replies, Eq. 9 too, for training in a single stage."""
    gated = model.architecture.knowledge_classifier
    if gated or model.encoder is not None:
        model.sentences.read_ahead(examples, model.labeller.non_informative)
    prompts = [model.layout.prompt(example.context) for example in examples]
    targets = [model.layout.reply_target(example.reference or "") for example in examples]
    labels = [model.tag(example) if gated else True for example in examples]
    tags = torch.tensor(labels, dtype=torch.long, device=model.decoder.language.device)
    summaries = model.summarise(examples)
    gate_logits, reply_loss, states = model.decoder(prompts, summaries, tags, targets)
    losses, gates = {"reply_loss": reply_loss}, None
    if gate_logits is not None:
        gate_loss = F.cross_entropy(gate_logits, tags, reduction="none")
        losses["gate_loss"] = Loss(gate_loss, torch.ones_like(tags))
        gates = gate_logits.softmax(-1)[:, 1].tolist()
    if false_replies is not None:
        losses["next_loss"] = rank_replies(model, examples, false_replies, summaries).loss
    ids, mask = pad(targets, 0, tags.device)
    forward = examples, losses, ids, mask, unpack(states, mask), model.decoder.language.logits
    return DcdialPass(*forward, [prompt.knowledge_cut for prompt in prompts], gates)


def objective(losses: Mapping[str, Loss], settings: Settings) -> Tensor:
    """Eq. 10 divided by the number of reply tokens, which keeps the meaning of its λ."""
    total = losses["reply_loss"].total.sum()
    if "gate_loss" in losses:
        total = total + settings.gate_weight * losses["gate_loss"].total.sum()
    total = total / losses["reply_loss"].count.sum()
    if "next_loss" in losses:
        total = total + settings.next_weight * losses["next_loss"].mean()
    return total


def encoder_learning_rate(given: float, architecture: Architecture) -> float:
    """The rate given or, for 0, one that suits the encoder: a narrow one needs a higher one."""
    if architecture.encoder_start == "pretrained":
        return given or _PRETRAINED_ENCODER_RATE
    return given or _ENCODER_RATE_TIMES_WIDTH / max(architecture.encoder_width, 64)


def parameter_groups(model: Dcdial, rate: float, encoder_rate: float) -> list[dict[str, Any]]:
    """The weights that are being trained, by learning rate."""
    faster = max(rate, min(_NEW_WEIGHTS_SPEED_UP * rate, _FASTEST_NEW_WEIGHTS))
    rates = {
        ("decoder.language", "decoder.from_summary"): rate,
        ("decoder.token_types", "decoder.gate", "extra_modules"): faster,
        ("encoder",): encoder_rate,
    }
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for name, p in trained if name.startswith(prefixes)], "lr": group_rate}
        for prefixes, group_rate in rates.items()
    ]
    return [group for group in groups if group["params"]]
