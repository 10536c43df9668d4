"""The ways in which metrics cut text into words. Changing one changes published scores."""

import re
import string
from functools import lru_cache

from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

_WORD = re.compile(r"\w+(?:(?:'|(?<=\d)[-.,:/](?=\d))\w+)*")
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_ARTICLE = re.compile(r"\b(?:an?|the)\b")
_STRAIGHT = str.maketrans(
    "\u2018\u2019\u201a\u201b\u02bc\u201c\u201d\u201e\u201f", "'''''" + '""""'
)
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
