"""How a reply stands to its evidence, and its evidence to the gold knowledge."""

import re
from collections.abc import Sequence
from functools import lru_cache

from nltk.stem import PorterStemmer

from kgdg_agents.dialogue import Piece
from kgdg_agents.metrics.faults import only_repeats
from kgdg_agents.metrics.words import plain_words

# Stock stop lists hold numbers and negations, which are the very claims that need support.
_FUNCTION_WORDS = """
a an the this that these those some any each every such other another own same
i me my mine myself we us our ours you your yours yourself he him his himself she her hers herself
it its itself they them their theirs themselves there here who whom whose which what when where why
how am is are was were be been being have has had having do does did doing will would shall should
can could may might must let and or but so if then than as because while though although also too
very just really quite of in on at by for with from to into onto about up out off through during
oh ah hi hello hey yes yeah well ok okay
"""
_NO_CONTENT = frozenset(_FUNCTION_WORDS.split())
_NEGATIONS = ("no", "not", "cannot")
_MOST_SOURCES = 3
_stemmer = PorterStemmer()


def grounding(reply: str, evidence: Sequence[Piece]) -> float | None:
    """The share of the reply's content words that are in its evidence. None if it has none."""
    content = content_stems(reply)
    supported = frozenset().union(*map(_vocabulary, evidence))
    return sum(word in supported for word in content) / len(content) if content else None


def content_words(text: str) -> list[str]:
    """Those of three letters or more, as they are written."""
    words = re.findall(r"[\w'\u2019]+", text)
    return [w for w in words if w.isalpha() and len(w) > 2 and _stem(w.lower()) not in ("", "not")]


def best_support(reply: str, pool: Sequence[Piece]) -> tuple[Piece, ...]:
    """Evidence for a system that cites none: the one piece that supports its reply most."""
    content = content_stems(reply)
    counts = [sum(map(_vocabulary(piece).__contains__, content)) for piece in pool]
    most = max(counts, default=0)
    if not most:
        return ()
    tied = [piece for piece, count in zip(pool, counts, strict=True) if count == most]
    return (max(tied, key=lambda piece: only_repeats(reply, [piece.text])),)


def likely_sources(reply: str, pool: Sequence[Piece]) -> list[Piece]:
    """The few pieces that together hold most of a reply's content words, in the pool's order."""
    sources: set[Piece] = set()
    missing = set(content_stems(reply))
    for _ in range(_MOST_SOURCES if pool else 0):
        best = max(pool, key=lambda piece: len(missing & _vocabulary(piece)))
        if missing & _vocabulary(best):
            sources.add(best)
            missing -= _vocabulary(best)
    return [piece for piece in dict.fromkeys(pool) if piece in sources]


def cites_gold(evidence: Sequence[Piece], gold: Sequence[Piece]) -> bool:
    """Whether the first piece is a gold one. Citing none is right where the corpus did too."""
    if not gold or not evidence:
        return not gold and not evidence
    return any(evidence[0].text == piece.text for piece in gold)


@lru_cache(maxsize=2**17)
def _vocabulary(piece: Piece) -> frozenset[str]:
    return frozenset(content_stems(f"{piece.title} {piece.text}"))


def content_stems(text: str) -> list[str]:
    return [stem for stem in map(_stem, plain_words(text)) if stem]


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    if word in _NEGATIONS or word.endswith("n't"):
        return "not"
    word = (
        word.partition("'")[0] if word.endswith(("'s", "'m", "'d", "'re", "'ve", "'ll")) else word
    )
    return "" if word in _NO_CONTENT else _stemmer.stem(word)
