"""What a message asks for, and as much of the history as a search uses."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from kgdg_agents.chat.bm25 import terms
from kgdg_agents.chat.index import Index
from kgdg_agents.dialogue import Turn
from kgdg_agents.files.sentences import split_sentences

QUESTION, MORE, OVERVIEW = "question", "more", "overview"

_MOST_CHARACTERS, _MOST_WORDS = 4000, 70
_MOST_EARLIER, _TURNS_SEARCHED = 3, 12
_CLAUSE = re.compile(r"(?<=[.!?,;])\s+|\s+[-\u2013\u2014]\s+")
# The most words of a courtesy, of a fragment such as "Price?", and of a question about one fact.
_COURTESY_WORDS, _FRAGMENT_WORDS, _FACT_WORDS = 12, 4, 30
# To take a question for a courtesy is the worse mistake.
_LEAST_LIKENESS, _LEAST_LIKENESS_IF_ASKED = 0.5, 0.7

_AUXILIARY = (
    r"(am|is|are|was|were|do|does|did|has|have|had|can|could|will|would|shall|should|may|must)"
    r"(n?['\u2019]t)?\b"
)
# English opens a question for yes or no with an auxiliary verb.
_POLAR = re.compile(rf"(^|[.!?,;]\s+)((and|but|so)\s+)?{_AUXILIARY}", re.IGNORECASE)
# "Can you tell me ..." has that form too, but wants more than a yes.
_REQUEST = re.compile(
    r"\b((can|could|will|would) you (please )?(\w+ me|explain|describe)|do you know)\b",
    re.IGNORECASE,
)
_FOR_A_FACT = re.compile(r"\b(who|whom|whose|what|which|when|where|how)\b", re.IGNORECASE)
_FOR_AN_ACCOUNT = re.compile(
    r"\b(how (do|does|can|to|would|should|could|is|are|i)|why|what (\w+ ){1,3}do|what happens"
    r"|explain|describe|steps?|ways?|differences?|tell me about)\b",
    re.IGNORECASE,
)
# "And on Sundays?" has neither a verb nor a question word of its own.
_ELLIPSIS = re.compile(
    rf"((and )?(what|how) about|and(?! (wh|how\b))) (?!(.* )?{_AUXILIARY})", re.IGNORECASE
)
_ANAPHOR = re.compile(
    r"\b(it|its|he|him|his|she|her|they|them|their|else|then)\b"
    r"|\b(that|this|these|those|there)\W*$|^(and|but|so)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Query:
    # A key of intents.json.
    intent: str
    # What is asked, without courtesies.
    text: str = ""
    # The partner's earlier questions, the latest first.
    earlier: tuple[str, ...] = ()
    # With the courtesies.
    message: str = ""

    @classmethod
    def of(cls, turns: Sequence[Turn], index: Index) -> "Query":
        """An empty message is a greeting."""
        if not turns or turns[-1].by_bot:
            return cls("greeting")
        said = [_shortened(t.text) for t in reversed(turns[-_TURNS_SEARCHED:]) if not t.by_bot]
        (intent, text), *before = (_intent(message, index) for message in said)
        earlier = tuple(asked for _, asked in before if asked)
        return cls(intent, text, earlier[:_MOST_EARLIER], said[0])

    @property
    def stock_reply(self) -> str:
        """Empty where the message wants something from the documents."""
        return _intents()[self.intent].get("reply", "")

    @property
    def repeated(self) -> str:
        """The earlier question, if the message only asks it again about something else."""
        whole = (text for text in self.earlier if not _ELLIPSIS.match(text))
        return next(whole, "") if _ELLIPSIS.match(self.text) else ""

    @property
    def question(self) -> str:
        return f"{self.repeated} {self.text}".strip()

    @property
    def last_question(self) -> str:
        """Of a long message, without the story that leads up to it."""
        is_long = len(self.text.split()) > _FACT_WORDS
        asked = [text for text in split_sentences(self.text) if is_long and text.endswith("?")]
        return asked[-1] if asked else self.question

    @property
    def is_polar(self) -> bool:
        return is_polar(self.repeated or self.text)

    @property
    def asks_for_a_fact(self) -> bool:
        """Or for yes or no, rather than for a method, a reason or a description."""
        text = self.repeated or self.text
        words = len(text.split())
        has_the_form = words <= _FRAGMENT_WORDS or self.is_polar or bool(_FOR_A_FACT.search(text))
        return has_the_form and words <= _FACT_WORDS and not _FOR_AN_ACCOUNT.search(text)

    @property
    def refers_back(self) -> bool:
        return bool(self.earlier and _ANAPHOR.search(self.text))

    @property
    def dependence(self) -> float:
        """On the history: 1 for a follow-up with no content word, and less with each."""
        return bool(self.earlier) / (1 + len(set(terms(self.text))))


def is_polar(message: str) -> bool:
    return bool(_POLAR.search(message)) and not _REQUEST.search(message)


def bounded(text: str) -> str:
    """Both ends of a long text, which is all that any model here could read."""
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} {text[1 - half :]}"


def _shortened(message: str) -> str:
    """Of a long message, its last questions, or else both its ends."""
    words, half = bounded(message).split(), _MOST_WORDS // 2
    if len(words) <= _MOST_WORDS:
        return " ".join(words)
    asked = " ".join(s for s in split_sentences(" ".join(words)) if s.endswith("?")).split()
    return " ".join(asked[-_MOST_WORDS:] or words[:half] + words[-half:])


def _intent(message: str, index: Index) -> tuple[str, str]:
    """And the message, less the courtesies at either end."""
    clauses = [clause for clause in _CLAUSE.split(message) if any(map(str.isalnum, clause))]
    names = [_nearest_intent(clause, index) for clause in clauses] or ["greeting"]
    if asking := [at for at, name in enumerate(names) if name == QUESTION]:
        kept = clauses[asking[0] : asking[-1] + 1]
        return QUESTION, message if kept == clauses else " ".join(kept)
    # The later that an intent is listed, the more it calls for an answer.
    return max(names, key=list(_intents()).index), ""


def _nearest_intent(clause: str, index: Index) -> str:
    examples, bare = _intent_by_example(), _bare(index.names.replace_files(clause, "this"))
    if bare in examples or index.encoder is None or len(bare.split()) > _COURTESY_WORDS:
        return examples.get(bare, QUESTION)
    vectors = index.encode([bare, *examples])
    likeness = vectors[1:] @ vectors[0]
    # "Hello world" is a question to a manual that has a section of that name.
    to_documents = (index.vectors @ vectors[0]).max() if index.pieces else 0
    least = _LEAST_LIKENESS_IF_ASKED if "?" in clause or is_polar(clause) else _LEAST_LIKENESS
    is_alike = likeness.max() >= max(least, to_documents)
    return list(examples.values())[np.argmax(likeness)] if is_alike else QUESTION


def _bare(clause: str) -> str:
    return clause.lower().strip(" .!?,;")


@cache
def _intent_by_example() -> dict[str, str]:
    return {_bare(text): name for name, kind in _intents().items() for text in kind["examples"]}


@cache
def _intents() -> dict[str, dict[str, str]]:
    path = Path(__file__).with_name("intents.json")
    return json.loads(path.read_text(encoding="utf-8"))["intents"]
