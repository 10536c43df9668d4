"""The base of the baselines, which reply one turn at a time and learn nothing."""

import time
from abc import abstractmethod
from typing import Any

from parlai.core.agents import Agent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from kgdg_agents.agents.flags.shared import adjust_stock_teachers, is_train_model
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.host.scoring import add_metric_flags, missing_metrics, scorer_for
from kgdg_agents.agents.host.stock_messages import is_told_to_flatten, refuse_gold_in_text
from kgdg_agents.agents.messages import read_gold, read_labels
from kgdg_agents.dialogue import Example
from kgdg_agents.errors import InputError, as_command_error


class UntrainedAgent(Agent):
    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        add_metric_flags(parser, partial_opt or Opt())
        adjust_stock_teachers(parser)
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        self.id = type(self).__name__.removesuffix("Agent")
        self.conversation = Conversation((), -1, is_told_to_flatten(opt))
        with as_command_error():
            if is_train_model(opt):
                raise InputError(f"-m {opt['model']} has nothing to learn. Use eval_model.")
            self._scorer = shared["scorer"] if shared else scorer_for(opt)

    @abstractmethod
    def reply_to(self, example: Example) -> dict[str, Any]:
        """The fields of the reply. The example has no reference."""

    def share(self) -> dict[str, Any]:
        return super().share() | {"scorer": self._scorer}

    def reset(self) -> None:
        super().reset()
        self.conversation.reset()

    def act(self) -> Message:
        message = Message(self.observation or {})
        reply = Message(id=self.getID(), episode_done=False)
        if message.is_padding():
            return reply
        # At the end of its input, `interactive` sends one last message with no text.
        if "text" in message:
            with as_command_error():
                self._answer(message, reply)
        if message.get("episode_done"):
            self.conversation.reset()
        return reply

    def _answer(self, message: Message, reply: Message) -> None:
        refuse_gold_in_text(message, self.opt)
        start = time.perf_counter()
        self.conversation.update_history(message)
        context = self.conversation.context()
        try:
            reply.update(self.reply_to(Example(context, gold=read_gold(message, context.pool))))
        except InputError as error:
            turn = message.get("example_id") or f"{message['text']!r:.60}"
            raise InputError(f"At the turn {turn}: {error}") from error
        reply.setdefault("seconds", time.perf_counter() - start)
        metrics = reply.setdefault("metrics", {})
        metrics.update(missing_metrics(self._scorer, message, context.pool, reply))
        self.conversation.add_reply(next(iter(read_labels(message)), reply["text"]))
        if reply.get("evidence"):
            self.conversation.cite(reply["evidence"][0].evidence())
