"""The Python interface: `load` a model, open a chat, and ask it for replies."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Any
from warnings import warn

from parlai.core.message import Message

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.host.loading import load_agent
from kgdg_agents.agents.messages import clean
from kgdg_agents.answering.brief import Origin
from kgdg_agents.answering.document import Document
from kgdg_agents.dialogue import Evidence, Piece, Turn
from kgdg_agents.errors import CommandError, InputError
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes, Place

Knowledge = str | os.PathLike[str] | Sequence[str | Piece | Mapping[str, Any]]


@dataclass(frozen=True)
class Draft:
    """ConDDL's first reply and its evidence, before the dual loop chose again."""

    text: str
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Reply:
    text: str
    evidence: tuple[Evidence, ...]
    # Who wrote the text: the "model", its evidence ("quote"), or you ("fallback").
    origin: Origin
    # DcDial's probability of using knowledge.
    gate: float | None = None
    # For each of ConDDL's diffusion steps, each position's likeliest token and its probability.
    plan: tuple[tuple[tuple[str, float], ...], ...] = ()
    draft: Draft | None = None
    # Where the knowledge does not answer: the passages that come closest.
    nearest: tuple[Evidence, ...] = ()
    # What ConDDL wrote the text from, with ___ for each gap. None where it wrote from no sketch.
    sketch: str | None = None


class Chat:
    """One conversation, with its own history and knowledge. `Bot.chat` makes it."""

    def __init__(self, agent: GroundedAgent, lock: RLock) -> None:
        self._agent, self._lock = agent, lock

    @property
    def knowledge(self) -> tuple[Piece, ...]:
        """Assign to it to replace the knowledge. The history stays."""
        return self._agent.history.document

    @knowledge.setter
    def knowledge(self, knowledge: Knowledge) -> None:
        if isinstance(knowledge, str) and _names_a_file(knowledge):
            raise InputError(
                f"The knowledge {knowledge!r} looks like a path, but a string is read as text. "
                f"Give Path({knowledge!r}), or put the text in a list."
            )
        is_listed = isinstance(knowledge, list | tuple) and knowledge
        if is_listed and all(isinstance(i, str) and os.path.isfile(i) for i in is_listed):
            raise InputError("The knowledge lists files, not sentences. Give their folder's Path.")
        notes = Notes()
        pieces = read_given(knowledge, notes)
        for note in notes:
            warn(note, stacklevel=2)
        if document := self._agent.new_document(pieces):
            document.prepare()  # Before the lock, so that other chats go on meanwhile.
        self._take(document)

    def reply(
        self,
        text: str,
        *,
        pin: str | Piece | Evidence | None = None,
        keywords: Sequence[str] = (),
        sketch: str | None = None,
        strict: bool | None = None,
    ) -> Reply:
        """`pin` is the piece or evidence to reply from. `strict` overrules the chat's, once.

        `sketch` holds words of the reply, with ___ for each gap of any length.
        """
        with self._lock, _as_input_error():
            self._observe(text, pin, keywords, sketch, strict)
            return _reply(self._agent.act())

    def reset(self) -> None:
        """Forget what was said. The knowledge stays."""
        with self._lock:
            self._agent.reset()

    def _observe(
        self,
        text: str,
        pin: object,
        keywords: Sequence[str],
        sketch: str | None,
        strict: bool | None,
    ) -> Message:
        if not isinstance(text, str):
            raise InputError(f"The message is a {type(text).__name__}. Give a string.")
        if isinstance(pin, Piece | Evidence):
            pin = {"text": pin.text, "title": pin.title, "source": pin.source}
        message = {
            "text": as_text(clean(text), Place(Path("message"))),
            # Without this, a message that spells one of ParlAI's markers would act as one.
            "text_lines": [{"speaker": "partner"}],
            "pinned": pin,
            "keywords": keywords,
            "sketch": sketch,
            "explain": True,
            "episode_done": False,
        }
        options = self._agent.options
        self._agent.options = options if strict is None else replace(options, strict=strict)
        try:
            with _as_input_error():
                return self._agent.observe(message)
        finally:
            self._agent.options = options

    def _take(self, document: Document | None) -> None:
        with self._lock:
            self._agent.take_document(document)

    def _resume(self, said: Sequence[tuple[str, bool]]) -> None:
        """Each text comes with whether the bot said it."""
        place = Place(Path("history"))
        turns = [Turn(text, by_bot) for raw, by_bot in said if (text := as_text(clean(raw), place))]
        with self._lock:
            self._agent.resume(turns)


class Bot:
    """A loaded model. Its chats may be used from any thread, and take turns at the model."""

    def __init__(self, agent: GroundedAgent) -> None:
        self._agent, self._lock = agent, RLock()

    @property
    def kind(self) -> str:
        """Which model it is: "conddl" or "dcdial"."""
        return self._agent.kind

    @property
    def takes_keywords(self) -> bool:
        return self._agent.takes_keywords

    @property
    def takes_sketches(self) -> bool:
        return self._agent.takes_sketches

    def chat(
        self,
        knowledge: Knowledge | None = None,
        *,
        evidence_threshold: float | None = None,
        fallback_reply: str | None = None,
        strict: bool | None = None,
    ) -> Chat:
        """What is left out is as `load` had it."""
        given: dict[str, Any] = {
            "evidence_threshold": evidence_threshold,
            "fallback_reply": fallback_reply,
            "strict": strict,
        }
        with self._lock:
            agent = self._agent.clone()
        chosen = {name: value for name, value in given.items() if value is not None}
        agent.options = replace(agent.options, **chosen)
        chat = Chat(agent, self._lock)
        if knowledge is not None:
            chat.knowledge = knowledge
        return chat


def load(model_file: str | os.PathLike[str], **flags: Any) -> Bot:
    """Flags are those of `parlai interactive`, as in `load(path, num_samples=4)`."""
    if not isinstance(model_file, str | os.PathLike):
        raise InputError(f"The model file is {model_file!r}. Give its path.")
    for name, value in flags.items():
        if isinstance(value, list | tuple | set | dict):
            raise InputError(f"`{name}` is a {type(value).__name__}. Give one string or number.")
    arguments = [f"--{name.replace('_', '-')}={v}" for name, v in flags.items() if v is not None]
    with _as_input_error():
        return Bot(load_agent(os.fspath(model_file), arguments))


@contextmanager
def _as_input_error() -> Iterator[None]:
    """An error that ends a command should not end a caller's program."""
    try:
        yield
    except CommandError as error:
        raise InputError(str(error)) from None


def _reply_together(chats: Sequence[Chat], observed: Sequence[Message]) -> list[Reply]:
    """One batch, for different chats of one bot that have each observed a message."""
    with _as_input_error():
        replies = chats[0]._agent.batch_act(list(observed))
    for chat, reply in zip(chats, replies, strict=True):
        chat._agent.self_observe(reply)
    return list(map(_reply, replies))


def _names_a_file(text: str) -> bool:
    is_one_word = len(text.split()) == 1
    return os.path.exists(text) or (is_one_word and Path(text).suffix[1:].isalpha())


def _reply(message: Mapping[str, Any]) -> Reply:
    def evidence(holder: Mapping[str, Any], name: str = "evidence") -> tuple[Evidence, ...]:
        return tuple(field.evidence() for field in holder.get(name, ()))

    draft = message.get("draft")
    return Reply(
        message["text"],
        evidence(message),
        message["origin"],
        message.get("gate"),
        message.get("plan") or (),
        Draft(draft["text"], evidence(draft)) if draft else None,
        evidence(message, "nearest"),
        message.get("reply_sketch"),
    )
