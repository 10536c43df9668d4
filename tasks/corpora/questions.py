"""A question and its answer, as the turns of a dialogue."""

from collections.abc import Iterable

from kgdg_agents.dialogue import STOCK_FALLBACK, Piece
from kgdg_agents.files.text import tidy

from ..episodes import Utterance


def exchange(
    question: str, pool: tuple[Piece, ...], answers: Iterable[str], evidence: Iterable[Piece] = ()
) -> list[Utterance]:
    """No answers: the pool has none. No evidence: the corpus does not say where the answer is."""
    asked = Utterance(tidy(question), False, pool)
    written = [text for text in dict.fromkeys(map(tidy, answers)) if text]
    if not written:
        return [asked, Utterance(STOCK_FALLBACK, True, pool, gold=(), answerable=False)]
    gold, others = tuple(dict.fromkeys(evidence)) or None, tuple(written[1:])
    return [
        asked,
        Utterance(written[0], True, pool, gold, answerable=True, other_references=others),
    ]
