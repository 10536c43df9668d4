"""The simplest search of a pool, for the baselines."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from sklearn.feature_extraction.text import TfidfVectorizer

from kgdg_agents.dialogue import Context, Piece


def last_heard(context: Context) -> str:
    return "".join(turn.text for turn in context.turns[-1:] if not turn.by_bot)


def ranked(context: Context) -> list[tuple[int, float]]:
    """Each piece's position and its cosine with the topic and the last message, best first."""
    cosines = _index(context.pool)(f"{context.topic} {last_heard(context)}")
    return sorted(enumerate(cosines), key=lambda pair: -pair[1])


@lru_cache(maxsize=64)
def _index(pool: tuple[Piece, ...]) -> Callable[[str], Sequence[float]]:
    """Words are weighted by how rare they are in the pool."""
    vectorizer = TfidfVectorizer()
    texts = [f"{piece.title} {piece.text}" for piece in pool]
    if not any(map(vectorizer.build_analyzer(), texts)):
        return lambda query: [0.0] * len(pool)
    pieces = vectorizer.fit_transform(texts)
    return lambda query: (pieces @ vectorizer.transform([query]).T).toarray()[:, 0].tolist()
