"""Turns a person's document into knowledge pieces."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path

from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import read_plain_text, tidy

_SHORTENED_WORDS = (
    "mr mrs ms dr prof st mt jr sr lt col gen capt sgt rev inc ltd co corp bros vs approx fig "
    "e.g i.e a.m p.m u.s u.k d.c ph.d jan feb apr aug sept oct nov dec"
)
_ABBREVIATIONS = set(_SHORTENED_WORDS.split())
_HEADING = re.compile(r"#{1,6}\s+(.*)")
_LIST_MARKER = re.compile(r"([-*+•]|\d{1,2}[.)])\s+")
_SENTENCE_END = re.compile(r"[.!?][\"')\]\u201d\u2019]*$")
_INITIAL = re.compile(r"[A-Z]\.")
_NARROWEST_COLUMN = 30

_NumberedLine = tuple[int, str]

_parameters = PunktParameters()
_parameters.abbrev_types = _ABBREVIATIONS
_splitter = PunktSentenceTokenizer(_parameters)


def split_sentences(text: str) -> list[str]:
    return _splitter.tokenize(" ".join(text.split()))


def read_document(path: Path) -> tuple[Piece, ...]:
    sentences = split_document(read_plain_text(path, "knowledge file"))
    pieces = tuple(replace(piece, source=f"{path}:{number}") for number, piece in sentences)
    if not pieces:
        raise InputError(f"The knowledge file {path} has no sentences. Add some text to it.")
    return pieces


def split_document(document: str) -> Iterator[tuple[int, Piece]]:
    """Prose, a list, or a sentence a line, as pieces and their lines. `#` headings are titles."""
    title = ""
    for passage in _passages(document):
        text = " ".join(line for _, line in passage)
        if heading := _HEADING.fullmatch(text):
            title = heading[1]
            continue
        line_ends = list(accumulate(len(line) + 1 for _, line in passage))
        for start, end in _splitter.span_tokenize(text):
            if any(character.isalnum() for character in text[start:end]):
                number, _ = passage[bisect_right(line_ends, start)]
                yield number, Piece(text[start:end], title)


def _passages(text: str) -> Iterator[list[_NumberedLine]]:
    """Group the lines that a sentence may run across."""
    lines = [(number, tidy(line)) for number, line in enumerate(text.split("\n"), 1)]
    for has_text, group in groupby(lines, key=lambda numbered: bool(numbered[1])):
        if not has_text:
            continue
        block = list(group)
        # With no full stop anywhere, the lines are separate facts rather than wrapped prose.
        is_prose = any(_SENTENCE_END.search(line) for _, line in block)
        width = max(_NARROWEST_COLUMN, *(len(line) for _, line in block))
        passage: list[_NumberedLine] = []
        for number, line in block:
            if passage and not (is_prose and _continues(passage[-1][1], line, width)):
                yield passage
                passage = []
            marker = _LIST_MARKER.match(line)
            passage.append((number, line[marker.end() :] if marker else line))
        yield passage


def _continues(previous: str, line: str, width: int) -> bool:
    if _HEADING.match(previous) or _HEADING.match(line) or _LIST_MARKER.match(line):
        return False
    if _SENTENCE_END.search(previous):
        last_word = previous.split()[-1].lstrip("(")
        return bool(_INITIAL.fullmatch(last_word)) or last_word[:-1].lower() in _ABBREVIATIONS
    # A line that had room for the next word was ended on purpose, as a title is.
    was_full = len(previous) + 1 + len(line.split()[0]) > width
    return was_full or (line[0].islower() and not previous.islower())
