"""Tells a persona, which is chatted in, from a document, which is looked up."""

import re
from collections.abc import Sequence

from kgdg_agents.dialogue import Piece

# The source of the sentences of the flag.
SOURCE = "--persona"

_FIRST_PERSON = re.compile(r"\b(i|my|me)\b(?![./]\w)", re.IGNORECASE)
_MOST_SENTENCES, _MOST_WORDS, _LEAST_SHARE = 20, 25, 0.75


def persona_places(pieces: Sequence[Piece]) -> list[int]:
    """Those of the flag, or all where the knowledge is a few short sentences about oneself."""
    if len(pieces) <= _MOST_SENTENCES:
        about_oneself = sum(map(_is_about_oneself, pieces))
        if about_oneself >= _LEAST_SHARE * len(pieces):
            return list(range(len(pieces)))
    return [place for place, piece in enumerate(pieces) if piece.source == SOURCE]


def _is_about_oneself(piece: Piece) -> bool:
    is_short = len(piece.text.split()) <= _MOST_WORDS and "?" not in piece.text
    return is_short and bool(_FIRST_PERSON.search(piece.text))
