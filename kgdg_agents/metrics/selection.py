"""How well a system ranks its knowledge and candidate replies."""

from collections.abc import Sequence

from kgdg_agents.dialogue import Piece
from kgdg_agents.words import parlai_words

DEPTHS = (1, 5, 10)


def of_ranking(ranked: Sequence[Piece], gold: Sequence[Piece]) -> dict[str, float]:
    """A sentence counts once, under however many titles it stands. Unranked gold is a miss."""
    wanted = {piece.text for piece in gold}
    texts = dict.fromkeys(piece.text for piece in ranked)
    ranks = [rank for rank, text in enumerate(texts, 1) if text in wanted]
    recalls = {
        f"knowledge_recall@{depth}": sum(rank <= depth for rank in ranks) / len(wanted)
        for depth in DEPTHS
    }
    return recalls | {"knowledge_mrr": 1 / ranks[0] if ranks else 0.0}


def is_hit(candidate: str, references: Sequence[str]) -> bool:
    """As ParlAI's hits@1 compares them."""
    return parlai_words(candidate) in map(parlai_words, references)
