"""Tells a question from a greeting, thanks or a request for more, by meaning."""

import json
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kgdg_agents.answering.document import Document
from kgdg_agents.answering.query import is_polar

QUESTION, MORE = "question", "more"

_CLAUSE = re.compile(r"(?<=[.!?,;])\s+|\s+[-\u2013\u2014]\s+")
# To take a question for a courtesy is the worse mistake.
_LEAST_LIKENESS, _LEAST_LIKENESS_IF_ASKED = 0.5, 0.7
_MOST_WORDS = 12


class Intent(NamedTuple):
    name: str
    # The message, less the courtesies at either end.
    asked: str = ""

    @property
    def stock_reply(self) -> str:
        """Empty where the message wants something from the document."""
        return _intents()[self.name].get("reply", "")


def intent_of(message: str, document: Document) -> Intent:
    """An empty message is a greeting."""
    clauses = [clause for clause in _CLAUSE.split(message) if any(map(str.isalnum, clause))]
    name_of = cache(lambda clause: _name(clause, document))
    # Only the ends can be courtesies, so the middle of a long message is never encoded.
    first = next((at for at, clause in enumerate(clauses) if name_of(clause) == QUESTION), None)
    if first is not None:
        last = next(at for at in reversed(range(len(clauses))) if name_of(clauses[at]) == QUESTION)
        is_whole = last - first + 1 == len(clauses)
        return Intent(QUESTION, message if is_whole else " ".join(clauses[first : last + 1]))
    names = list(map(name_of, clauses)) or ["greeting"]
    # The later that an intent is listed, the more it calls for an answer.
    return Intent(max(names, key=list(_intents()).index))


def _name(clause: str, document: Document) -> str:
    if len(clause.split()) > _MOST_WORDS:
        return QUESTION
    if known := _intent_by_example().get(_bare(clause)):
        return known
    if document.encoder is None:
        return QUESTION
    names, examples = list(_intent_by_example().values()), _intent_by_example()
    vectors = document.encode([_bare(clause), *examples])
    likeness = vectors[1:] @ vectors[0]
    # "Hello world" is a question to a manual that has a section of that name.
    to_document = (document.vectors @ vectors[0]).max() if document.pieces else 0
    least = _LEAST_LIKENESS_IF_ASKED if "?" in clause or is_polar(clause) else _LEAST_LIKENESS
    is_alike = likeness.max() >= max(least, to_document)
    return names[int(np.argmax(likeness))] if is_alike else QUESTION


def _bare(clause: str) -> str:
    return clause.lower().strip(" .!?,;")


@cache
def _intent_by_example() -> dict[str, str]:
    return {_bare(text): name for name, kind in _intents().items() for text in kind["examples"]}


@cache
def _intents() -> dict[str, dict[str, str]]:
    path = Path(__file__).with_name("intents.json")
    return json.loads(path.read_text(encoding="utf-8"))["intents"]
