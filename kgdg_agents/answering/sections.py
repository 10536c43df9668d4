"""Which headings a message names, and which other sections could be mistaken for those."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from kgdg_agents.answering.words import WordIndex, terms
from kgdg_agents.dialogue import SUBHEADING, Piece

# A heading, after those that it stands under.
Heading = tuple[str, ...]
# How fully a message names each heading, from 0 to 1.
Named = dict[Heading, float]

_LEAST_OF_A_NAME = 0.3
_MOST_NAMED = 8
_UNLIKE_AND_ALIKE = (0.25, 0.4)


class Sections:
    def __init__(self, pieces: Sequence[Piece], words: WordIndex) -> None:
        self._words, self._count = words, len(pieces)
        self._members: dict[Heading, list[int]] = defaultdict(list)
        self._paths = [tuple(filter(None, piece.title.split(SUBHEADING))) for piece in pieces]
        for place, path in enumerate(self._paths):
            for heading in _lineage(path):
                self._members[heading].append(place)
        self._children: dict[Heading, list[Heading]] = defaultdict(list)
        for heading in self._members:
            self._children[heading[:-1]].append(heading)
        own = {heading: set(terms(heading[-1])) for heading in self._members}
        uses = Counter((heading[:-1], term) for heading in own for term in own[heading])
        self._shares: dict[str, Named] = defaultdict(dict)
        for heading, found in own.items():
            if len(self._members[heading]) < len(pieces):
                # In "Kettle K2" beside "Kettle K3", it is "K2" that tells which.
                weights = {term: uses[heading[:-1], term] ** -2 for term in found}
                for term, weight in weights.items():
                    self._shares[term][heading] = weight / sum(weights.values())
        self._profile = lru_cache(maxsize=1024)(self._find_profile)

    def named_by(self, message: str) -> Named:
        named: Named = defaultdict(float)
        for term in sorted(set(terms(message))):
            for heading, share in self._shares.get(term, {}).items():
                named[heading] += share
        best = sorted(named, key=named.__getitem__, reverse=True)[:_MOST_NAMED]
        return {heading: named[heading] for heading in best if named[heading] >= _LEAST_OF_A_NAME}

    def singled_out_by(self, message: str) -> Named:
        """As `named_by`, as far as the words are a name: one that other sections seldom use."""
        said = [term for term in sorted(set(terms(message))) if term in self._shares]
        return {
            heading: sum(
                share * self._words.share_among(term, self._members[heading]) ** 2
                for term in said
                if (share := self._shares[term].get(heading))
            )
            for heading in self.named_by(message)
        }

    def under(self, named: Named) -> np.ndarray:
        """For each piece, how fully one of its headings is named."""
        shares = np.zeros(self._count)
        for heading, share in sorted(named.items(), key=lambda item: item[1]):
            shares[self._members[heading]] = share
        return shares

    def rivalry(self, place: int, named: Named) -> float:
        """Whether a section like this piece's is named in its stead, as another product's is."""
        path, rivalry = self._paths[place], 0.0
        for heading, share in named.items():
            own = path[: len(heading)]
            if own != heading[: len(own)] and (lead := share - named.get(own, 0)) > 0:
                rivalry = max(rivalry, lead * self._likeness(own, heading))
        return rivalry

    def twinned(self, named: Named) -> Named:
        """The headings, as far as a sister beside each is built like it, as products are."""
        twinned = {}
        for heading, share in named.items():
            sisters = self._children[heading[:-1]]
            at = sisters.index(heading)
            beside = sisters[max(0, at - 1) : at] + sisters[at + 1 : at + 2]
            likeness = max((self._likeness(heading, sister) for sister in beside), default=0)
            twinned[heading] = share * float(np.interp(likeness, _UNLIKE_AND_ALIKE, (0, 1)))
        return twinned

    def _likeness(self, first: Heading, second: Heading) -> float:
        return float(self._profile(first).multiply(self._profile(second)).sum())

    def _find_profile(self, heading: Heading) -> Any:
        """A sparse unit vector of the terms that a section uses."""
        return normalize(self._words.holds[self._members[heading]].max(axis=0).tocsr())


def _lineage(path: Heading) -> list[Heading]:
    return [path[:depth] for depth in range(1, len(path) + 1)]
