"""What all our agents do alike: start up, read messages, search and report."""

import copy
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from parlai.core.message import Message
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output
from parlai.core.torch_generator_agent import PPLMetric, TreeSearch

from kgdg_agents.agents import chatting, rankings
from kgdg_agents.agents.flags.shared import (
    add_shared_flags,
    check_shared_flags,
    is_train_model,
    noting_typed_flags,
    typed_flags,
)
from kgdg_agents.agents.flags.short_help import showing_main_flags
from kgdg_agents.agents.flags.speed import (
    add_speed_flags,
    choose_precision,
    fit_precision,
    recompute_layers,
    reduce_encoders,
    reduce_weights,
    replay_steps,
)
from kgdg_agents.agents.host import eval_loop, held_out, train_loop
from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.agents.host.dictionary import BackboneDictionary
from kgdg_agents.agents.host.flattening import is_told_to_flatten
from kgdg_agents.agents.host.gold_in_text import refuse_gold_in_text
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.host.saving import RunFiles, forget_saved_device, starting_file
from kgdg_agents.agents.host.scoring import add_metric_flags, missing_metrics, scorer_for
from kgdg_agents.agents.host.search import for_self_chat, tree_search
from kgdg_agents.agents.host.trainable import TrainableAgent
from kgdg_agents.agents.messages import EvidenceField, clean, read_gold, read_message
from kgdg_agents.answering import path
from kgdg_agents.answering.brief import Brief
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.pins import find_pinned
from kgdg_agents.answering.recalling import with_evidence
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.metrics.grounding import cites_gold
from kgdg_agents.metrics.perplexity import MEAN_PPL_TOKENS
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.models.backbones.pretrained import Role
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.decoding import Decoding, greedy
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.runtime.int8.store import keeping_graphs
from kgdg_agents.models.runtime.kernels import keep_freed_memory
from kgdg_agents.models.runtime.precision import autocast
from kgdg_agents.models.runtime.threads import lending_cores
from kgdg_agents.models.storage.building import Built
from kgdg_agents.models.tensors import read_together


