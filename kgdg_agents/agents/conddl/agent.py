"""ConDDL as a ParlAI agent."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from parlai.core.metrics import AverageMetric
from parlai.core.torch_agent import Batch, Output
from parlai.utils import logging
from parlai.utils.distributed import get_rank

from kgdg_agents.agents.conddl.flags import TRAINING_FLAGS, add_conddl_flags, configure
from kgdg_agents.agents.extensions import ExtensibleAgent
from kgdg_agents.agents.flags.shared import typed_flags
from kgdg_agents.agents.host.dictionary import BackboneDictionary
from kgdg_agents.agents.host.saving import check_resumed_flags
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl import storage, training
from kgdg_agents.models.conddl.config import Architecture
from kgdg_agents.models.conddl.cues import Cue, ExtraCues
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.conddl.steering import GAP, from_keywords, from_sketch
from kgdg_agents.models.conddl.writer import Generation
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import generator_for


class ConddlAgent(ExtensibleAgent):
    """Selects a sentence, plans a reply by diffusion, and re-selects with a backward model."""

    kind = run_name = storage.KIND
    architecture_class, backbone_roles = Architecture, storage.ROLES
    ranks_candidates = True
    model: Conddl
    _rng: torch.Generator | None = None

    add_model_flags = staticmethod(add_conddl_flags)

    def extra_cues(self) -> Mapping[str, Cue]:
        """Override this to give the selector more cues, as `{name: cue}`.

        `cue(context, piece)` gives a number, best between -1 and 1, for each piece of a turn's
        pool. It is added to the piece's logit with a weight of its own, which starts at 0, learns
        at --selector-learningrate, and is saved. This is called once, when `self.opt` is set.
        """
        return {}

    def prepare(self, model_file: Path | None, trains: bool) -> None:
        saved = storage.saved_architecture(model_file) if model_file else None
        architecture, settings = configure(self.opt, saved, trains)
        if trains:
            check_resumed_flags(self.opt, model_file, TRAINING_FLAGS)
        self.built = storage.build(architecture, settings, model_file)
        self.opt.update(self.built.architecture, reads_passages=settings.reads_passages)
        if trains and settings.reads_passages and "beam_block_ngram" not in typed_flags(self.opt):
            # Blocking would misspell a name or a command that its passage has twice.
            self.opt["beam_block_ngram"] = -1
        # These two fields of the architecture are not flags.
        del self.opt["selects_knowledge"], self.opt["length_head"]
        if architecture.selects_knowledge and (cues := self.extra_cues()):
            self.built.model.selector.extra_cues = ExtraCues(cues)
        self._add_extras(self.built.model.generator.width, settings.seed, model_file, trains)
        if settings.knowledge_mode == "gold":
            logging.warning("--knowledge-mode gold: replies are given the corpus's answer.")
        contrasts = trains and architecture.dual_learning and settings.contrastive
        if contrasts and self.opt["batchsize"] * settings.backward_share <= 1:
            logging.warning("The contrastive loss needs two rows. Raise -bs or --backward-share.")

    def build_dictionary(self) -> BackboneDictionary:
        model = self.built.model
        words = model.generator.words
        return BackboneDictionary(self.opt, model.tokenizer, (words.pad, words.bos, words.eos))

    def history_ids(self, context: Context) -> tuple[Sequence[int], int]:
        return self.model.layout.history_ids(context)

    def parameter_groups(self) -> list[dict[str, Any]]:
        rates = self.opt["learningrate"], self.opt["selector_learningrate"]
        return training.parameter_groups(self.model, *rates)

    def sentence_encoder(self) -> SentenceEncoder | None:
        return None if self.model.settings.knowledge_mode == "none" else self.model.selector.encoder

    @property
    def takes_keywords(self) -> bool:
        return self.model.architecture.takes_keywords

    @property
    def takes_sketches(self) -> bool:
        return self.model.architecture.reads_sketches

    def check_keywords(self, keywords: Sequence[str]) -> None:
        architecture = self.model.architecture
        if not architecture.takes_keywords:
            raise InputError(
                "This model did not learn to use keywords. Train one with the default "
                "--diffusion, --rounding and --plan-input, or use zoo:kgdg/conddl_wow/model."
            )
        length = len(from_keywords(keywords, self.model.tokenizer))
        if length > architecture.plan_length:
            raise InputError(
                f"The keywords take {length} tokens, and a plan has {architecture.plan_length}. "
                "Give fewer."
            )

    def check_sketch(self, sketch: str) -> None:
        if not self.model.architecture.reads_sketches:
            raise InputError(
                "This model did not learn to read a sketch. Train one with the default "
                "--diffusion, --rounding and --plan-input, or use zoo:kgdg/conddl_wow/model."
            )
        length, most = len(from_sketch(sketch, self.model.tokenizer)), self.label_truncate - 1
        if length > most:
            raise InputError(
                f"The sketch takes {length} tokens, and a reply has at most {most}. "
                f"Put {GAP} in place of some words, or raise --label-truncate."
            )

    def compute_loss(self, batch: Batch, return_output: bool = False) -> torch.Tensor:
        settings, updates = self.model.settings, self.updates
        worker = (get_rank(),) if get_rank() else ()
        self._rng = self._rng or generator_for(settings.seed, "training", updates, *worker)
        with self.in_precision(), as_command_error():
            forward = training.training_step(self.model, batch.examples, updates, self._rng)
        if forward.selections:
            self.record_selection(batch.examples, [each.picked for each in forward.selections])
            self.record_knowledge_cuts(forward.knowledge_cut)
            self.record_local_metric("drafted", AverageMetric.many(list(forward.has_pseudo_pair)))
        return self._total_loss(training.objective(forward.losses, settings), forward)

    def reply_to(self, batch: Batch) -> Output | None:
        with self.in_precision():
            replies = self.model.reply(batch.examples, self.search, batch.writes, batch.explains)
        self._record_replies(replies)
        if self.model.settings.knowledge_mode != "none":
            self.record_selection(batch.examples, [reply.pieces for reply in replies])
            self.record_knowledge_cuts([reply.knowledge_cut for reply in replies])
        fields: dict[str, Any] = {"evidence": [_evidence_fields(reply) for reply in replies]}
        fields["ranked_pieces"] = [reply.ranking for reply in replies]
        if batch.writes and self.model.architecture.reads_sketches:
            fields["reply_sketch"] = [reply.sketch for reply in replies]
        if any(reply.alternatives for reply in replies):
            fields["alternatives"] = [reply.alternatives for reply in replies]
        if batch.explains:
            fields["plan"] = [reply.plan for reply in replies]
            drafts = [reply.draft for reply in replies]
            fields["draft"] = [
                d and {"text": d.text, "evidence": _evidence_fields(d)} for d in drafts
            ]
        return Output([reply.text for reply in replies] if batch.writes else None, **fields)

    def _load_beam_block_list(self) -> Any:
        block_list = super()._load_beam_block_list()
        self.built.model.writer.blocked = [tuple(n) for _, each in block_list.items() for n in each]
        return block_list

    def candidate_losses(
        self, context: Context, evidence: Sequence[Piece], candidates: Sequence[str]
    ) -> Loss:
        return self.model.score(context, evidence, candidates)

    def _record_replies(self, replies: Sequence[Generation]) -> None:
        self.record_perplexity([reply.loss for reply in replies])
        settings = self.model.settings
        loops = self.model.architecture.dual_learning and settings.dual_iterations
        if loops and settings.knowledge_mode == "selected":
            self.record_local_metric(
                "reselected", AverageMetric.many([r.reselected for r in replies])
            )


def _evidence_fields(reply: Generation) -> list[EvidenceField]:
    return [EvidenceField.of(item) for item in reply.evidence]
