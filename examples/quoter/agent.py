"""The quoter as a ParlAI agent."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import torch
from parlai.core.metrics import AverageMetric
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.flags.config import add_flags, reconcile
from kgdg_agents.agents.host.dictionary import BackboneDictionary
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.dialogue import Context, Evidence, Example
from kgdg_agents.models.backbones.pretrained import Role
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.storage.building import build_model
from kgdg_agents.models.storage.model_file import read_architecture

from .model import Architecture, Quoter


class QuoterAgent(GroundedAgent):
    kind = run_name = "quoter"
    architecture_class = Architecture
    backbone_roles: ClassVar = {"selector_backbone": Role.SENTENCE_ENCODER}
    model: Quoter

    @staticmethod
    def add_model_flags(parser: ParlaiParser) -> None:
        helps = {"Quoter": {"selector_backbone": "A sentence encoder, by hub name or folder."}}
        add_flags(parser, helps, asdict(Architecture()), {})

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        shape = Architecture(self.opt["selector_backbone"])
        if model_file:
            shape = reconcile(read_architecture(model_file, self.kind, Architecture), self.opt, {})
        seed = self.opt.get("seed") or 0
        self.built = build_model(Quoter, self.backbone_roles, shape, seed, self.kind, model_file)

    def build_dictionary(self) -> BackboneDictionary:
        return BackboneDictionary(self.opt, self.built.model.tokenizer)

    def history_ids(self, context: Context) -> tuple[Sequence[int], int]:
        ids = self.model.tokenizer.encode(" ".join(turn.text for turn in context.turns[-1:]))
        return ids, len(ids)

    def sentence_encoder(self) -> SentenceEncoder:
        return self.built.model.encoder

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.model.projection], "lr": self.opt["learningrate"]}]

    def compute_loss(self, batch: Batch, return_output: bool = False) -> torch.Tensor:
        losses = torch.stack([self._loss(example) for example in batch.examples])
        self.record_local_metric("loss", AverageMetric.many(losses.tolist()))
        return losses.mean()

    @torch.no_grad()
    def reply_to(self, batch: Batch) -> Output:
        cited = [self._cite(example.context) for example in batch.examples]
        texts = [" ".join(item.text for item in evidence) for evidence in cited]
        return Output(texts, evidence=[list(map(EvidenceField.of, each)) for each in cited])

    def _loss(self, example: Example) -> torch.Tensor:
        if not example.gold:
            return 0 * self.model.projection.sum()
        place = example.context.pool.index(example.gold[0])
        return -self.model(example.context).log_softmax(0)[place]

    def _cite(self, context: Context) -> list[Evidence]:
        if not context.pool:
            return []
        chance, place = self.model(context).softmax(0).max(0)
        return [Evidence(context.pool[int(place)], float(chance))]