class GroundedAgent(TrainableAgent):
    kind: ClassVar[str]
    # Names the default model folder.
    run_name: ClassVar[str]
    # The dataclass that a model file records, and those of its fields that name backbones.
    architecture_class: ClassVar[type]
    backbone_roles: ClassVar[Mapping[str, Role]]
    # Whether it has `candidate_losses`.
    ranks_candidates: ClassVar[bool] = False
    # Set by `prepare`.
    built: Built[Any]

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        known = partial_opt or Opt()
        with noting_typed_flags(parser):
            with showing_main_flags(parser, is_train_model(known)):
                super().add_cmdline_args(parser, partial_opt)
                add_shared_flags(parser, known, cls.run_name)
                if not is_train_model(known):
                    chatting.add_chat_flags(parser)
                add_speed_flags(parser)
                add_metric_flags(parser, known)
            cls.add_model_flags(parser)
        return parser

    @staticmethod
    @abstractmethod
    def add_model_flags(parser: ParlaiParser) -> None: ...

    @classmethod
    def upgrade_opt(cls, opt_from_disk: Opt) -> Opt:
        """A model that was saved before one of our flags existed gets that flag's default."""
        parser = ParlaiParser(add_parlai_args=False)
        add_speed_flags(parser)
        cls.add_model_flags(parser)
        for action in parser._actions:
            if action.dest != "help":
                opt_from_disk.setdefault(action.dest, action.default)
        return super().upgrade_opt(opt_from_disk)

    @staticmethod
    def dictionary_class() -> type[BackboneDictionary]:
        return BackboneDictionary

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        if shared is not None:
            # A clone starts from the knowledge of the flags, whatever its parent has now.
            self._first_document: Document | None = shared["document"]
            self._document = self._first_document
            self.options: Options = chatting.options_of(opt)
            self.built = shared["built"]
            self.judges: Judges = shared["judges"]
            self._scorer: Scorer = shared["scorer"]
            super().__init__(opt, shared)
            return
        self.opt = copy.deepcopy(opt)
        trains = is_train_model(opt)
        with as_command_error():
            check_shared_flags(self.opt, trains, self.ranks_candidates)
            forget_saved_device(self.opt)
            precision = choose_precision(self.opt, trains)
            self._scorer = scorer_for(self.opt)
            self.options = chatting.options_of(self.opt)
            self._document = None
            knowledge = chatting.read_knowledge(self.opt)
            self.run_files = RunFiles(self.opt, self.kind, trains)
            self.start_file = starting_file(self.opt)
            self.prepare(self.start_file, trains)
            self.data_record = DataRecord.read(self.start_file)
            self.opt["precision"] = fit_precision(precision, opt["precision"], self.build_model())
            super().__init__(self.opt)
        self._is_reduced = self.opt["precision"] != "fp32" and not hasattr(self, "optimizer")
        with as_command_error(), keeping_graphs(chatting.graph_store_of(self.opt)):
            if self._is_reduced:
                reduce_weights(self.model, self.opt["precision"])
            reduce_encoders(self.model, self.opt["precision"], trains=hasattr(self, "optimizer"))
        if self.use_cuda:
            # cuDNN plans attention anew for each shape, and few of our batches share one.
            torch.backends.cuda.enable_cudnn_sdp(False)
        elif not self.opt.get("interactive_mode"):
            keep_freed_memory()
        if self.opt["cuda_graphs"]:
            replay_steps(self.model)
        self.judges = chatting.judges_of(self.opt, str(next(self.model.parameters()).device))
        with as_command_error():
            self.replace_knowledge(knowledge)
        self._first_document = self._document
        if self.opt["gradient_checkpointing"]:
            recompute_layers(self.model)
        held_out.install()
        eval_loop.install()
        if trains:
            train_loop.install()
            # `train_model` makes one more agent from these flags, for its closing report.
            # That one must load the saved model, not the checkpoint that this run resumed.
            typed_flags(opt)["load_from_checkpoint"] = False

    @abstractmethod
    def prepare(self, model_file: Path | None, trains: bool) -> None:
        """Check the model's own flags and set `built`, before ParlAI asks for its parts."""

    @abstractmethod
    def reply_to(self, batch: Batch) -> Output | None:
        """The replies to `batch.examples`, with their evidence."""

    @abstractmethod
    def history_ids(self, context: Context) -> tuple[Sequence[int], int]:
        """The history that the model will read, and its length before any cut."""

    @abstractmethod
    def sentence_encoder(self) -> SentenceEncoder | None:
        """None for a model that reads no knowledge."""

    def candidate_losses(
        self, context: Context, evidence: Sequence[Piece], candidates: Sequence[str]
    ) -> Loss:
        """The loss that each would have as the reference, given the evidence of the reply."""
        raise NotImplementedError

    def build_model(self) -> Any:
        return self.built.model

    def model_contents(self) -> dict[str, Any]:
        return self.built.contents()

    @property
    def reads_passages(self) -> bool:
        return False

    @property
    def takes_keywords(self) -> bool:
        return False

    @property
    def takes_sketches(self) -> bool:
        return False

    def check_keywords(self, keywords: Sequence[str]) -> None:
        raise InputError("Keywords go into a plan, which only ConDDL makes. Leave them out.")

    def check_sketch(self, sketch: str) -> None:
        raise InputError("A sketch goes into a plan, which only ConDDL makes. Leave it out.")

    def share(self) -> dict[str, Any]:
        own = {"document": self._first_document, "scorer": self._scorer, "judges": self.judges}
        return super().share() | own | {"built": self.built}

    # Messages in.

    def build_history(self) -> Conversation:
        document = self._document.pieces if self._document else ()
        return Conversation(document, self.histsz, is_told_to_flatten(self.opt))

    def new_document(self, pieces: tuple[Piece, ...]) -> Document | None:
        """One that is not indexed yet. Any clone of this agent can take it."""
        store = chatting.store_of(self.opt)
        document = Document(pieces, self.sentence_encoder(), store) if pieces else None
        if document:
            document.check_encoder()
        return document

    def replace_knowledge(self, pieces: tuple[Piece, ...]) -> None:
        """For this agent alone, and not its clones."""
        self.take_document(self.new_document(pieces))

    def take_document(self, document: Document | None) -> None:
        if document and self.opt.get("interactive_mode"):
            document.prepare()
            if self.searches_documents and len(document.persona) < len(document.pieces):
                self.judges.prepare()
        self._document = document
        self.history.replace_document(document.pieces if document else ())

    def resume(self, said: Sequence[Turn]) -> None:
        """Carry on from turns that were said elsewhere."""
        self.reset()
        self.history.resume(with_evidence(said, self._document) if self._document else said)

    @property
    def searches_documents(self) -> bool:
        """Whether knowledge of the person's own takes the whole reply path."""
        chosen = self.opt.get("whole_path")
        return bool(self.opt.get("interactive_mode")) if chosen is None else chosen

    def _brief(self, message: Message, context: Context) -> Brief:
        """A corpus's pool goes to the model whole, as in training, unless a flag or a pin says."""
        if "labels" in message:
            return Brief(context)
        document, pinned = self._document, message.get("pinned")
        is_whole = self.searches_documents and bool(document or self.opt.get("whole_path"))
        options = replace(self.options, whole_path=is_whole)
        if options == Options(whole_path=False) and pinned is None:
            return Brief(context)
        if document is None or document.pieces is not context.pool:
            document = Document(context.pool, self.sentence_encoder())
        places = [] if pinned is None else find_pinned(pinned, context.pool)
        self.stop_training()
        return path.prepare(document, context, options, self.judges, places, self.reads_passages)

    def vectorize(self, obs: Message, history: Conversation, **_: Any) -> Message:
        """Attach the example, and the vectors by which ParlAI sizes batches and counts cuts."""
        if not self.is_valid(obs):  # Dynamic batching ends when no message has a vector.
            return obs
        self._set_label_vec(obs, add_start=False, add_end=True, truncate=self.label_truncate)
        choice = obs.get("labels_choice", obs.get("eval_labels_choice"))
        keywords, sketch = chatting.read_keywords(obs), chatting.read_sketch(obs)
        context = replace(history.context(), keywords=keywords, sketch=sketch)
        reference = None if choice is None else clean(choice)
        gold, brief = read_gold(obs, context.pool), self._brief(obs, context)
        # Replies are finished by whichever agent runs the batch, so the message carries all.
        obs.force_set("brief", brief)
        obs.force_set("pool", context.pool)
        obs.force_set("example", Example(brief.context, reference, gold))
        kept, whole_length = self.history_ids(brief.context)
        obs.force_set("text_vec", torch.tensor(kept, dtype=torch.long))
        obs.force_set("context_original_length", whole_length)
        obs.force_set("context_truncate_rate", whole_length > len(kept))
        obs.force_set("context_truncated_length", whole_length - len(kept))
        return obs

    def observe(self, observation: Message) -> Message:
        with as_command_error():
            # Checked first, so that a refused message leaves no trace in the history.
            refuse_gold_in_text(observation, self.opt)
            if keywords := chatting.read_keywords(observation):
                self.check_keywords(keywords)
            if sketch := chatting.read_sketch(observation):
                self.check_sketch(sketch)
            if observation.get("pinned") is not None:
                brought = read_message(observation, opens_episode=False).pool
                pool = self.history.pool if brought is None else brought + self.history.document
                find_pinned(observation["pinned"], pool)
            start = time.perf_counter()
            observed = super().observe(observation)
        observed.force_set("seconds_to_read", time.perf_counter() - start)
        return observed

    def is_valid(self, obs: Message) -> bool:
        # At the end of its input, `interactive` sends one last message with no text.
        return super().is_valid(obs) and "text" in obs

    def batchify(self, obs_batch: list[Message], sort: bool = False) -> Batch:
        batch = super().batchify(obs_batch)
        batch.examples = [obs["example"] for obs in obs_batch if self.is_valid(obs)]
        batch.explains = any(obs.get("explain") for obs in obs_batch)
        is_open = any(self.is_valid(obs) and not obs["brief"].settled for obs in obs_batch)
        batch.writes = is_open and not self.skip_generation
        return batch

    def self_observe(self, self_message: Message | None) -> None:
        super().self_observe(Message({"text": "", **(self_message or {})}))
        cited = (self_message or {}).get("evidence")
        if cited and isinstance(cited[0], EvidenceField):
            self.history.cite(cited[0].evidence())

    # Replies out.

    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.batchsize:
            return None
        self.stop_training()
        return self.reply_to(batch)

    def batch_act(self, observations: list[Message]) -> list[Message]:
        if self.saved_replies:
            return self.saved_replies.act(observations, self._batch_act)
        return self._batch_act(observations)

    def _batch_act(self, observations: list[Message]) -> list[Message]:
        start = time.perf_counter()
        replies = super().batch_act(observations)
        if not self.is_training:
            pairs = [p for p in zip(observations, replies, strict=True) if self.is_valid(p[0])]
            share = (time.perf_counter() - start) / max(len(pairs), 1)
            for message, reply in pairs:
                self._complete(reply, message, share + message.get("seconds_to_read", 0))
        return replies

    def _complete(self, reply: Message, message: Message, seconds_so_far: float) -> None:
        # A log has only the teacher's pool, so places in a document of ours would name nothing.
        is_unranked = self.searches_documents or self._document is not None
        rankings.add_pool_ranking(reply, message, is_unranked)
        if self.rank_candidates:
            with torch.no_grad(), self.in_precision():
                rankings.add_candidate_ranking(reply, message, self.candidate_losses)
        with as_command_error():
            start = time.perf_counter()
            chatting.finish(reply, message["brief"], self.judges, self.skip_generation)
            reply["seconds"] = seconds_so_far + time.perf_counter() - start
            scores = missing_metrics(self._scorer, message, message["pool"], reply)
        reply.setdefault("metrics", {}).update(scores)
        if "empty_pool" in reply["metrics"]:  # After a search, the model saw only what was found.
            reply["metrics"]["empty_pool"] = AverageMetric(not message["pool"])

    def search(self, decoding: Decoding, generators: Sequence[torch.Generator]) -> list[list[int]]:
        blocks_more = self.beam_context_block_ngram > 0 or any(self.beam_block_list.items())
        if self.opt["inference"] == "greedy" and not blocks_more:
            # ParlAI's own costs more for each token. It keeps the last place for the end token.
            limit = self.label_truncate - 1
            return greedy(decoding, limit, self.beam_min_length, self.beam_block_ngram)
        if self.opt.get("selfchat_task"):
            generators = for_self_chat(generators, self.history.episodes_begun)
        return tree_search(
            decoding, generators, self._new_search, self.label_truncate, self.temperature
        )

    def stop_training(self) -> None:
        if self.model.training:  # Visiting every module takes milliseconds.
            self.model.eval()

    def in_precision(self) -> AbstractContextManager[object]:
        if self.opt["precision"] == "int8":
            return lending_cores()
        return autocast(self.opt["precision"] == "bf16", next(self.model.parameters()).device)

    def _new_search(self) -> TreeSearch:
        search = self._treesearch_factory("cpu").set_block_list(self.beam_block_list)
        search.min_length = self.beam_min_length  # ParlAI ignores it in greedy search.
        return search

    def _load_beam_block_list(self) -> Any:
        block_list = super()._load_beam_block_list()
        # Inside a sentence, a word's first token includes the space before it.
        for phrase in list(block_list._phrases):
            block_list._add_literal(" " + phrase)
        return block_list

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
