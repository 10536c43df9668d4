"""The ways in which metrics cut text into words. Changing one changes published scores."""

import re
import string
from functools import lru_cache

from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

_WORD = re.compile(r"\w+(?:(?:'|(?<=\d)[-.,:/](?=\d))\w+)*")
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_ARTICLE = re.compile(r"\b(?:an?|the)\b")
# Untrained, so that it needs no download.
_sentences = PunktSentenceTokenizer()
# Most of the time of scoring goes here, and dialogue repeats itself.
_tokenize = lru_cache(maxsize=2**16)(NLTKWordTokenizer().tokenize)


def nltk_tokens(text: str) -> list[str]:
    """Lower case, with punctuation kept. Only a sentence's last full stop is split off."""
    sentences = _sentences.tokenize(text.lower())
    return [token for sentence in sentences for token in _tokenize(sentence)]


def parlai_words(text: str) -> list[str]:
    """What ParlAI's F1 counts: lower case, with no punctuation and no articles."""
    return _ARTICLE.sub(" ", _PUNCTUATION.sub(" ", text.lower())).split()


def plain_words(text: str) -> list[str]:
    """Lower case, with contractions and numbers whole."""
    return _WORD.findall(text.lower().replace("\u2019", "'"))
