"""DcDial as ParlAI agents: the whole model, whose own training is stage 2, and stage 1 alone."""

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
from kgdg_agents.agents.dcdial.flags import (
    TRAINING_FLAGS,
    TURNS_PER_GROUP,
    add_dcdial_flags,
    configure,
)
from kgdg_agents.agents.dcdial.stages import STAGE_1_DEFAULTS, CorpusReplies
from kgdg_agents.agents.extensions import ExtensibleAgent
from kgdg_agents.agents.flags.shared import is_train_model
from kgdg_agents.agents.host.dictionary import BackboneDictionary
from kgdg_agents.agents.host.saving import check_resumed_flags, is_resumed
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.dialogue import Context, Example, Piece
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.dcdial import storage, training
from kgdg_agents.models.dcdial.config import Architecture
from kgdg_agents.models.dcdial.labels import read_non_informative
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import generator_for

# GPT-2 starts and ends with one token, which ParlAI's search would take for a finished reply.
_NO_TOKEN, _START_OF_SEARCH = -1, -2


class DcdialAgent(ExtensibleAgent):
    """Feeds a semantic encoder into a language model, and learns when to use knowledge."""

    kind = run_name = storage.KIND
    architecture_class, backbone_roles = Architecture, storage.ROLES
    ranks_candidates = True
    model: Dcdial
    _awaits_stage_1 = False

    add_model_flags = staticmethod(add_dcdial_flags)

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        if is_train_model(partial_opt or Opt()):
            cls.add_training_flags(parser)
        elif parser.get_default("display_add_fields") == "evidence,nearest,notes":
            parser.set_defaults(display_add_fields="evidence,nearest,notes,gate")
        return parser

    @staticmethod
    def add_training_flags(parser: ParlaiParser) -> None:
        stages.add_flags(parser)
        parser.set_defaults(turns_per_group=TURNS_PER_GROUP)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        self._corpus_replies: CorpusReplies = (
            shared["corpus_replies"] if shared else CorpusReplies(opt)
        )
        super().__init__(opt, shared)

    def share(self) -> dict[str, Any]:
        return super().share() | {"corpus_replies": self._corpus_replies}

    def build_from(self, model_file: Path | None, trains: bool) -> None:
        saved = storage.saved_architecture(model_file) if model_file else None
        architecture, settings = configure(self.opt, saved)
        path = self.opt.get("non_informative_path")
        listed = read_non_informative(Path(path).expanduser()) if path else ()
        resumes = trains and model_file is not None and is_resumed(self.opt, model_file)
        if listed and model_file and resumes and listed != storage.saved_list(model_file):
            raise InputError(
                f"--non-informative-path {path} is not the list that labelled the run in "
                f"{model_file}. Give another -mf."
            )
        self.built = storage.build(architecture, settings, model_file, listed)
        self.opt.update(self.built.architecture)

    def build_dictionary(self) -> BackboneDictionary:
        model = self.built.model
        special_ids = (_NO_TOKEN, _START_OF_SEARCH, model.decoder.language.end)
        return BackboneDictionary(self.opt, model.tokenizer, special_ids)

    def model_contents(self) -> dict[str, Any]:
        return storage.contents(self.built)

    def history_ids(self, context: Context) -> tuple[Sequence[int], int]:
        return self.model.layout.history_ids(context)

    def sentence_encoder(self) -> SentenceEncoder:
        return self.model.sentences

    def draw_false_replies(self, batch: Batch) -> list[list[str]]:
        """New ones at every update. A held-out turn always gets the same, whatever its batch."""
        update = self.updates if batch.is_training else None
        drawn = []
        for example in batch.examples:
            reply = example.reference or ""
            with as_command_error():
                replies = self._corpus_replies.for_reply(reply, batch.is_training)
            keys = (self.model.settings.seed, example.context.turns, reply, update)
            drawn.append(replies.draw(reply, generator_for(*keys)))
        return drawn

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        if hasattr(self, "extra_cues"):
            raise InputError("DcDial has no selector, so it cannot use extra_cues. Leave them out.")
        stage_1_file = stages.latest_file(self.opt) if trains and not model_file else None
        self.start_file = model_file or stage_1_file
        self.build_from(self.start_file, trains)
        model = self.built.model
        self._add_extras(model.decoder.language.width, model.settings.seed, self.start_file, trains)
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
        given = self.opt.get("stage1_learningrate", 0.0)
        encoder_rate = training.encoder_learning_rate(given, self.model.architecture)
        return training.parameter_groups(self.model, self.opt["learningrate"], encoder_rate)

    def run_earlier_stages(self) -> None:
        if self._awaits_stage_1 and self.model.encoder is not None:
            logging.report("Stage 1 of 2: the encoder learns to tell true replies from false ones.")
            best = stages.run_stage_1(self.opt)
            self.model.encoder.load_state_dict(best.model.encoder.state_dict())
            self.data_record.validated.update(best.data_record.validated)
            self._awaits_stage_1 = False
            logging.report("Stage 2 of 2: the decoder learns to reply.")

    def compute_loss(self, batch: Batch, return_output: bool = False) -> torch.Tensor:
        settings = self.model.settings
        ranks = self.model.encoder is not None and not settings.two_stage and settings.next_weight
        false_replies = self.draw_false_replies(batch) if ranks else None
        with self.in_precision():
            step = training.decoder_step(self.model, batch.examples, false_replies)
        self.record_knowledge_cuts(step.knowledge_cut)
        if step.gates is not None:
            self._record_gate(batch.examples, step.gates)
        return self._total_loss(training.objective(step.losses, settings), step)

    def reply_to(self, batch: Batch) -> Output | None:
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
        fields["ranked_pieces"] = [reply.ranking for reply in replies]
        return Output(texts, evidence=evidence, **fields)

    def candidate_losses(
        self, context: Context, evidence: Sequence[Piece], candidates: Sequence[str]
    ) -> Loss:
        return self.model.score(context, candidates)

    def _record_gate(self, examples: Sequence[Example], gates: Sequence[float]) -> None:
        opened = [gate >= self.model.settings.gate_threshold for gate in gates]
        self.record_local_metric("gate_open", AverageMetric.many(opened))
        if all(example.reference is not None for example in examples):
            tags = [self.model.tag(example) for example in examples]
            agree = [is_open == tag for is_open, tag in zip(opened, tags, strict=True)]
            self.record_local_metric("tag_share", AverageMetric.many(tags))
            self.record_local_metric("gate_acc", AverageMetric.many(agree))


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
