"""A chat's flags, its own knowledge, and the message fields that steer a reply."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging

from kgdg_agents.agents.messages import PERSONA, EvidenceField
from kgdg_agents.answering import persona as personas
from kgdg_agents.answering.brief import Brief
from kgdg_agents.answering.judges import ROLES, Judges
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.vector_store import VectorStore, cache_folder
from kgdg_agents.dialogue import STOCK_FALLBACK, Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes, Place, escaped
from kgdg_agents.models.runtime.int8.store import GraphStore

_CACHE_MEGABYTES = 3000
_SHARE_FOR_INDEXES = 1 / 3
_JUDGE_JOBS = {
    "reranker": "ranks passages for a message",
    "reader": "marks the answer in a passage",
    "checker": "checks that a reply follows from its evidence",
}


def add_chat_flags(parser: ParlaiParser) -> None:
    group = parser.add_argument_group("Chat")
    group.add_argument(
        "--persona",
        type="nonestr",
        default=None,
        help="Sentences that join the knowledge of every turn.",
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
        "in place of the learned decision. -1 never declines.",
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
    add_judge_flags(group)


def add_judge_flags(group: Any) -> None:
    for name, job in _JUDGE_JOBS.items():
        group.add_argument(
            f"--{name}",
            default=getattr(Judges, name),
            help=f"The Hugging Face model, or its folder, that {job}.",
        )


def options_of(opt: Opt) -> Options:
    names = ("evidence_threshold", "fallback_reply", "strict", "whole_path")
    return Options(**{name: opt[name] for name in names if opt.get(name) is not None})


def judges_of(opt: Opt, device: str) -> Judges:
    names = {name: opt[name] for name in ROLES if name in opt}
    in_int8 = opt["precision"] == "int8"
    return Judges(**names, device=device, in_int8=in_int8, graphs=graph_store_of(opt))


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
        lines = persona.replace("\\n", "\n").replace(PERSONA, "\n").splitlines()
        sentences = [sentence for line in lines for sentence in split_sentences(line)]
        if not sentences:
            raise InputError("--persona is empty. Give it a sentence or more, in quotes.")
        pieces += tuple(Piece(sentence, source=personas.SOURCE) for sentence in sentences)
        logging.report(f"Read {_counted(len(sentences), 'sentence')} from --persona")
    if not pieces and opt.get("interactive_mode") and opt.get("interactive_task"):
        logging.report(
            "This chat has no knowledge. Give it some with --knowledge-path or --persona."
        )
    return pieces


def read_keywords(message: Mapping[str, Any]) -> tuple[str, ...]:
    given = message.get("keywords") or ()
    if not isinstance(given, list | tuple) or not all(isinstance(word, str) for word in given):
        raise InputError(f'`keywords` is {given!r:.80}. Give a list of words, such as ["tea"].')
    words = (as_text(word, Place(Path("keywords"))) for word in given)
    return tuple(dict.fromkeys(filter(None, words)))


def read_sketch(message: Mapping[str, Any]) -> str:
    given = message.get("sketch")
    if given is not None and not isinstance(given, str):
        raise InputError(f'`sketch` is {given!r:.80}. Give a string, such as "Tea ___ hot ___".')
    sketch = as_text(given or "", Place(Path("sketch")))
    if sketch and read_keywords(message):
        raise InputError("A reply takes a sketch or keywords. Put the keywords in the sketch.")
    return sketch if sketch.strip("_ ") else ""


def finish(reply: Any, brief: Brief, judges: Judges, skips_text: bool) -> None:
    """Turns what the model put in a reply message into the answer."""
    cited = [field.evidence() for field in reply.get("evidence") or ()]
    doubt = reply.pop("doubt", None)
    if draft := reply.get("draft"):
        draft["evidence"] = _fields(
            brief.restore([field.evidence() for field in draft["evidence"]])
        )
    if reply.get("text") is not None or (brief.settled and not skips_text):
        answer = brief.finish(reply.get("text") or "", cited, judges, doubt)
        reply.force_set("text", answer.text)
        reply.force_set("evidence", _fields(answer.evidence))
        reply["origin"] = answer.origin
        if answer.origin != "model" or brief.settled:
            reply.pop("reply_sketch", None)
        if answer.nearest:
            reply["nearest"] = _fields(answer.nearest)
    elif cited:
        reply.force_set("evidence", _fields(brief.restore(cited)))


def _fields(evidence: Sequence[Evidence]) -> list[EvidenceField]:
    return [EvidenceField.of(item) for item in evidence]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
