"""`-m kgdg_agents/dcdial`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output
from parlai.utils import logging

from kgdg_agents.agents.dcdial import stages
from kgdg_agents.agents.dcdial.base import DcdialStageAgent
from kgdg_agents.agents.dcdial.flags import TRAINING_FLAGS
from kgdg_agents.agents.flags.shared import is_train_model, noting_typed_flags
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.agents.host.saving import check_resumed_flags, is_resumed
from kgdg_agents.dialogue import Example
from kgdg_agents.errors import as_command_error
from kgdg_agents.models.dcdial import training


class DcdialAgent(DcdialStageAgent):
    """Feeds a semantic encoder into a language model, and learns when to use knowledge."""

    _awaits_stage_1 = False

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        if is_train_model(partial_opt or Opt()):
            with noting_typed_flags(parser):
                stages.add_flags(parser)
        elif parser.get_default("display_add_fields") == "evidence,nearest":
            parser.set_defaults(display_add_fields="evidence,nearest,gate")
        return parser

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        stage_1_file = stages.latest_file(self.opt) if trains and not model_file else None
        self.build_from(model_file or stage_1_file, trains)
        model = self._built.model
        has_stages = model.encoder is not None and model.settings.two_stage
        if model.encoder is not None and has_stages:
            model.encoder.requires_grad_(False)
        if trains:
            check_resumed_flags(self.opt, model_file, (*TRAINING_FLAGS, *stages.FLAGS))
            # Every model file holds a trained encoder: this run saves none before stage 1 ends.
            starts_anew = has_stages and model_file is None
            self._awaits_stage_1 = starts_anew and not stages.is_finished(self.opt)
            has_stage_1 = starts_anew or (has_stages and is_resumed(self.opt, model_file))
            stages.check_flags(self.opt, has_stage_1, stage_1_file)

    def parameter_groups(self) -> list[dict[str, Any]]:
        given, width = self.opt.get("stage1_learningrate", 0.0), self.opt["encoder_width"]
        encoder_rate = training.encoder_learning_rate(given, width)
        return training.parameter_groups(self.model, self.opt["learningrate"], encoder_rate)

    def train_step(self, batch: Batch) -> None:
        if self._awaits_stage_1 and self.model.encoder is not None:
            logging.report("Stage 1 of 2: the encoder learns to tell true replies from false ones.")
            with as_command_error():
                self.model.encoder.load_state_dict(stages.run_stage_1(self.opt))
            self._awaits_stage_1 = False
            logging.report("Stage 2 of 2: the decoder learns to reply.")
        super().train_step(batch)

    def compute_loss(self, batch: Batch, return_output: bool = False) -> torch.Tensor:
        settings = self.model.settings
        ranks = self.model.encoder is not None and not settings.two_stage and settings.next_weight
        false_replies = self.draw_false_replies(batch) if ranks else None
        with self.in_precision():
            step = training.decoder_step(self.model, batch.examples, false_replies)
        objective = training.objective(step.losses, settings)
        self.record_losses(step.losses)
        self.record_local_metric("loss", AverageMetric.many([objective.item()] * batch.batchsize))
        self.record_knowledge_cuts(step.knowledge_cut)
        if step.gates is not None:
            self._record_gate(batch.examples, step.gates)
        return objective

    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.batchsize:
            return None
        self.stop_training()
        with self.in_precision():
            replies = self.model.reply(batch.examples, self.search, batch.writes)
        self.record_perplexity([reply.loss for reply in replies])
        self.record_knowledge_cuts([reply.knowledge_cut for reply in replies])
        fields: dict[str, Any] = {}
        if gates := [reply.gate for reply in replies if reply.gate is not None]:
            self._record_gate(batch.examples, gates)
            fields["gate"] = [round(gate, 4) for gate in gates]
        if self.skip_generation:
            return Output(**fields)
        texts = [reply.text for reply in replies]
        cited = [[item.piece for item in reply.evidence] for reply in replies]
        self.record_selection(batch.examples, cited)
        evidence = [[EvidenceField.of(item) for item in reply.evidence] for reply in replies]
        return Output(texts, evidence=evidence, **fields)

    def _record_gate(self, examples: Sequence[Example], gates: Sequence[float]) -> None:
        opened = [gate >= 0.5 for gate in gates]
        self.record_local_metric("gate_open", AverageMetric.many(opened))
        if all(example.reference is not None for example in examples):
            tags = [self.model.tag(example) for example in examples]
            agree = [is_open == tag for is_open, tag in zip(opened, tags, strict=True)]
            self.record_local_metric("tag_share", AverageMetric.many(tags))
            self.record_local_metric("gate_acc", AverageMetric.many(agree))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"knowledge_labels": self.model.labeller.cache}

    def load(self, path: str) -> dict[str, Any]:
        states = super().load(path)
        self.model.labeller.cache.update(states.get("knowledge_labels", {}))
        return states
