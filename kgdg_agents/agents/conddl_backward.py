"""`-m kgdg_agents/conddl_backward`: ConDDL's backward model as an agent of its own."""

from dataclasses import replace
from pathlib import Path

from parlai.core.message import Message
from parlai.core.metrics import F1Metric
from parlai.core.torch_agent import Batch, Output

from kgdg_agents.agents.conddl.agent import ConddlAgent
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.dialogue import Context, Example
from kgdg_agents.errors import InputError


class ConddlBackwardAgent(ConddlAgent):
    """Returns the knowledge behind a reply: the label if there is one, else the last message."""

    ranks_candidates = False

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        if trains or model_file is None:
            raise InputError(
                "The backward model is trained as part of ConDDL. "
                "Train -m kgdg_agents/conddl, then give its file to this agent with -mf."
            )
        super().prepare(model_file, trains)
        if not self.opt["dual_learning"]:
            raise InputError(
                f"{model_file} has no backward model. Train one with --dual-learning true."
            )

    @property
    def searches_documents(self) -> bool:
        """The backward model finds the knowledge itself, so a chat's search must not run."""
        return False

    def reply_to(self, batch: Batch) -> Output | None:
        contexts, replies = zip(*map(_split_off_reply, batch.examples), strict=True)
        with self.in_precision():
            recovered = self.model.recover(contexts, replies, self.search)
        self.record_selection(batch.examples, [[e.piece for e in r.evidence] for r in recovered])
        texts, scores = [], []
        for example, found in zip(batch.examples, recovered, strict=True):
            selected = " ".join(item.piece.text for item in found.evidence)
            texts.append(selected if example.context.pool else found.generated)
            gold = [piece.text for piece in example.gold or ()]
            scores.append(F1Metric.compute(found.generated, gold) if gold else None)
        if any(score is not None for score in scores):
            self.record_local_metric("generated_knowledge_f1", scores)
        return Output(
            texts,
            evidence=[[EvidenceField.of(item) for item in found.evidence] for found in recovered],
            generated_knowledge=[found.generated for found in recovered],
        )

    def self_observe(self, self_message: Message | None) -> None:
        """What this agent says is knowledge, which never enters the history."""
        super().self_observe(None)


def _split_off_reply(example: Example) -> tuple[Context, str]:
    context = example.context
    if example.reference is not None or not context.turns:
        return context, example.reference or ""
    return replace(context, turns=context.turns[:-1]), context.turns[-1].text
