"""What an agent needs to chat: its flags, its own knowledge, and its use of the pipeline."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from parlai.core.message import Message
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging

from kgdg_agents.agents.flags.shared import flag
from kgdg_agents.agents.host.saved_flags import flags_beside
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.chat import pipeline
from kgdg_agents.chat.browse import find_pinned
from kgdg_agents.chat.cross_encoders import ROLES, CrossEncoders
from kgdg_agents.chat.index import Index
from kgdg_agents.chat.persona import are_persona_tasks, read_persona
from kgdg_agents.chat.pipeline import Answer, Options, Request, Writer, Written
from kgdg_agents.chat.vector_store import VectorStore, cache_folder
from kgdg_agents.dialogue import STOCK_FALLBACK, Example, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes, Place, escaped
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.steering import editable_sketch
from kgdg_agents.models.runtime.int8.store import GraphStore

_CACHE_MEGABYTES = 3000
_SHARE_FOR_INDEXES = 1 / 3
_JOBS = {
    "reranker": "ranks passages for a message",
    "reader": "marks the answer in a passage",
    "checker": "checks that a reply follows from its evidence",
    "steering_checker": "does the same for a reply with a sketch or keywords",
    "second_checker": "must pass such a reply too",
}


class Chatting:
    """The mixin that joins an agent to `chat/pipeline.py`.

    `parlai interactive`, the Python API and the server all make a `request` and pass it to
    `answer`. The pipeline calls `write` back whenever it wants a text from the model.
    """

    kind: ClassVar[str]
    # See `Writer`.
    is_general: ClassVar[bool] = False
    opt: Opt
    options: Options
    cross_encoders: CrossEncoders
    # The index of --knowledge-path and --persona. It may be empty.
    index: Index

    @abstractmethod
    def write(self, examples: Sequence[Example], explains: bool) -> list[Written]: ...

    @abstractmethod
    def sentence_encoder(self) -> SentenceEncoder | None:
        """None for a model that reads no knowledge."""

    @abstractmethod
    def count_tokens(self, text: str) -> int: ...

    @property
    def takes_keywords(self) -> bool:
        return False

    @property
    def takes_sketches(self) -> bool:
        return False

    @cached_property
    def is_persona_model(self) -> bool:
        """Whether it was trained on personas alone. Our own flags name the task of this run."""
        saved = flags_beside(self.opt["model_file"]) if self.opt.get("model_file") else {}
        return are_persona_tasks(str(saved.get("task")))

    def check_keywords(self, keywords: Sequence[str]) -> None:
        raise InputError("Keywords go into a plan, which only ConDDL makes. Leave them out.")

    def check_sketch(self, sketch: str) -> None:
        raise InputError("A sketch goes into a plan, which only ConDDL makes. Leave it out.")

    @property
    def searches_documents(self) -> bool:
        """Whether the user's documents are searched, and the replies checked (--whole-path)."""
        chosen = self.opt.get("whole_path")
        return bool(self.opt.get("interactive_mode")) if chosen is None else chosen

    def start_chatting(self, knowledge: tuple[Piece, ...], device: str, in_int8: bool) -> None:
        names = {name: self.opt[name] for name in ROLES if name in self.opt}
        graphs = graph_store_of(self.opt)
        self.cross_encoders = CrossEncoders(**names, device=device, in_int8=in_int8, graphs=graphs)
        self.index = self.new_index(knowledge)
        if self.opt.get("interactive_mode"):
            self.prepare_for(self.index)

    def new_index(self, pieces: tuple[Piece, ...]) -> Index:
        """An index of the pieces, which is not built yet."""
        index = Index(pieces, self.sentence_encoder(), store_of(self.opt), self.is_persona_model)
        if pieces:
            index.check_encoder()
        return index

    def prepare_for(self, index: Index) -> None:
        """Does the slow work now, so that the first message need not wait."""
        index.build()
        if self.searches_documents and index.has_documents:
            self.cross_encoders.prepare()

    def read_steering(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """The message's `keywords` and `sketch`, checked, as a `Context` takes them."""
        if keywords := _read_keywords(message):
            self.check_keywords(keywords)
        if sketch := _read_sketch(message):
            self.check_sketch(sketch)
        return {"keywords": keywords, "sketch": sketch}

    def request(self, example: Example, index: Index, options: Options, pin: object) -> Request:
        """The input of `answer`.

        A corpus's pool goes to the model unsearched, as in training, unless a flag asks for a
        search or a piece is pinned.
        """
        pool = example.context.pool
        is_whole = self.searches_documents and bool(index.pieces or self.opt.get("whole_path"))
        if index.pieces is not pool:
            index = Index(pool, self.sentence_encoder(), text_is_persona=self.is_persona_model)
        pinned = () if pin is None else find_pinned(pin, pool)
        return Request(example, index, replace(options, whole_path=is_whole), pinned)

    def answer(self, requests: Sequence[Request], explains: bool) -> list[Answer]:
        writer = Writer(partial(self.write, explains=explains), self.is_general)
        return pipeline.answer(requests, writer, self.cross_encoders)


def add_chat_flags(parser: ParlaiParser) -> None:
    group = parser.add_argument_group("Chat")
    group.add_argument(
        "--persona",
        type="nonestr",
        default=None,
        help="Sentences about the bot, which it chats as. They join the knowledge of every turn.",
    )
    group.add_argument(
        "--whole-path",
        type="bool",
        default=None,
        help="Search, decline and check around the model. By default a chat about your own "
        "knowledge does, and eval_model scores the model alone.",
    )
    group.add_argument(
        "--evidence-threshold",
        type=float,
        default=None,
        help="Decline where the evidence's cosine similarity to the message is below this, "
        "in place of the usual decision. -1 never declines.",
    )
    group.add_argument(
        "--fallback-reply",
        type=str,
        default=None,
        help=f"What to say when the knowledge does not answer. By default: {STOCK_FALLBACK}",
    )
    group.add_argument(
        "--strict",
        type="bool",
        default=None,
        help="Quote the evidence where it does not support the reply. By default a chat checks "
        "answers, true checks talk in a persona as closely, and false checks nothing.",
    )
    group.add_argument(
        "--cache-megabytes",
        type=int,
        default=_CACHE_MEGABYTES,
        help="The most disk space for saved indexes of documents and int8 graphs, in the folder "
        "that KGDG_CACHE names or else the user's cache. 0 saves none.",
    )
    add_cross_encoder_flags(group)


def add_cross_encoder_flags(group: Any) -> None:
    for name, job in _JOBS.items():
        group.add_argument(
            flag(name),
            default=getattr(CrossEncoders, name),
            help=f"The Hugging Face model, or its folder, that {job}.",
        )


def options_of(opt: Opt) -> Options:
    names = ("evidence_threshold", "fallback_reply", "strict", "whole_path")
    return Options(**{name: opt[name] for name in names if opt.get(name) is not None})


def store_of(opt: Opt) -> VectorStore | None:
    size = round(_cache_bytes(opt) * _SHARE_FOR_INDEXES)
    return VectorStore(cache_folder(), size) if size else None


def graph_store_of(opt: Opt) -> GraphStore | None:
    size = round(_cache_bytes(opt) * (1 - _SHARE_FOR_INDEXES))
    return GraphStore(cache_folder(), size) if size else None


def _cache_bytes(opt: Opt) -> int:
    """Training has no such flag, and saves nothing."""
    megabytes = opt.get("cache_megabytes", 0)
    if megabytes < 0:
        raise InputError(f"--cache-megabytes {megabytes} is below 0. Give a size, or 0 for none.")
    return megabytes * 10**6


def read_knowledge(opt: Opt) -> tuple[Piece, ...]:
    pieces: tuple[Piece, ...] = ()
    if (path := opt.get("knowledge_path")) is not None:
        if not path:
            raise InputError("--knowledge-path is empty. Give a file or a folder.")
        notes = Notes()
        pieces = read_path(Path(path), notes)
        titles = {piece.title for piece in pieces} - {""}
        under = f" under {_counted(len(titles), 'heading')}" if titles else ""
        is_folder = Path(path).expanduser().is_dir()
        files = f"{_counted(notes.files_read, 'file')} in " if is_folder else ""
        left = f", and left out {notes.files_left_out}" if notes.files_left_out else ""
        summary = f"Read {_counted(len(pieces), 'sentence')}{under} from {files}{path}{left}"
        logging.report(escaped(summary))
        for note in notes:
            logging.warning(note)
    if (persona := opt.get("persona")) is not None:
        # A shell leaves \n as two characters.
        if not (sentences := read_persona(persona.replace("\\n", "\n"))):
            raise InputError("--persona is empty. Give it a sentence or more, in quotes.")
        pieces += sentences
        logging.report(f"Read {_counted(len(sentences), 'sentence')} from --persona")
    if not pieces and opt.get("interactive_mode") and opt.get("interactive_task"):
        logging.report(
            "This chat has no knowledge. Give it some with --knowledge-path or --persona."
        )
    return pieces


def _read_keywords(message: Mapping[str, Any]) -> tuple[str, ...]:
    given = message.get("keywords") or ()
    if not isinstance(given, list | tuple) or not all(isinstance(word, str) for word in given):
        raise InputError(f'`keywords` is {given!r:.80}. Give a list of words, such as ["tea"].')
    words = (as_text(word, Place(Path("keywords"))) for word in given)
    return tuple(dict.fromkeys(filter(None, words)))


def _read_sketch(message: Mapping[str, Any]) -> str:
    given = message.get("sketch")
    if given is not None and not isinstance(given, str):
        raise InputError(f'`sketch` is {given!r:.80}. Give a string, such as "Tea ___ hot ___".')
    sketch = as_text(given or "", Place(Path("sketch")))
    if sketch and _read_keywords(message):
        raise InputError("A reply takes a sketch or keywords. Put the keywords in the sketch.")
    return sketch if sketch.strip("_ ") else ""


def as_message(answer: Answer) -> Message:
    """The reply as a ParlAI message. The answer's fields override those that the model gave."""
    fields = dict(answer.written.fields if answer.written else {})
    fields |= {"text": answer.text, "origin": answer.origin, "verified": answer.verified}
    fields |= {"notes": list(answer.notes), "dropped": list(answer.dropped)}
    # Not named `pinned`, which an agent that observes this reply would take for a pin.
    fields["reply_pinned"] = answer.pinned
    fields["evidence"] = [EvidenceField.of(item, answer.pinned) for item in answer.evidence]
    if answer.nearest:
        fields["nearest"] = list(map(EvidenceField.of, answer.nearest))
    fields.pop("alternatives", None)
    if answer.origin != "model":
        fields.pop("reply_sketch", None)
    elif fields.get("reply_sketch"):  # The text may be an alternative, or have lost its verdict.
        fields["reply_sketch"] = editable_sketch(answer.text, fields["reply_sketch"])
    if answer.written and (draft := fields.get("draft")):
        # The model read the evidence as one piece, which is not among the document's.
        first = [field.evidence().piece for field in draft["evidence"]]
        if first and first == [item.piece for item in answer.written.evidence]:
            fields["draft"] = draft | {"evidence": fields["evidence"]}
    uncited = {"no_evidence": AverageMetric(not answer.evidence)}
    fields["metrics"] = fields.get("metrics", {}) | uncited
    return Message(fields)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
