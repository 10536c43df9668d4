"""Search by shared words."""

import re
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from kgdg_agents.metrics.grounding import content_stems

# "K-3" and "K 3" are ways to type "K3".
_SPLIT_CODE = re.compile(r"\b([A-Za-z]{1,3})[- ](\d+)\b")
# A flag or an identifier is a term of its own, beside the words in it.
_IDENTIFIER = re.compile(r"(?<![\w-])--\w[\w-]*|\b[^\W_]+_\w+")
# It keeps its case, as -r and -R are two flags.
_SHORT_FLAG = re.compile(r"(?<![\w)\]-])-[A-Za-z]\w*")
_COMMON_SHARE, _FEWEST_USES_OF_A_COMMON_WORD = 0.2, 4


def terms(text: str) -> list[str]:
    codes = ["".join(parts).lower() for parts in _SPLIT_CODE.findall(text)]
    return [
        *content_stems(text),
        *identifiers(text),
        *(code for code in codes if content_stems(code.rstrip("0123456789"))),
    ]


def identifiers(text: str) -> list[str]:
    return [*_IDENTIFIER.findall(text.lower()), *_SHORT_FLAG.findall(text)]


def without(text: str, other: str) -> str:
    """The text, less the content words of the other."""
    known = set(terms(other))
    return " ".join(word for word in text.split() if known.isdisjoint(terms(word)))


class WordIndex:
    """Which texts hold which terms. Rare terms weigh most, by BM25's inverse document frequency."""

    def __init__(self, texts: Sequence[str]) -> None:
        vectorizer = CountVectorizer(analyzer=terms, binary=True, dtype=np.float32)
        # One more text, as the vectorizer refuses a document with no content word.
        self.holds = vectorizer.fit_transform([*texts, "_"])[:-1]  # Sparse, [texts, terms]
        self._by_term, self._columns = self.holds.tocsc(), vectorizer.vocabulary_
        self._uses = np.diff(self._by_term.indptr)
        self.weights = self._weight(self._uses)

    def matches(self, query: str) -> np.ndarray:
        """[texts, the query's terms]: the share of the query's weight that each match has."""
        wanted = sorted(set(terms(query)))
        known = [self._columns[term] for term in wanted if term in self._columns]
        total = self.weights[known].sum() + (len(wanted) - len(known)) * self._weight(1)
        return self._by_term[:, known].toarray() * (self.weights[known] / (total or 1))

    def with_identifier(self, query: str) -> np.ndarray:
        """Whether each text has one of the query's flags or identifiers, spelled the same."""
        known = [self._columns[w] for w in identifiers(query) if w in self._columns]
        return self._by_term[:, known].toarray().any(1)

    def share_among(self, term: str, places: Sequence[int]) -> float:
        """The share of the texts with this term that are at these places."""
        holders = self._by_term[:, [self._columns[term]]].indices
        return float(np.isin(holders, places).mean())

    def unknown_share(self, query: str) -> float:
        wanted = set(terms(query))
        return sum(term not in self._columns for term in wanted) / max(1, len(wanted))

    def less_common(self, query: str) -> str:
        """The query without the words that many of the texts hold."""
        most = max(_FEWEST_USES_OF_A_COMMON_WORD, _COMMON_SHARE * self.holds.shape[0])

        def is_common(word: str) -> bool:
            columns = (self._columns.get(term) for term in terms(word))
            return any(c is not None and self._uses[c] >= most for c in columns)

        return " ".join(word for word in query.split() if not is_common(word))

    def _weight(self, texts: np.ndarray | int) -> np.ndarray:
        return np.log1p((self.holds.shape[0] - texts + 0.5) / (texts + 0.5))
