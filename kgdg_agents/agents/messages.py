"""The one place that reads ParlAI messages, whichever teacher wrote them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from textwrap import shorten
from typing import Any

from kgdg_agents.agents.host.stock_messages import (
    PAGES,
    SELECTED,
    internet_gold,
    internet_knowledge,
    is_flattened,
    restored_objects,
    text_without_gold,
)
from kgdg_agents.dialogue import NO_KNOWLEDGE, Evidence, Piece, quoted
from kgdg_agents.errors import InputError
from kgdg_agents.files.sentences import split_sentences

PERSONA_PREFIX = "your persona:"
_PARTNER_PERSONA_PREFIX = "partner's persona:"
SILENCE = "__SILENCE__"
# A turn that is drawn alone brings the messages of its episode so far.
EARLIER_MESSAGES = "earlier_messages"
_TITLE_SEPARATOR = " __knowledge__ "
_CHARACTERS_SHOWN = 200
_FACT_NAMES = {"movieName": "title", "critical_response": "critical response"}


@dataclass(frozen=True)
class Said:
    text: str
    by_bot: bool = False
    # None: the knowledge that the reply has.
    pool: tuple[Piece, ...] | None = None


@dataclass(frozen=True)
class Reading:
    """What one message adds to a conversation. None leaves that part as it was."""

    said: tuple[Said, ...]
    pool: tuple[Piece, ...] | None
    topic: str | None


def read_message(
    message: Mapping[str, Any], opens_episode: bool, told_to_flatten: bool = False
) -> Reading:
    text = text_without_gold(message)
    topic: str | None = message.get("chosen_topic")
    pool = _pool(message, topic or "")
    if text == message.get("available_knowledge_text"):
        text = ""
    lines = [line.strip() for line in text.split("\n")]
    persona = [
        line[len(PERSONA_PREFIX) :].strip() for line in lines if line.startswith(PERSONA_PREFIX)
    ]
    is_flat = opens_episode and is_flattened(message, told_to_flatten, bool(persona))

    described = restored_objects(message.get("text_lines")) or ()
    undescribed = len(lines) - len(described)
    # Another mutator may have rewritten the text, which is then read as any teacher's.
    if described and (undescribed == 0 or (is_flat and undescribed > 0)):
        earlier = _alternating(lines[:undescribed], ends_with_bot=True)
        return Reading((*earlier, *_described_lines(lines[undescribed:], described)), pool, topic)

    if opens_episode and (lines[0] == topic or (is_flat and "available_knowledge_text" in message)):
        lines = lines[1:]  # CMU_DoG opens with its first section.
    if persona:
        pool = (*(pool or ()), *(Piece(line) for line in persona if line))
    spoken = [
        line for line in lines if not line.startswith((PERSONA_PREFIX, _PARTNER_PERSONA_PREFIX))
    ]
    # Blended Skill Talk opens with two turns from another corpus, after any topic that they had.
    seeded_from = message.get("context_dataset") if opens_episode else None
    if seeded_from == "wizard_of_wikipedia" and len(spoken) > 1:
        topic, *spoken = spoken
    if not (is_flat or seeded_from):
        spoken = [" ".join(line for line in spoken if line != SILENCE)]
    return Reading(tuple(_alternating(spoken, ends_with_bot=False)), pool, topic)


def _pool(message: Mapping[str, Any], topic: str) -> tuple[Piece, ...] | None:
    if "available_knowledge_text" in message:  # CMU_DoG
        section = message["available_knowledge_text"]
        raw = restored_objects(message.get("available_knowledge_raw")) or section
        return section_pieces(raw[0] if isinstance(raw, list) else raw) if section else ()
    if message.get("knowledge") is not None:
        return _listed_pieces(message["knowledge"], "knowledge", topic)
    if PAGES in message:
        return _listed_pieces(internet_knowledge(message), PAGES)
    return None


def _alternating(lines: Sequence[str], ends_with_bot: bool) -> Iterator[Said]:
    for number, line in enumerate(lines, start=1):
        if line.strip() not in ("", SILENCE):
            yield Said(clean(line), by_bot=(len(lines) - number) % 2 != ends_with_bot)


def _described_lines(lines: list[str], described: Sequence[Mapping[str, Any]]) -> Iterator[Said]:
    for line, about in zip(lines, described, strict=True):
        speaker = about.get("speaker") if isinstance(about, Mapping) else about
        if not isinstance(about, Mapping) or speaker not in ("partner", "bot", None):
            raise InputError(
                f"A message's `text_lines` holds {about!r:.80}. "
                'Each entry must be an object whose `speaker` is "partner", "bot" or None.'
            )
        if line and speaker:
            given = about.get("knowledge")
            pool = None if given is None else _listed_pieces(given, "text_lines")
            yield Said(clean(line), speaker == "bot", pool)


def read_gold(message: Mapping[str, Any], pool: Sequence[Piece]) -> tuple[Piece, ...] | None:
    """The pieces that the corpus marks as used: None where it does not say."""
    if message.get("gold") is not None:
        marked = _listed_pieces(message["gold"], "gold")
    elif SELECTED in message:
        marked = _listed_pieces(internet_gold(message), SELECTED)
    elif "available_knowledge_text" in message or not message.get("checked_sentence"):
        return None  # CMU_DoG's checked_sentence is the whole section.
    else:
        sentence = {"text": message["checked_sentence"], "title": message.get("title")}
        marked = _listed_pieces([sentence], "checked_sentence")
    gold: list[Piece] = []
    for piece in marked:
        # Without the teacher's separator, a title may still be joined to its sentence.
        joined = f"{piece.title} {piece.text}"
        found = [
            p for p in pool if p.text == piece.text or joined in (p.text, f"{p.title} {p.text}")
        ]
        gold += sorted(found, key=lambda p: (p.title != piece.title, p)) or [piece]
    return tuple(gold)


def read_labels(message: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(message.get("labels") or message.get("eval_labels") or ())


def read_evidence(reply: Mapping[str, Any]) -> tuple[Piece, ...] | None:
    cited = reply.get("evidence")
    return None if cited is None else _listed_pieces(cited, "evidence")


def clean(text: str) -> str:
    return " ".join(text.split())


class EvidenceField(dict[str, Any]):
    """A plain dictionary in logs, which reads as a line of text in `parlai interactive`."""

    _evidence: Evidence
    _is_pinned: bool

    @classmethod
    def of(cls, evidence: Evidence, is_pinned: bool = False) -> "EvidenceField":
        field = cls(
            {name: getattr(evidence, name) for name in ("text", "score", "title", "source")}
        )
        if evidence.confidence is not None:
            field["confidence"] = evidence.confidence
        if evidence.marked:
            field["marked"] = [piece.text for piece in evidence.marked]
        field._evidence, field._is_pinned = evidence, is_pinned
        return field

    def evidence(self) -> Evidence:
        return self._evidence

    def __str__(self) -> str:
        why = "pinned" if self._is_pinned else f"score {self['score']:.2f}"
        notes = [why, self["title"], self["source"]]
        text, item = self["text"], self._evidence
        if item.passage:  # In a terminal, whole passages would bury the reply.
            text = shorten(quoted(item.marked or (item.piece,)), _CHARACTERS_SHOWN)
        return f"{text} ({', '.join(filter(None, notes))})"


def _listed_pieces(knowledge: object, field: str, topic: str = "") -> tuple[Piece, ...]:
    knowledge = restored_objects(knowledge)
    entries = knowledge.split("\n") if isinstance(knowledge, str) else knowledge
    if not isinstance(entries, list | tuple):
        raise InputError(
            f"A message's `{field}` is a {type(knowledge).__name__}. "
            "Give a list of sentences, or a string with one sentence a line."
        )
    pieces = (_piece(entry, field, topic) for entry in entries)
    return tuple(piece for piece in pieces if piece.text and NO_KNOWLEDGE not in piece.text)


def _piece(entry: object, field: str, topic: str) -> Piece:
    if isinstance(entry, Mapping) and isinstance(entry.get("text"), str):
        return Piece(clean(entry["text"]), clean(entry.get("title") or ""), entry.get("source", ""))
    if not isinstance(entry, str):
        raise InputError(
            f"A message's `{field}` holds {entry!r:.80}. "
            "Each entry must be a sentence, or an object with the sentence under `text`."
        )
    title, separator, sentence = entry.partition(_TITLE_SEPARATOR)
    if separator:
        return Piece(clean(sentence), clean(title))
    if topic and entry.startswith(topic + " "):
        return Piece(clean(entry[len(topic) :]), topic)
    return Piece(clean(entry))


def section_pieces(section: str | Mapping[str, str | list[str]]) -> tuple[Piece, ...]:
    """A section of a CMU_DoG document: prose, or the film's listed facts."""
    if isinstance(section, str):
        return _sentence_pieces(section)
    pieces: list[Piece] = []
    for key, value in section.items():
        if key == "introduction" and isinstance(value, str):
            pieces += _sentence_pieces(value)
        else:
            facts = [value] if isinstance(value, str) else value
            name = _FACT_NAMES.get(key, key)
            pieces += [Piece(clean(f"{name}: {fact}")) for fact in facts if fact.strip()]
    return tuple(pieces)


@lru_cache(maxsize=1024)
def _sentence_pieces(text: str) -> tuple[Piece, ...]:
    return tuple(Piece(sentence) for sentence in split_sentences(text))
