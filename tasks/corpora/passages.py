"""A passage's sentences, and those in which an answer stands."""

import re

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.stable.documents import split_document
from kgdg_agents.files.text import tidy


class Passage:
    def __init__(self, text: str, title: str = "") -> None:
        self._text = text
        # A paragraph on its own is never taken for a heading or a FAQ, so its words stay whole.
        paragraphs = map(tidy, re.split(r"\n\s*\n", text))
        self.pieces = tuple(
            Piece(piece.text, tidy(title))
            for paragraph in paragraphs
            for _, piece in split_document(paragraph)
        )

    def at(self, start: int, end: int) -> tuple[Piece, ...]:
        """The pieces that these characters of the text fall in."""
        first, last = (len(_unspaced(self._text[:offset])) for offset in (start, end))
        whole, found, reached = _unspaced(self._text), [], 0
        for piece in self.pieces:
            letters = _unspaced(piece.text)
            begins = max(reached, whole.find(letters, reached))
            reached = begins + len(letters)
            if begins < last and first < reached:
                found.append(piece)
        return tuple(found)


def _unspaced(text: str) -> str:
    return tidy(text).replace(" ", "")
