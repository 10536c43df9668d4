"""Fills a pool with texts that resemble a query, where a corpus gives only the right ones."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, islice

from kgdg_agents.files.text import wording

from ..episodes import digest

# A commoner word tells little, and to follow it would take quadratic time.
_MOST_TEXTS_OF_A_WORD = 50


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
