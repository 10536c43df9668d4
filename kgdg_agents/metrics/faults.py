"""Faults of a single reply that word overlap does not punish."""

import re
from collections import Counter
from itertools import pairwise

from nltk import ngrams

from kgdg_agents.words import plain_words

_LONGEST_LOOP = 50
_SENTENCE_END = re.compile(r"[.!?]\s")


def is_empty(reply: str) -> bool:
    """The reply has no word."""
    return not plain_words(reply)


def stutters(reply: str) -> bool:
    """A sentence of the reply says a word twice in a row, whatever its case or a comma between."""
    pairs = (pair for part in _SENTENCE_END.split(reply) for pair in pairwise(plain_words(part)))
    return any(first == second for first, second in pairs)


def loops(reply: str) -> bool:
    """The reply says a phrase twice in a row, or the same three words three times."""
    words = plain_words(reply)
    repeats_at_once = any(
        words[start : start + size] == words[start + size : start + 2 * size]
        for size in range(2, min(_LONGEST_LOOP, len(words) // 2) + 1)
        for start in range(len(words) - 2 * size + 1)
    )
    return repeats_at_once or any(count >= 3 for count in Counter(ngrams(words, 3)).values())
