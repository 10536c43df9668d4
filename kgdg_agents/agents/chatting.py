"""A chat's flags, its own knowledge, and the message fields that steer a reply."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging

from kgdg_agents.agents.messages import PERSONA, EvidenceField
from kgdg_agents.chat.rules import THRESHOLD, Focus, Rules, vet
from kgdg_agents.dialogue import Context, Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import as_text
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.files.sources import read_path
from kgdg_agents.files.text import Notes, Place, tidy
from kgdg_agents.models.backbones import Tokenizer


class Asked(NamedTuple):
    """A message's whole context, the part of it that the model read, and the rules at the time."""

    context: Context
    focus: Focus | None
    rules: Rules


def add_chat_flags(parser: ParlaiParser) -> None:
    group = parser.add_argument_group("Chat")
    group.add_argument(
        "--persona",
        type="nonestr",
        default=None,
        help="Sentences that join the knowledge of every turn.",
    )
    group.add_argument(
        "--evidence-threshold",
        type=float,
        default=None,
        help="The least similarity of a piece to a message for it to be evidence. "
        f"A chat about your own knowledge uses {THRESHOLD}.",
    )
    group.add_argument(
        "--fallback-reply",
        type=str,
        default=None,
        help="What to say when a question gets no evidence. By default, the model's own reply.",
    )
    group.add_argument(
        "--strict",
        type="bool",
        default=False,
        help="Quote the evidence where it does not support a reply's names, numbers or negations.",
    )


def rules_of(opt: Opt) -> Rules:
    return Rules(**{field.name: opt.get(field.name, field.default) for field in fields(Rules)})


def read_knowledge(opt: Opt) -> tuple[Piece, ...]:
    pieces: tuple[Piece, ...] = ()
    if (path := opt.get("knowledge_path")) is not None:
        if not path:
            raise InputError("--knowledge-path is empty. Give a file or a folder.")
        notes = Notes()
        pieces = read_path(Path(path), notes)
        titles = {piece.title for piece in pieces} - {""}
        under = f" under {_counted(len(titles), 'heading')}" if titles else ""
        logging.report(f"Read {_counted(len(pieces), 'sentence')}{under} from {path}")
        for note in notes:
            logging.warning(note)
    if (persona := opt.get("persona")) is not None:
        # A shell leaves \n as two characters.
        lines = persona.replace("\\n", "\n").replace(PERSONA, "\n").splitlines()
        sentences = [sentence for line in lines for sentence in split_sentences(line)]
        if not sentences:
            raise InputError("--persona is empty. Give it a sentence or more, in quotes.")
        pieces += tuple(Piece(sentence, source="--persona") for sentence in sentences)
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


def find_pinned(pinned: object, pool: Sequence[Piece]) -> Piece:
    """`pinned` is a piece's text, or an object with its `text` and perhaps `title` and `source`."""
    wanted = pinned if isinstance(pinned, Mapping) else {"text": pinned}
    if not isinstance(wanted.get("text"), str):
        raise InputError(f"The pin is {pinned!r:.80}. Give a sentence of the knowledge.")
    text = tidy(str(wanted["text"]))
    found = [piece for piece in pool if tidy(piece.text) == text]
    for name in ("title", "source"):
        found = [p for p in found if wanted.get(name, getattr(p, name)) == getattr(p, name)]
    if not found:
        raise InputError(
            f"The pinned sentence {text!r:.80} is not in the knowledge. Give a whole piece."
        )
    if len({piece.title for piece in found}) > 1:
        raise InputError(
            f"The pinned sentence {text!r:.80} stands under several titles. "
            "Pin the piece itself, with its title."
        )
    return found[0]


def finish(reply: Any, asked: Asked, tokenizer: Tokenizer) -> None:
    """Gives a reply message its evidence as the document has it, and the text that rules allow."""
    context, focus, rules = asked
    evidence = [field.evidence() for field in reply.get("evidence") or ()]
    if focus:
        evidence = list(focus.restore(evidence))
        reply.force_set("evidence", _fields(evidence))
        if draft := reply.get("draft"):
            draft["evidence"] = _fields(focus.restore([f.evidence() for f in draft["evidence"]]))
    if reply.get("text") is not None:
        pieces = [item.piece for item in evidence]
        text, reply["origin"] = vet(reply["text"], pieces, context, rules, tokenizer)
        reply.force_set("text", text)


def _fields(evidence: Sequence[Evidence]) -> list[EvidenceField]:
    return [EvidenceField.of(item) for item in evidence]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
