"""The Python interface: `load` a model, open a chat, and ask it for replies."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock, RLock
from typing import Any
from warnings import warn

from kgdg_agents.agents.chatting import Chatting, as_message
from kgdg_agents.agents.host.history import MOST_TURNS
from kgdg_agents.agents.loading import load_agent
from kgdg_agents.agents.messages import clean
from kgdg_agents.chat.index import PERSONA
from kgdg_agents.chat.persona import read_persona
from kgdg_agents.chat.pipeline import Answer, Options, Origin, Request
from kgdg_agents.chat.query import bounded
from kgdg_agents.dialogue import Context, Evidence, Example, File, Piece, Turn
from kgdg_agents.errors import CommandError, InputError
from kgdg_agents.files import limits
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.sources import read_as_one_of_many, read_given
from kgdg_agents.files.text import Notes, Place, escaped

Knowledge = str | os.PathLike[str] | Sequence[str | Piece | Mapping[str, Any]]
Persona = str | Sequence[str | Piece]
Pieces = tuple[Piece, ...]


@dataclass(frozen=True)
class Draft:
    """ConDDL's first reply and its evidence, before the dual loop chose again."""

    text: str
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Reply:
    text: str
    evidence: tuple[Evidence, ...]
    # Who wrote the text: the "model", its evidence ("quote"), you ("fallback") or we ("stock").
    origin: Origin
    # DcDial's probability of using knowledge.
    gate: float | None = None
    # For each of ConDDL's diffusion steps, each position's likeliest token and its probability.
    plan: tuple[tuple[tuple[str, float], ...], ...] = ()
    draft: Draft | None = None
    # The next best passages, or with a fallback the closest.
    nearest: tuple[Evidence, ...] = ()
    # The text, with ___ for what ConDDL was neither given nor had planned. None without a sketch.
    sketch: str | None = None
    # Whether the text is its evidence's own, or was found to follow from it.
    verified: bool = False
    # Sentences for the user: why the model's reply was replaced, and which words are missing.
    notes: tuple[str, ...] = ()
    # The keywords, or the words of the sketch, that the text lacks.
    dropped: tuple[str, ...] = ()
    # Whether the evidence was pinned, so that its score says nothing.
    pinned: bool = False


