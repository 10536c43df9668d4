"""A prompted chat model as a ParlAI agent, with its flags and its saved replies."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils.misc import warn_once

from kgdg_agents.agents import chatting
from kgdg_agents.agents.chatting import Chatting
from kgdg_agents.agents.flags.device import choose_device
from kgdg_agents.agents.flags.shared import KNOWLEDGE_PATH_HELP, require
from kgdg_agents.agents.host import terminal
from kgdg_agents.agents.host.untrained import UntrainedAgent
from kgdg_agents.agents.messages import clean
from kgdg_agents.agents.prompted import prompt
from kgdg_agents.agents.prompted.chat_models import KEY_VARIABLE, LocalChat, RemoteChat
from kgdg_agents.chat.index import Index, default_encoder
from kgdg_agents.chat.pipeline import Written
from kgdg_agents.dialogue import Example, Piece
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.files.reasoning import without_reasoning
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.runtime import int8

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_REPLY_FILE = "kgdg-runs/prompted.replies"
_JOURNAL_FORMAT = 1


class PromptedAgent(Chatting, UntrainedAgent):
    """A chat model that is shown a turn's knowledge and history, and is not trained."""

    kind, is_general = "prompted", True

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        _add_flags(parser)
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
                _check_flags(opt)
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


def _journal_for(opt: Opt) -> "Journal | None":
    if opt.get("interactive_mode") or str(opt["reply_file"]) == "none":
        return None
    beside = opt.get("world_logs") and Path(opt["world_logs"]).with_suffix(".replies")
    return Journal(Path(opt["reply_file"] or beside or DEFAULT_REPLY_FILE).expanduser())


def _add_flags(parser: ParlaiParser) -> None:
    add = parser.add_argument_group("Prompted model").add_argument
    add(
        "--chat-model",
        default=DEFAULT_MODEL,
        help="A Hugging Face chat model or its folder, or the model's name at --chat-url.",
    )
    add(
        "--prompt",
        default=prompt.DEFAULT,
        help="The system message, in which {knowledge} and {topic} are filled in.",
    )
    add(
        "--knowledge-mode",
        choices=["pool", "gold", "none"],
        default="pool",
        help="Show the turn's whole pool, the corpus's answer, or nothing.",
    )
    add("--knowledge-path", type="nonestr", default=None, help=KNOWLEDGE_PATH_HELP)
    add(
        "--knowledge-words",
        type=int,
        default=2500,
        help="A longer pool is cut to its closest sentences by TF-IDF.",
    )
    add("--history-size", type=int, default=16, help="The most turns that the model reads.")
    add("--reply-tokens", type=int, default=96, help="The most tokens, with any reasoning.")
    add(
        "--reply-file",
        default=None,
        help="Keeps an evaluation's replies, so that a second try asks only for the rest. By "
        f"default beside --world-logs, or else {DEFAULT_REPLY_FILE}. `none` keeps none.",
    )
    add("--precision", choices=["fp32", "bf16"], default="fp32", help="For a local model.")
    add("--no-cuda", action="store_true", help="Run a local model on the CPU.")

    add = parser.add_argument_group("Prompted model at an address").add_argument
    add(
        "--chat-url",
        type="nonestr",
        default=None,
        help=f"Such as http://localhost:8000/v1. It is sent the key in {KEY_VARIABLE}, if any.",
    )
    add(
        "--chat-options",
        default="{}",
        help="A JSON object that joins each request. null removes a field, such as temperature.",
    )
    add("--chat-timeout", type=float, default=120.0, help="Seconds to wait for a reply.")
    add("--chat-retries", type=int, default=6, help="Tries after a timeout or a busy server.")


def _check_flags(opt: Opt) -> None:
    if opt.get("model_file"):  # Its flags could name any address, which would be sent the key.
        raise InputError("A prompted model has no model file. Leave out -mf, and see --chat-model.")
    for name in ("knowledge_words", "history_size", "reply_tokens", "chat_timeout"):
        require(opt, name, lambda value: value > 0, "a number above 0")
    require(opt, "chat_retries", lambda value: value >= 0, "0 or more")
    if prompt.KNOWLEDGE not in opt["prompt"] and opt["knowledge_mode"] != "none":
        raise InputError(
            f"--prompt has no {prompt.KNOWLEDGE}, so the model would see none. Add it, or give "
            '--knowledge-mode none. For a prompt in a file, write --prompt "$(cat FILE)".'
        )
    if opt["chat_options"] != "{}" and not opt["chat_url"]:
        raise InputError("--chat-options is for a model at --chat-url. Add that, or leave it out.")


class Journal:
    """Saves each reply as it arrives, under a hash of its request. ParlAI logs only at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._replies: dict[str, dict[str, Any]] = {}
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            lines = path.read_bytes().splitlines()
        for line in filter(None, lines):
            self._read(line)

    def find(self, request: object) -> dict[str, Any] | None:
        return self._replies.get(_digest(request))

    def add(self, request: object, text: str, seconds: float) -> None:
        record = {
            "format": _JOURNAL_FORMAT,
            "request": _digest(request),
            "text": text,
            "seconds": seconds,
        }
        with self._explained(), self.path.open("a", encoding="utf-8") as file:
            # The break comes first, so that a line which a kill cut short spoils no other.
            file.write(f"\n{json.dumps(record)}")

    def _read(self, line: bytes) -> None:
        start = b'{"format": '
        if not (line.startswith(start) or start.startswith(line)):
            raise InputError(
                f"{self.path} is not a file of saved replies. Give another --reply-file."
            )
        with suppress(json.JSONDecodeError):
            match json.loads(line):
                case {"format": 1, "request": str(name), "text": str(text), "seconds": seconds}:
                    self._replies[name] = {"text": text, "seconds": seconds}
                case _:
                    raise InputError(
                        f"{self.path} is of another kind, or from a newer kgdg-agents. "
                        "Give another --reply-file."
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot keep replies in {self.path}: {error.strerror}. Give another --reply-file."
            ) from error


def _digest(request: object) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
