"""A prompted chat model as a ParlAI agent."""

import time
from pathlib import Path
from typing import Any

from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils.misc import warn_once

from kgdg_agents.agents.chatting import read_knowledge
from kgdg_agents.agents.flags.device import choose_device
from kgdg_agents.agents.host.untrained import UntrainedAgent
from kgdg_agents.agents.messages import clean
from kgdg_agents.agents.prompted import flags, prompt
from kgdg_agents.agents.prompted.journal import Journal
from kgdg_agents.agents.prompted.local import LocalChat
from kgdg_agents.agents.prompted.remote import RemoteChat
from kgdg_agents.dialogue import Example, Piece
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.files.reasoning import without_reasoning


class PromptedAgent(UntrainedAgent):
    """A chat model that is shown a turn's knowledge and history, and is not trained."""

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        flags.add_prompted_flags(parser)
        return super().add_cmdline_args(parser, partial_opt)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        if shared:
            self._document, self._journal, self._chat = shared["prompted"]
        else:
            with as_command_error():
                flags.check_prompted_flags(opt)
                self._document, self._journal = read_knowledge(opt), _journal_for(opt)
                self._chat = _chat_for(opt)
        self.conversation.replace_document(self._document)

    def share(self) -> dict[str, Any]:
        return super().share() | {"prompted": (self._document, self._journal, self._chat)}

    def reply_to(self, example: Example) -> dict[str, Any]:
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
            text = clean(self._chat.complete(messages))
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
