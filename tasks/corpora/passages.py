"""Pools from a corpus's passages: their sentences, and like passages to stand beside them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, islice

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.stable.documents import split_document
from kgdg_agents.files.text import tidy, wording

from ..episodes import digest

# A commoner word tells little, and to follow it would take quadratic time.
_MOST_TEXTS_OF_A_WORD = 50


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


class Lookalikes:
    """It shares nothing with a chat's search, so that a better search changes no pool."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = sorted(set(texts), key=digest)
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(self._texts):
            for word in set(wording(text).split()):
                self._holders[word].append(index)

    def fill(
        self, own: Collection[str], query: str, size: int, barred: Collection[str] = ()
    ) -> list[str]:
        """`own` and as many others as make up `size`, in an order that does not tell them apart."""
        scores: Counter[int] = Counter()
        for word in sorted(set(wording(query).split())):
            if len(holders := self._holders[word]) <= _MOST_TEXTS_OF_A_WORD:
                scores.update({index: _MOST_TEXTS_OF_A_WORD // len(holders) for index in holders})
        count, start = len(self._texts), int(digest(query), 16)
        unscored = (i for step in range(count) if (i := (start + step) % count) not in scores)
        ranked = (self._texts[i] for i in chain((i for i, _ in scores.most_common()), unscored))
        others = (text for text in ranked if text not in own and text not in barred)
        chosen = {*own, *islice(others, max(0, size - len(own)))}
        return sorted(chosen, key=lambda text: digest(query + text))
