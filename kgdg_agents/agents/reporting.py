"""What an agent reports beside a reply's text: its own metrics, and its rankings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parlai.core.metrics import AverageMetric
from parlai.core.torch_generator_agent import PPLMetric, TorchGeneratorAgent

from kgdg_agents.agents.messages import clean
from kgdg_agents.dialogue import Context, Example, Piece
from kgdg_agents.metrics.measures import cites_gold
from kgdg_agents.metrics.statistics import MEAN_PPL_TOKENS
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import read_together

CandidateLosses = Callable[[Context, Sequence[Piece], Sequence[str]], Loss]


class Reporting(TorchGeneratorAgent):
    """The mixin that records an agent's metrics. Each method takes a value for every turn."""

    def record_losses(self, losses: Mapping[str, Loss]) -> None:
        read = read_together(
            [part for loss in losses.values() for part in (loss.total, loss.count)]
        )
        for name, totals, counts in zip(losses, read[::2], read[1::2], strict=True):
            self.record_local_metric(name, AverageMetric.many(totals.tolist(), counts.tolist()))

    def record_perplexity(self, losses: Sequence[Loss | None]) -> None:
        for name, metric in [("loss", AverageMetric), ("ppl", PPLMetric)]:
            if any(losses):
                values = [loss and metric(loss.total.item(), loss.count.item()) for loss in losses]
                self.record_local_metric(name, values)
        if any(losses) and self.label_truncate == MEAN_PPL_TOKENS:
            means = [loss and AverageMetric(loss.mean().double().exp().item()) for loss in losses]
            self.record_local_metric("mean_ppl", means)

    def record_selection(
        self, examples: Sequence[Example], selected: Sequence[Sequence[Piece]]
    ) -> None:
        self.record_local_metric(
            "empty_pool", AverageMetric.many([not e.context.pool for e in examples])
        )
        self.record_local_metric("no_evidence", AverageMetric.many([not s for s in selected]))
        # Outside training, this comes with the scores of the reply.
        if self.is_training and any(example.gold is not None for example in examples):
            hits = [
                None if example.gold is None else AverageMetric(cites_gold(pieces, example.gold))
                for example, pieces in zip(examples, selected, strict=True)
            ]
            self.record_local_metric("knowledge_acc", hits)

    def record_knowledge_cuts(self, cuts: Sequence[int]) -> None:
        self.record_local_metric("ktrunc", AverageMetric.many([cut > 0 for cut in cuts]))
        self.record_local_metric("ktrunclen", AverageMetric.many(cuts))


def add_pool_ranking(reply: dict[str, Any], message: Mapping[str, Any], is_unranked: bool) -> None:
    """Turns the model's `ranked_pieces` into indices of the pool, if it chose from all of it."""
    pieces = reply.pop("ranked_pieces", None)
    pool = message["pool"]
    if pieces is None or is_unranked or "eval_labels" not in message:
        return
    if "request" not in message or set(pieces) == set(pool):
        indices = {piece: index for index, piece in reversed(list(enumerate(pool)))}
        reply["ranking"] = [indices[piece] for piece in pieces]


def add_candidate_ranking(
    reply: dict[str, Any], message: Mapping[str, Any], losses_of: CandidateLosses
) -> None:
    """Adds the fields that ParlAI's generators give under --rank-candidates."""
    # Corpora put the label last, so neither a tie nor a rounding error may depend on the order.
    # Going by length saves padding.
    candidates = sorted(message.get("label_candidates") or (), key=lambda text: (len(text), text))
    if not candidates:
        return
    evidence = [field.evidence().piece for field in reply.get("evidence") or ()]
    losses = losses_of(message["example"].context, evidence, list(map(clean, candidates)))
    best_first = sorted(zip((losses.total / losses.count).tolist(), candidates, strict=True))
    reply["text_candidates"] = [text for _, text in best_first]
    reply["cand_scores"] = [loss for loss, _ in best_first]
