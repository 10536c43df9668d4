"""What all our agents do alike: start up, read messages, reply and report."""

import copy
import json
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

from kgdg_agents.agents import chatting
from kgdg_agents.agents.flags.shared import (
    add_shared_flags,
    check_shared_flags,
    declared_flags,
    flag,
    is_train_model,
    note_typed_flags,
    typed_flags,
)
from kgdg_agents.agents.flags.short_help import showing_main_flags
from kgdg_agents.agents.flags.speed import (
    add_speed_flags,
    choose_precision,
    fit_precision,
    speed_up,
)
from kgdg_agents.agents.host import eval_loop, held_out, train_loop
from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.agents.host.dictionary import BackboneDictionary
from kgdg_agents.agents.host.generating import Generating
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.host.saving import RunFiles, check_resumed_flags, starting_file
from kgdg_agents.agents.host.scoring import add_metric_flags, missing_metrics, scorer_for
from kgdg_agents.agents.host.stock_messages import is_told_to_flatten, refuse_gold_in_text
from kgdg_agents.agents.host.trainable import TrainableAgent
from kgdg_agents.agents.messages import EvidenceField, clean, read_gold, read_message
from kgdg_agents.agents.reporting import Reporting, add_candidate_ranking, add_pool_ranking
from kgdg_agents.chat.browse import find_pinned
from kgdg_agents.chat.pipeline import Options, Written
from kgdg_agents.dialogue import Context, Example, Piece
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.models.backbones.pretrained import Role
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.runtime.int8.store import keeping_graphs
from kgdg_agents.models.runtime.precision import autocast
from kgdg_agents.models.runtime.threads import lending_cores
from kgdg_agents.models.storage.building import Built


class GroundedAgent(chatting.Chatting, Reporting, Generating, TrainableAgent):
    """The base of ConDDL's and DcDial's agents. ParlAI calls most of these methods.

    Every message goes from `observe` to `vectorize`, which makes its `Example`, and then to
    `batch_act`. From there it takes one of three ways:

    - With `labels`, it goes to `train_step` in `host/trainable.py`, and on to the model agent's
      `compute_loss`.
    - In an evaluation, it goes to `eval_step`, and on to the model agent's `reply_to`.
    - In a chat, it goes to `answer` in `chatting.py`, and through `chat/pipeline.py`. That calls
      `write`, which takes the evaluation's way. `Chat.reply` in `api.py` starts at `answer`.
    """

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
        note_typed_flags(parser)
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
            precision = choose_precision(self.opt, trains)
            self._scorer = scorer_for(self.opt)
            self.options = chatting.options_of(self.opt)
            knowledge = chatting.read_knowledge(self.opt)
            self.run_files = RunFiles(self.opt, self.kind, trains)
            self.start_file = starting_file(self.opt)
            if trains:
                self._check_flags_of_subclass()
            self.prepare(self.start_file, trains)
            self.data_record = DataRecord.read(self.start_file)
            self.opt["precision"] = fit_precision(precision, opt["precision"], self.build_model())
            super().__init__(self.opt)
            with keeping_graphs(chatting.graph_store_of(self.opt)):
                speed_up(self.model, self.opt, learns=hasattr(self, "optimizer"))
            device = str(next(self.model.parameters()).device)
            self.start_chatting(knowledge, device, in_int8=self.opt["precision"] == "int8")
        self.history.replace_document(self.index.pieces)
        held_out.install()
        eval_loop.install()
        if trains:
            train_loop.install()
            # `train_model` makes one more agent from these flags, for its closing report.
            # That one must load the saved model, not the checkpoint that this run resumed.
            typed_flags(opt)["load_from_checkpoint"] = False

    def _check_flags_of_subclass(self) -> None:
        """Refuses to resume under other values of the flags that a user's class adds."""
        ours = next(c for c in type(self).__mro__ if c.__module__.startswith("kgdg_agents."))
        if ours is type(self):
            return
        declared, known = (declared_flags(each, self.opt) for each in (type(self), ours))
        # ParlAI lets a class declare a name that is taken, such as --temperature.
        own = {
            n: a.default for n, a in declared.items() if n not in known or a.help != known[n].help
        }
        for name in own:
            try:
                json.dumps(self.opt.get(name))
            except TypeError as error:  # Now, and not at the first save.
                raise InputError(
                    f"{flag(name)} cannot be saved with the model: {error}. Declare it as text, "
                    "a number or a bool, and convert it in your class."
                ) from error
        check_resumed_flags(self.opt, self.start_file, own, own)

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
        # A clone already has its index. Any other agent gets one later, once its model is built.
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
        # In a batch, a clone observes and its parent replies, so the message carries the pool.
        obs.force_set("pool", context.pool)
        if "labels" not in obs:
            request = self.request(example, self.index, self.options, obs.get("pinned"))
            if request.pinned or request.options != Options(whole_path=False):
                obs.force_set("request", request)
        return self._with_example(obs, example)

    def _with_example(self, obs: Message, example: Example) -> Message:
        """Adds the example, and the fields by which ParlAI sizes batches and counts truncation."""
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
        # ParlAI's `batch_act` leads to `reply_to`, and puts its output and metrics in messages.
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
        # A world log has only the teacher's pool, so a ranking that includes the user's documents
        # is left out.
        add_pool_ranking(reply, message, self.searches_documents or bool(self.index.pieces))
        if self.rank_candidates:
            with torch.no_grad(), self.in_precision():
                add_candidate_ranking(reply, message, self.candidate_losses)
        with as_command_error():
            scores = missing_metrics(self._scorer, message, message["pool"], reply)
        reply.setdefault("metrics", {}).update(scores)
        if "empty_pool" in reply["metrics"]:  # After a search, the model saw only what was found.
            reply["metrics"]["empty_pool"] = AverageMetric(not message["pool"])

    def stop_training(self) -> None:
        if self.model.training:  # Visiting every module takes milliseconds.
            self.model.eval()

    def in_precision(self) -> AbstractContextManager[object]:
        if self.opt["precision"] == "int8":
            return lending_cores()
        return autocast(self.opt["precision"] == "bf16", next(self.model.parameters()).device)
