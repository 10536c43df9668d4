"""Search by shared words."""

import re
from collections.abc import Iterable
from itertools import chain

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from kgdg_agents.words import content_stems

# An option or an identifier is a term of its own, beside the words in it. -r and -R are two.
_IDENTIFIER = re.compile(r"(?<![\w)\]-])--?[A-Za-z][\w-]*|\b[^\W_]+_\w+")
_K1, _B = 1.2, 0.75


def terms(text: str) -> list[str]:
    return [*content_stems(text), *_IDENTIFIER.findall(text)]


class BM25:
    """Robertson and Zaragoza's (2009), with Lucene's inverse document frequency."""

    def __init__(self, texts: Iterable[str]) -> None:
        vectorizer = CountVectorizer(analyzer=terms, dtype=np.float32)
        # One more text, as the vectorizer refuses a document with no term at all.
        counts = vectorizer.fit_transform(chain(texts, ["none"]))[:-1].tocsc()
        lengths = np.asarray(counts.sum(1)).ravel()
        norms = _K1 * (1 - _B + _B * lengths / max(lengths.mean(), 1))
        counts.data /= counts.data + norms[counts.indices]
        self._saturated, self._columns = counts, vectorizer.vocabulary_

    def scores(self, query: str) -> np.ndarray:
        """For each text."""
        known = {term: idf for term, idf in self.weights(query).items() if term in self._columns}
        columns = [self._columns[term] for term in known]
        return self._saturated[:, columns] @ np.array(list(known.values()))

    def weights(self, query: str) -> dict[str, float]:
        """The inverse document frequency of each of its terms."""
        count = self._saturated.shape[0]
        uses = {term: max(1, self.uses(term)) for term in terms(query)}
        return {term: np.log1p((count - n + 0.5) / (n + 0.5)) for term, n in uses.items()}

    def uses(self, term: str) -> int:
        """How many texts hold it."""
        column, starts = self._columns.get(term), self._saturated.indptr
        return 0 if column is None else int(starts[column + 1] - starts[column])
