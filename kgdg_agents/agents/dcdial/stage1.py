"""The agent of stage 1, in which DcDial's encoder learns alone."""

from pathlib import Path
from typing import Any

import torch
from parlai.core.metrics import AverageMetric
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch

from kgdg_agents.agents.dcdial.agent import DcdialAgent
from kgdg_agents.agents.dcdial.stages import STAGE_1_DEFAULTS
from kgdg_agents.agents.host.saving import check_resumed_flags
from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial import training


class DcdialStage1Agent(DcdialAgent):
    """Trains DcDial's encoder alone, or scores it: can it tell the true reply from false ones?"""

    run_name = "dcdial_stage1"
    ranks_candidates = False

    @staticmethod
    def add_training_flags(parser: ParlaiParser) -> None:
        parser.set_defaults(**STAGE_1_DEFAULTS)

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        if self.opt.get("interactive_mode"):
            raise InputError(
                "Stage 1 ranks replies, and writes none. To chat, first train stage 2: "
                f"-m kgdg_agents/dcdial --init-model {model_file or 'FILE'}"
            )
        self.build_from(model_file, trains)
        if not self.opt["semantic_encoder"]:
            raise InputError(
                "Stage 1 trains the encoder, and --semantic-encoder false builds none. "
                "Use -m kgdg_agents/dcdial."
            )
        self.built.model.decoder.requires_grad_(False)
        if trains:
            check_resumed_flags(self.opt, model_file, ("model", "learningrate", "dropout"))

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = training.encoder_learning_rate(self.opt["learningrate"], self.model.architecture)
        return training.parameter_groups(self.model, 0.0, rate)

    def compute_loss(self, batch: Batch, return_output: bool = False) -> torch.Tensor:
        false_replies = self.draw_false_replies(batch)
        with self.in_precision():
            ranking = training.rank_replies(self.model, batch.examples, false_replies)
        self.record_losses({"loss": ranking.loss})
        self.record_local_metric("next_acc", AverageMetric.many(ranking.true_first))
        if ranking.gate_loss is None:
            return ranking.loss.mean()
        self.record_losses({"gate_loss": ranking.gate_loss})
        return ranking.loss.mean() + self.model.settings.gate_weight * ranking.gate_loss.mean()

    def reply_to(self, batch: Batch) -> None:
        if batch.label_vec is not None:
            self.compute_loss(batch)
