"""Where a sentence ends."""

import re
from collections.abc import Iterator

from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

_SHORTENED_WORDS = (
    "mr mrs ms dr prof st mt jr sr lt col gen capt sgt rev inc ltd co corp bros vs approx fig "
    "e.g i.e a.m p.m u.s u.k d.c ph.d jan feb apr aug sept oct nov dec tbsp tsp oz lb lbs vol ave"
)
_ABBREVIATIONS = set(_SHORTENED_WORDS.split())
_STOP = re.compile(r"[.!?][\"')\]\u201d\u2019]*$")
_INITIAL = re.compile(r"[A-Z]\.")

_parameters = PunktParameters()
_parameters.abbrev_types = _ABBREVIATIONS
_splitter = PunktSentenceTokenizer(_parameters)


def split_sentences(text: str) -> list[str]:
    return _splitter.tokenize(" ".join(text.split()))


def sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    return _splitter.span_tokenize(text)


def has_stop(text: str) -> bool:
    return bool(_STOP.search(text))


def ends_in_abbreviation(text: str) -> bool:
    word = text.split()[-1].lstrip("(")
    return bool(_INITIAL.fullmatch(word)) or (
        word[-1] == "." and word[:-1].lower() in _ABBREVIATIONS
    )
