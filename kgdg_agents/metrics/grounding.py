"""How a reply stands to its evidence, and its evidence to the gold knowledge."""

from collections.abc import Sequence

from kgdg_agents.dialogue import Piece
from kgdg_agents.words import content_stems, vocabulary_of

_MOST_SOURCES = 3


def likely_sources(reply: str, pool: Sequence[Piece]) -> list[Piece]:
    """The few pieces that together hold most of a reply's content words, in the pool's order."""
    sources: set[Piece] = set()
    missing = set(content_stems(reply))
    for _ in range(_MOST_SOURCES if pool else 0):
        best = max(pool, key=lambda piece: len(missing & vocabulary_of(piece)))
        if missing & vocabulary_of(best):
            sources.add(best)
            missing -= vocabulary_of(best)
    return [piece for piece in dict.fromkeys(pool) if piece in sources]


def cites_gold(evidence: Sequence[Piece], gold: Sequence[Piece]) -> bool:
    """Whether the first piece is a gold one. Citing none is right where the corpus did too."""
    if not gold or not evidence:
        return not gold and not evidence
    return any(evidence[0].text == piece.text for piece in gold)
