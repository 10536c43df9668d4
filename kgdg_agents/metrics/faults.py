"""Faults of a single reply that word overlap does not punish."""

import re
from collections.abc import Iterable
from itertools import pairwise

_WORD = re.compile(r"\w+(?:['\u2019]\w+)*")


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def is_empty(reply: str) -> bool:
    """The reply has no word."""
    return not _words(reply)


def stutters(reply: str) -> bool:
    """The reply says a word twice in a row, whatever case or punctuation lies between."""
    return any(first == second for first, second in pairwise(_words(reply)))


def only_repeats(reply: str, evidence: Iterable[str]) -> bool:
    """The reply is one unbroken run of words from its evidence, whole or in part."""
    phrase = " ".join(_words(reply))
    return bool(phrase) and any(f" {phrase} " in f" {' '.join(_words(e))} " for e in evidence)