class Chat:
    """One conversation, with its own history and knowledge. `Bot.chat` makes it."""

    def __init__(self, agent: Chatting, lock: RLock, options: Options) -> None:
        self._agent, self._lock, self._options, self._index = agent, lock, options, agent.index
        self._changing = Lock()
        size = agent.opt["history_size"]
        self._turns: deque[Turn] = deque(maxlen=size if size > 0 else MOST_TURNS)

    @property
    def knowledge(self) -> tuple[Piece, ...]:
        """All pieces, a persona's too. Assign to it to replace the documents."""
        return self._index.pieces

    @knowledge.setter
    def knowledge(self, knowledge: Knowledge) -> None:
        self._change(self._with_documents, _read(knowledge))

    @property
    def persona(self) -> tuple[Piece, ...]:
        """Who the bot is. Assign to it to replace the persona. The documents and history stay."""
        index = self._index
        return tuple(index.pieces[at] for at in index.persona)

    @persona.setter
    def persona(self, persona: Persona) -> None:
        self._change(self._with_persona, read_persona(persona))

    @property
    def files(self) -> tuple[File, ...]:
        """The files that the knowledge was read from."""
        return tuple(dict.fromkeys(piece.file for piece in self.knowledge if piece.file))

    def add_files(self, *paths: str | os.PathLike[str]) -> None:
        """Adds files or folders to the knowledge. A file that the chat has is read anew."""
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError(f"The files are {paths!r:.80}. Give each path as an argument.")
        notes = Notes()
        pieces: Pieces = ()
        for path in paths:
            pieces = _joined(pieces, read_as_one_of_many(Path(path), notes))
        self._change(self._with_files, pieces)
        for note in notes:
            warn(note, stacklevel=2)

    def remove_file(self, file: File | str | os.PathLike[str]) -> None:
        """Takes one of `files`, or its name."""
        name = file.name if isinstance(file, File) else escaped(str(Path(file).expanduser()))
        self._change(lambda _: self._without_file(name), ())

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
        with self._lock:
            return _reply_together([self], [self._request(text, pin, keywords, sketch, strict)])[0]

    def reset(self) -> None:
        """Forget what was said. The knowledge stays."""
        with self._lock:
            self._turns.clear()

    def _request(
        self,
        text: str,
        pin: object,
        keywords: Sequence[str],
        sketch: str | None,
        strict: bool | None,
    ) -> Request:
        if not isinstance(text, str):
            raise InputError(f"The message is a {type(text).__name__}. Give a string.")
        if isinstance(pin, Piece | Evidence):
            pin = {"text": pin.text, "title": pin.title, "source": pin.source}
        steering = self._agent.read_steering({"keywords": keywords, "sketch": sketch})
        turns = (*self._turns, *self._as_turns([(text, False)], "message"))
        index = self._index  # Once, as another thread may replace it.
        context = Context(turns[-(self._turns.maxlen or 0) :], index.pieces, **steering)
        options = self._options if strict is None else replace(self._options, strict=strict)
        return self._agent.request(Example(context), index, options, pin)

    def _change(self, combine: Callable[[Pieces], Pieces], new: Pieces) -> None:
        """Replaces the knowledge by `combine(new)`. The server shares the `_with_` methods."""
        with self._changing:
            index = self._agent.new_index(combine(new))
            index.build(self._index)  # Before the bot's lock, so that other chats go on meanwhile.
            with self._lock:
                self._agent.prepare_for(index)
                self._index = index

    def _with_documents(self, new: Pieces) -> Pieces:
        # Knowledge that is a persona itself takes the place of the old one.
        if self._agent.new_index(new).persona:
            return new
        return new + tuple(piece for piece in self.knowledge if piece.source == PERSONA)

    def _with_text(self, new: Pieces) -> Pieces:
        """The new pieces replace those of the documents that came from no file."""
        return _joined(self._with_documents(new), tuple(p for p in self.knowledge if p.file))

    def _with_persona(self, new: Pieces) -> Pieces:
        old = set(self.persona)
        return tuple(piece for piece in self.knowledge if piece not in old) + new

    def _with_files(self, new: Pieces) -> Pieces:
        return _joined(self.knowledge, new)

    def _without_file(self, name: str) -> Pieces:
        kept = tuple(p for p in self.knowledge if not (p.file and p.file.name == name))
        if len(kept) == len(self.knowledge):
            raise InputError(f"The chat has no file named {name!r:.200}. Name one of its `files`.")
        return kept

    def _resume(self, said: Sequence[tuple[str, bool]]) -> None:
        """Each text comes with whether the bot said it."""
        turns = self._as_turns(said[-MOST_TURNS:], "history")
        with self._lock:
            known = {turn: turn for turn in self._turns}  # These still have their evidence.
            self._turns = deque((known.get(turn, turn) for turn in turns), self._turns.maxlen)

    def _as_turns(self, said: Sequence[tuple[str, bool]], name: str) -> list[Turn]:
        texts = ((as_text(clean(bounded(raw)), Place(Path(name))), by_bot) for raw, by_bot in said)
        return [Turn(text, by_bot, self.knowledge) for text, by_bot in texts if text]


