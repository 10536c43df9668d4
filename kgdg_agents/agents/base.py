"""What all our agents do alike: start up, read messages, reply and report."""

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
from kgdg_agents.chat.browse import find_pinned
from kgdg_agents.chat.pipeline import Options, Written
from kgdg_agents.dialogue import Context, Example, Piece
from kgdg_agents.errors import as_command_error
from kgdg_agents.metrics.measures import cites_gold
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.metrics.statistics import MEAN_PPL_TOKENS
from kgdg_agents.models.backbones.pretrained import Role
from kgdg_agents.models.decoding import Decoding, greedy
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.runtime.int8.store import keeping_graphs
from kgdg_agents.models.runtime.kernels import keep_freed_memory
from kgdg_agents.models.runtime.precision import autocast
from kgdg_agents.models.runtime.threads import lending_cores
from kgdg_agents.models.storage.building import Built
from kgdg_agents.models.tensors import read_together


class GroundedAgent(chatting.Chatting, TrainableAgent):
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
            self.index, self.cross_encoders = shared["index"], shared["cross_encoders"]
            self.options = chatting.options_of(opt)
            self.built = shared["built"]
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
        device = str(next(self.model.parameters()).device)
        with as_command_error():
            self.start_chatting(knowledge, device, in_int8=self.opt["precision"] == "int8")
        self.history.replace_document(self.index.pieces)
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

    def candidate_losses(
        self, context: Context, evidence: Sequence[Piece], candidates: Sequence[str]
    ) -> Loss:
        """The loss that each would have as the reference, given the evidence of the reply."""
        raise NotImplementedError

    def build_model(self) -> Any:
        return self.built.model

    def model_contents(self) -> dict[str, Any]:
        return self.built.contents()

    def count_tokens(self, text: str) -> int:
        return len(self.dict.txt2vec(text))

    def share(self) -> dict[str, Any]:
        own = {"index": self.index, "cross_encoders": self.cross_encoders, "scorer": self._scorer}
        return super().share() | own | {"built": self.built}

    # Messages in.

    def build_history(self) -> Conversation:
        # A clone has its index by now. Any other agent makes it from the finished model.
        document = self.index.pieces if hasattr(self, "index") else ()
        return Conversation(document, self.histsz, is_told_to_flatten(self.opt))

    def vectorize(self, obs: Message, history: Conversation, **_: Any) -> Message:
        if not self.is_valid(obs):  # Dynamic batching ends when no message has a vector.
            return obs
        self._set_label_vec(obs, add_start=False, add_end=True, truncate=self.label_truncate)
        choice = obs.get("labels_choice", obs.get("eval_labels_choice"))
        context = replace(history.context(), **self.read_steering(obs))
        reference = None if choice is None else clean(choice)
        example = Example(context, reference, read_gold(obs, context.pool))
        # Replies are finished by whichever agent runs the batch, so the message carries all.
        obs.force_set("pool", context.pool)
        if "labels" not in obs:
            request = self.request(example, self.index, self.options, obs.get("pinned"))
            if request.pinned or request.options != Options(whole_path=False):
                obs.force_set("request", request)
        return self._with_example(obs, example)

    def _with_example(self, obs: Message, example: Example) -> Message:
        """And with the vectors by which ParlAI sizes batches and counts cuts."""
        obs.force_set("example", example)
        kept, whole_length = self.history_ids(example.context)
        obs.force_set("text_vec", torch.tensor(kept, dtype=torch.long))
        obs.force_set("context_original_length", whole_length)
        obs.force_set("context_truncate_rate", whole_length > len(kept))
        obs.force_set("context_truncated_length", whole_length - len(kept))
        return obs

    def observe(self, observation: Message) -> Message:
        with as_command_error():
            # Checked first, so that a refused message leaves no trace in the history.
            refuse_gold_in_text(observation, self.opt)
            self.read_steering(observation)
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
        batch.writes = not self.skip_generation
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
        replies = self._replies_to(observations)
        if not self.is_training:
            pairs = [p for p in zip(observations, replies, strict=True) if self.is_valid(p[0])]
            share = (time.perf_counter() - start) / max(len(pairs), 1)
            for message, reply in pairs:
                self._complete(reply, message, share + message.get("seconds_to_read", 0))
        return replies

    def _replies_to(self, observations: list[Message]) -> list[Message]:
        """A message with a request goes through a chat's pipeline, and any other to the model."""
        requests = {row: obs["request"] for row, obs in enumerate(observations) if "request" in obs}
        if not requests:
            return super().batch_act(observations)
        others = [obs for obs in observations if "request" not in obs]
        plain = iter(super().batch_act(others) if others else ())
        self.is_training = False
        explains = any(obs.get("explain") for obs in observations)
        with as_command_error():
            answers = iter(self.answer(list(requests.values()), explains))
        own = Message(id=self.getID(), episode_done=False)
        return [
            Message(own | chatting.as_message(next(answers))) if row in requests else next(plain)
            for row in range(len(observations))
        ]

    def write(self, examples: Sequence[Example], explains: bool) -> list[Written]:
        messages = [self._with_example(Message(text="", explain=explains), e) for e in examples]
        return [
            Written(r.get("text") or "", tuple(f.evidence() for f in r.get("evidence") or ()), r)
            for r in super().batch_act(messages)
        ]

    def _complete(self, reply: Message, message: Message, seconds: float) -> None:
        reply["seconds"] = seconds
        if self.skip_generation:  # A quotation would be scored as if it were the model's reply.
            reply.pop("text", None)
        elif reply.get("text") is not None:
            reply.setdefault("origin", "model")
        # A log has only the teacher's pool, so places in a document of ours would name nothing.
        is_unranked = self.searches_documents or bool(self.index.pieces)
        rankings.add_pool_ranking(reply, message, is_unranked)
        if self.rank_candidates:
            with torch.no_grad(), self.in_precision():
                rankings.add_candidate_ranking(reply, message, self.candidate_losses)
        with as_command_error():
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
