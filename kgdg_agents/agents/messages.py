"""The one place that reads ParlAI messages, whichever teacher wrote them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.documents import split_sentences
from kgdg_agents.errors import InputError

_PERSONA = "your persona:"
_PARTNER_PERSONA = "partner's persona:"
_SILENCE = "__SILENCE__"
_TITLE_SEPARATOR = " __knowledge__ "
_NO_KNOWLEDGE = "no_passages_used"
_FACT_NAMES = {"movieName": "title", "critical_response": "critical response"}


@dataclass(frozen=True)
class Reading:
    """What one message adds to a conversation. None leaves that part as it was."""

    utterance: str | None
    pool: tuple[Piece, ...] | None
    topic: str | None


def read_message(message: Mapping[str, Any], opens_episode: bool) -> Reading:
    text: str = message.get("text") or ""
    topic: str | None = message.get("chosen_topic")
    pool = None
    if "available_knowledge_text" in message:  # CMU_DoG
        section = message["available_knowledge_text"] or ""
        pool = _section_pieces(message.get("available_knowledge_raw") or section) if section else ()
        if text == section:
            text = ""
    elif message.get("knowledge") is not None:
        pool = _listed_pieces(message["knowledge"], topic or "")

    lines = [line.strip() for line in text.split("\n")]
    if opens_episode and lines[0] == topic:
        lines = lines[1:]
    persona = [line[len(_PERSONA) :].strip() for line in lines if line.startswith(_PERSONA)]
    if persona:
        pool = (*(pool or ()), *(Piece(line) for line in persona if line))
    spoken = [s for s in lines if s != _SILENCE and not s.startswith((_PERSONA, _PARTNER_PERSONA))]
    return Reading(clean(" ".join(spoken)) or None, pool, topic)


def read_gold(message: Mapping[str, Any], pool: Sequence[Piece]) -> tuple[Piece, ...] | None:
    """The pieces that the corpus marks as used: None where it does not say."""
    if message.get("gold") is not None:
        texts = [message["gold"]] if isinstance(message["gold"], str) else message["gold"]
    elif "available_knowledge_text" in message or not message.get("checked_sentence"):
        return None  # CMU_DoG's checked_sentence is the whole section.
    else:
        texts = [message["checked_sentence"]]
    title = clean(message.get("title") or "")
    gold: list[Piece] = []
    for text in map(clean, texts):
        if text != _NO_KNOWLEDGE:
            # Without the teacher's separator, a title may still be joined to its sentence.
            joined = f"{title} {text}"
            found = [p for p in pool if p.text == text or joined in (p.text, f"{p.title} {p.text}")]
            gold += sorted(found, key=lambda p: (p.title != title, p)) or [Piece(text, title)]
    return tuple(gold)


def clean(text: str) -> str:
    return " ".join(text.split())


class EvidenceField(dict[str, Any]):
    """A plain dictionary in logs, which reads as a line of text in `parlai interactive`."""

    @classmethod
    def of(cls, evidence: Evidence) -> "EvidenceField":
        piece = evidence.piece
        return cls(text=piece.text, score=evidence.score, title=piece.title, source=piece.source)

    def __str__(self) -> str:
        notes = [f"score {self['score']:.2f}", self["title"], self["source"]]
        return f"{self['text']} ({', '.join(filter(None, notes))})"


def _listed_pieces(knowledge: object, topic: str) -> tuple[Piece, ...]:
    entries = knowledge.split("\n") if isinstance(knowledge, str) else knowledge
    if not isinstance(entries, list | tuple):
        raise InputError(
            f"A message's `knowledge` is a {type(knowledge).__name__}. "
            "Give a list of sentences, or a string with one sentence a line."
        )
    pieces = (_piece(entry, topic) for entry in entries)
    return tuple(piece for piece in pieces if piece.text and _NO_KNOWLEDGE not in piece.text)


def _piece(entry: object, topic: str) -> Piece:
    if isinstance(entry, Mapping) and isinstance(entry.get("text"), str):
        return Piece(clean(entry["text"]), clean(entry.get("title") or ""), entry.get("source", ""))
    if not isinstance(entry, str):
        raise InputError(
            f"A message's `knowledge` holds {entry!r:.80}. "
            "Each entry must be a sentence, or an object with the sentence under `text`."
        )
    title, separator, sentence = entry.partition(_TITLE_SEPARATOR)
    if separator:
        return Piece(clean(sentence), clean(title))
    if topic and entry.startswith(topic + " "):
        return Piece(clean(entry[len(topic) :]), topic)
    return Piece(clean(entry))


def _section_pieces(section: str | Mapping[str, str | list[str]]) -> tuple[Piece, ...]:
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