class Bot:
    """A loaded model. Its chats may be used from any thread, and take turns at the model."""

    def __init__(self, agent: Chatting) -> None:
        self._agent, self._lock = agent, RLock()

    @property
    def kind(self) -> str:
        """Which model it is: "conddl", "dcdial" or "prompted"."""
        return self._agent.kind

    @property
    def is_persona_model(self) -> bool:
        """Whether it was trained on personas, and so takes plain text as its persona."""
        return self._agent.is_persona_model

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
        persona: Persona | None = None,
        evidence_threshold: float | None = None,
        fallback_reply: str | None = None,
        strict: bool | None = None,
    ) -> Chat:
        """Opens a chat. An argument that is left out keeps the value that `load` gave it."""
        given: dict[str, Any] = {
            "evidence_threshold": evidence_threshold,
            "fallback_reply": fallback_reply,
            "strict": strict,
        }
        chosen = {name: value for name, value in given.items() if value is not None}
        chat = Chat(self._agent, self._lock, replace(self._agent.options, **chosen))
        if knowledge is not None and persona is not None:
            chat._change(lambda both: both, _read(knowledge) + read_persona(persona))
        elif knowledge is not None:
            chat.knowledge = knowledge
        elif persona is not None:
            chat.persona = persona
        return chat


def load(model_file: str | os.PathLike[str], **flags: Any) -> Bot:
    """Flags are those of `parlai interactive`, as in `load(path, num_samples=4)`.

    `load("kgdg_agents/prompted", chat_model=...)` takes any chat model, and no file.
    A model of your own class needs `model="package.module:Class"`, unless you have imported it.
    """
    if not isinstance(model_file, str | os.PathLike):
        raise InputError(f"The model file is {model_file!r}. Give its path.")
    if isinstance(agent := flags.get("model"), type):
        flags["model"] = f"{agent.__module__}:{agent.__name__}"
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


def _reply_together(chats: Sequence[Chat], requests: Sequence[Request]) -> list[Reply]:
    """One batch, for different chats of one bot, whose lock the caller holds."""
    with _as_input_error():
        answers = chats[0]._agent.answer(requests, explains=True)
    for chat, request, answer in zip(chats, requests, answers, strict=True):
        chat._turns.clear()
        chat._turns.extend(request.example.context.turns)
        if text := clean(answer.text):
            chat._turns.append(Turn(text, True, chat.knowledge, next(iter(answer.evidence), None)))
    return list(map(_reply, answers))


def _joined(old: Pieces, added: Pieces) -> Pieces:
    """A file takes the place of any of the same name, and a persona stays last."""
    names = {piece.file.name for piece in added if piece.file}
    kept = [piece for piece in old if not (piece.file and piece.file.name in names)]
    pieces = tuple(sorted([*kept, *added], key=lambda piece: piece.source == PERSONA))
    with limits.naming(Place(Path("The files together"))):
        limits.check_expanded(sum(len(piece.text) for piece in pieces))
        limits.check_pieces(len(pieces))
    return pieces


def _read(knowledge: Knowledge) -> Pieces:
    if isinstance(knowledge, str) and _names_a_file(knowledge):
        raise InputError(
            f"The knowledge {knowledge!r} looks like a path, but a string is read as text. "
            f"Give Path({knowledge!r}), or put the text in a list."
        )
    is_listed = isinstance(knowledge, list | tuple) and knowledge
    if is_listed and all(isinstance(i, str) and os.path.isfile(i) for i in is_listed):
        raise InputError("The knowledge lists files, not sentences. Give them to `add_files`.")
    notes = Notes()
    pieces = read_given(knowledge, notes)
    for note in notes:
        warn(note, stacklevel=3)
    return pieces


def _names_a_file(text: str) -> bool:
    is_one_word = len(text.split()) == 1
    return os.path.exists(text) or (is_one_word and Path(text).suffix[1:].isalpha())


def _reply(answer: Answer) -> Reply:
    fields = as_message(answer)
    draft = fields.get("draft")
    return Reply(
        answer.text,
        answer.evidence,
        answer.origin,
        fields.get("gate"),
        fields.get("plan") or (),
        draft and Draft(draft["text"], tuple(item.evidence() for item in draft["evidence"])),
        answer.nearest,
        fields.get("reply_sketch"),
        answer.verified,
        answer.notes,
        answer.dropped,
        answer.pinned,
    )
