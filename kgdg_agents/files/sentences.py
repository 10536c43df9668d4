"""Where a sentence ends."""

import re
from collections.abc import Iterator
from itertools import pairwise

from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

_SHORTENED_WORDS = (
    "mr mrs ms dr prof st mt jr sr lt col gen capt sgt rev inc ltd co corp bros vs approx fig "
    "e.g i.e a.m p.m u.s u.k d.c ph.d jan feb apr aug sept oct nov dec tbsp tsp oz lb lbs vol ave"
)
_ABBREVIATIONS = set(_SHORTENED_WORDS.split())
# These also end sentences, so it takes a capital after them to tell.
_MAY_BE_SHORTENED = re.compile(
    r"\b(No|Mar|Jun|Jul|Sep|Mon|Tues?|Wed|Thu|Fri|Sat|Sun|ft|mins?|hrs?|max|etc|ext|incl|pp?)\. $"
)
_STOP = re.compile(r"[.!?][\"')\]\u201d\u2019]*$")
_INITIAL = re.compile(r"[A-Z]\.")
# NLTK gives up on a text after five seconds, so a long one is read in overlapping windows.
_WINDOW, _OVERLAP = 20_000, 1_000

_parameters = PunktParameters()
_parameters.abbrev_types = _ABBREVIATIONS
_splitter = PunktSentenceTokenizer(_parameters)


def split_sentences(text: str) -> list[str]:
    text = " ".join(text.split())
    return [text[start:end] for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    spans, begun = [], 0
    for end, start in _gaps(text):
        if text[start].isupper() or not _MAY_BE_SHORTENED.search(text[max(0, start - 8) : start]):
            spans.append((begun, end))
            begun = start
    length = len(text.rstrip())
    return [*spans, (begun, length)] if length else []


def _gaps(text: str) -> Iterator[tuple[int, int]]:
    """Where one sentence ends, and where the next one starts."""
    for at in range(0, len(text), _WINDOW):
        offset = max(0, at - _OVERLAP)
        spans = _splitter.span_tokenize(text[offset : at + _WINDOW + _OVERLAP])
        for (_, end), (start, _) in pairwise(spans):
            if at <= offset + start < at + _WINDOW:
                yield offset + end, offset + start


def split_question(text: str) -> tuple[str, list[str]]:
    """The question that a FAQ's piece opens with, if any, and the sentences after it."""
    sentences = split_sentences(text)
    length = max((n for n, s in enumerate(sentences[:-1][:2], 1) if s.endswith("?")), default=0)
    return " ".join(sentences[:length]), sentences[length:]


def has_stop(text: str) -> bool:
    return bool(_STOP.search(text))


def ends_in_abbreviation(text: str) -> bool:
    word = text.split()[-1].lstrip("(")
    return bool(_INITIAL.fullmatch(word)) or (
        word[-1] == "." and word[:-1].lower() in _ABBREVIATIONS
    )
