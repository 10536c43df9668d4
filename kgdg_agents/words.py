"""Cuts text into words, and compares texts by them. Scores and trained models depend on each."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from nltk.stem import PorterStemmer
from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

from kgdg_agents.dialogue import Piece

_WORD = re.compile(r"\w+(?:(?:'|(?<=\d)[-.,:/](?=\d))\w+)*")
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_ARTICLE = re.compile(r"\b(?:an?|the)\b")
_STRAIGHT = str.maketrans(
    "\u2018\u2019\u201a\u201b\u02bc\u201c\u201d\u201e\u201f", "'''''" + '""""'
)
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
_MOST_SOURCES = 3
_NEGATIONS = ("no", "not", "cannot")
_stemmer = PorterStemmer()
# Untrained, so that it needs no download.
_sentences = PunktSentenceTokenizer()
# Most of the time of scoring goes here, and dialogue repeats itself.
_tokenize = lru_cache(maxsize=2**16)(NLTKWordTokenizer().tokenize)


def straightened(text: str) -> str:
    """With the quotes and apostrophes of a keyboard, in place of a word processor's."""
    return text if text.isascii() else text.translate(_STRAIGHT)


def nltk_tokens(text: str) -> list[str]:
    """Lower case, with punctuation kept. Only a sentence's last full stop is split off."""
    sentences = _sentences.tokenize(straightened(text).lower())
    return [token for sentence in sentences for token in _tokenize(sentence)]


def parlai_words(text: str) -> list[str]:
    """What ParlAI's F1 counts: lower case, with no punctuation and no articles."""
    return _ARTICLE.sub(" ", _PUNCTUATION.sub(" ", straightened(text).lower())).split()


def plain_words(text: str) -> list[str]:
    """Lower case, with contractions and numbers whole."""
    return _WORD.findall(straightened(text).lower())


@lru_cache(maxsize=2**17)
def vocabulary_of(piece: Piece) -> frozenset[str]:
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


def grounded_share(reply: str, evidence: Sequence[Piece]) -> float | None:
    """The share of the reply's content words that are in its evidence. None if it has none."""
    content = content_stems(reply)
    supported = frozenset().union(*map(vocabulary_of, evidence))
    return sum(word in supported for word in content) / len(content) if content else None


def content_words(text: str) -> list[str]:
    """Those of three letters or more, as they are written."""
    words = re.findall(r"[\w'\u2019]+", text)
    return [w for w in words if w.isalpha() and len(w) > 2 and _stem(w.lower()) not in ("", "not")]


def best_support(reply: str, pool: Sequence[Piece]) -> tuple[Piece, ...]:
    """Evidence for a system that cites none: the one piece that supports its reply most."""
    content = content_stems(reply)
    counts = [sum(map(vocabulary_of(piece).__contains__, content)) for piece in pool]
    most = max(counts, default=0)
    if not most:
        return ()
    tied = [piece for piece, count in zip(pool, counts, strict=True) if count == most]
    return (max(tied, key=lambda piece: only_repeats(reply, [piece.text])),)


def only_repeats(reply: str, evidence: Iterable[str]) -> bool:
    """The reply is one unbroken run of words from its evidence, whole or in part."""
    phrase = " ".join(plain_words(reply))
    return bool(phrase) and any(f" {phrase} " in f" {' '.join(plain_words(e))} " for e in evidence)


def likely_sources(reply: str, pool: Sequence[Piece]) -> list[Piece]:
    """The few pieces that together hold most of a reply's content words, in the pool's order."""
    sources: set[Piece] = set()
    missing = set(content_stems(reply))
    for _ in range(_MOST_SOURCES if pool else 0):
        best = max(pool, key=lambda piece: len(missing & vocabulary_of(piece)))
        if missing & vocabulary_of(best):
            sources.add(best)
            missing -= vocabulary_of(best)
    return [piece for piece in dict.fromkeys(pool) if piece in sources]


def f1(reply: str, references: Sequence[str]) -> float:
    """ParlAI's F1, without the seconds that importing ParlAI takes."""
    said = Counter(parlai_words(reply))
    wanted = [Counter(parlai_words(reference)) for reference in references]
    return max(2 * (said & w).total() / (said.total() + w.total() or 1) for w in wanted)
