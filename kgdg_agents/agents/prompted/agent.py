"""A prompted chat model as a ParlAI agent."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils.misc import warn_once

from kgdg_agents.agents import chatting
from kgdg_agents.agents.chatting import Chatting
from kgdg_agents.agents.flags.device import choose_device
from kgdg_agents.agents.host import terminal
from kgdg_agents.agents.host.untrained import UntrainedAgent
from kgdg_agents.agents.messages import clean
from kgdg_agents.agents.prompted import flags, prompt
from kgdg_agents.agents.prompted.journal import Journal
from kgdg_agents.agents.prompted.local import LocalChat
from kgdg_agents.agents.prompted.remote import RemoteChat
from kgdg_agents.chat.index import Index, default_encoder
from kgdg_agents.chat.pipeline import Written
from kgdg_agents.dialogue import Example, Piece
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.files.reasoning import without_reasoning
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.runtime import int8


class PromptedAgent(Chatting, UntrainedAgent):
    """A chat model that is shown a turn's knowledge and history, and is not trained."""

    kind, is_general = "prompted", True

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        flags.add_prompted_flags(parser)
        chatting.add_chat_flags(parser)
        terminal.show_in_a_chat(parser, partial_opt or Opt(), "evidence,nearest,verified")
        return super().add_cmdline_args(parser, partial_opt)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        with as_command_error():
            self.options = chatting.options_of(opt)
            if shared:
                self.index, self.cross_encoders, self._journal, self._chat = shared["prompted"]
            else:
                flags.check_prompted_flags(opt)
                knowledge, self._journal = chatting.read_knowledge(opt), _journal_for(opt)
                self._chat = _chat_for(opt)
                self.start_chatting(knowledge, "cpu", int8.is_available())
        self.conversation.replace_document(self.index.pieces)

    def share(self) -> dict[str, Any]:
        own = self.index, self.cross_encoders, self._journal, self._chat
        return super().share() | {"prompted": own}

    def sentence_encoder(self) -> SentenceEncoder | None:
        searches = self.searches_documents or self.options.evidence_threshold is not None
        return default_encoder() if searches and self.opt["knowledge_mode"] == "pool" else None

    def new_index(self, pieces: tuple[Piece, ...]) -> Index:
        """With no search, the pieces are only shown to the model."""
        return super().new_index(pieces) if self.sentence_encoder() else Index(pieces, None)

    def count_tokens(self, text: str) -> int:
        """Words, since a model at an address has no tokenizer here."""
        return len(text.split())

    def reply_to(self, example: Example) -> dict[str, Any]:
        if not self.sentence_encoder():
            return self._write(example)
        request = self.request(example, self.index, self.options, pin=None)
        return chatting.as_message(self.answer([request], explains=False)[0])

    def write(self, examples: Sequence[Example], explains: bool) -> list[Written]:
        return [Written(fields["text"], (), fields) for fields in map(self._write, examples)]

    def _write(self, example: Example) -> dict[str, Any]:
        opt, context = self.opt, example.context
        if opt["knowledge_mode"] == "pool":
            shown = prompt.within(context, opt["knowledge_words"])
            fields: dict[str, Any] = {"metrics": {"ktrunc": AverageMetric(shown != context.pool)}}
        else:
            shown, fields = _gold(example) if opt["knowledge_mode"] == "gold" else (), {}
        messages = prompt.messages_for(opt["prompt"], context, shown, opt["history_size"])
        return fields | self._complete(messages)

    def _complete(self, messages: prompt.Messages) -> dict[str, Any]:
        journal, request = self._journal, [self._chat.settings, messages]
        if journal and (kept := journal.find(request)):
            warn_once(f"Reusing the replies in {journal.path}. Remove it to ask for new ones.")
            # Earlier releases kept some replies with their reasoning.
            return kept | {"text": without_reasoning(kept["text"])}
        start = time.perf_counter()
        try:
            text = self._chat.complete(messages).strip()
            text = text if self.opt.get("interactive_mode") else clean(text)
        except InputError as error:
            if not journal:
                raise
            raise InputError(
                f"{error}\nFinished replies are in {journal.path}. Run this again to go on."
            ) from error
        seconds = time.perf_counter() - start
        if journal and text:
            journal.add(request, text, seconds)
        return {"text": text, "seconds": seconds}


def _gold(example: Example) -> tuple[Piece, ...]:
    if example.gold is None:
        raise InputError("--knowledge-mode gold needs a task that marks gold. Leave it out.")
    return example.gold


def _chat_for(opt: Opt) -> LocalChat | RemoteChat:
    name, tokens = opt["chat_model"], opt["reply_tokens"]
    if url := opt["chat_url"]:
        waits = opt["chat_timeout"], opt["chat_retries"]
        return RemoteChat(name, tokens, url, opt["chat_options"], *waits)
    return LocalChat(name, tokens, opt["precision"] == "bf16", choose_device(opt))


def _journal_for(opt: Opt) -> Journal | None:
    if opt.get("interactive_mode") or str(opt["reply_file"]) == "none":
        return None
    beside = opt.get("world_logs") and Path(opt["world_logs"]).with_suffix(".replies")
    return Journal(Path(opt["reply_file"] or beside or flags.DEFAULT_REPLY_FILE).expanduser())
