"""The measures of one reply that need no model: ROUGE, faults, and its choice of knowledge."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from types import SimpleNamespace

from nltk import ngrams
from rouge_score.rouge_scorer import RougeScorer

from kgdg_agents.dialogue import Piece
from kgdg_agents.words import plain_words, straightened

ROUGE_L_BETA = 1.2
RECALL_DEPTHS = (1, 5, 10)
_LONGEST_LOOP = 50
_SENTENCE_END = re.compile(r"[.!?]\s")
# rouge-score's own tokens are these, but it would drop every letter outside ASCII.
_WORDS = SimpleNamespace(tokenize=re.compile(r"[^\W_]+").findall)
_rouge_n = {order: RougeScorer([f"rouge{order}"], tokenizer=_WORDS) for order in (1, 2)}
_rouge_l = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=list))


def rouge_n(reply: str, references: Sequence[str], order: int) -> float:
    said, *wanted = (straightened(text).lower() for text in (reply, *references))
    return max(_rouge_n[order].score(text, said)[f"rouge{order}"].fmeasure for text in wanted)


def rouge_l(reply: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """As nlg-eval has it: over all tokens, from the best precision and the best recall."""
    scores = [_rouge_l.score(reference, reply)["rougeL"] for reference in references]
    precision, recall = max(s.precision for s in scores), max(s.recall for s in scores)
    weight = ROUGE_L_BETA**2
    return (1 + weight) * precision * recall / (recall + weight * precision) if recall else 0.0


def is_empty(reply: str) -> bool:
    """The reply has no word."""
    return not plain_words(reply)


def stutters(reply: str) -> bool:
    """A sentence of the reply says a word twice in a row, whatever its case or a comma between."""
    pairs = (pair for part in _SENTENCE_END.split(reply) for pair in pairwise(plain_words(part)))
    return any(first == second for first, second in pairs)


def loops(reply: str) -> bool:
    """The reply says a phrase twice in a row, or the same three words three times."""
    words = plain_words(reply)
    repeats_at_once = any(
        words[start : start + size] == words[start + size : start + 2 * size]
        for size in range(2, min(_LONGEST_LOOP, len(words) // 2) + 1)
        for start in range(len(words) - 2 * size + 1)
    )
    return repeats_at_once or any(count >= 3 for count in Counter(ngrams(words, 3)).values())


def cites_gold(evidence: Sequence[Piece], gold: Sequence[Piece]) -> bool:
    """Whether the first piece is a gold one. Citing none is right where the corpus did too."""
    if not gold or not evidence:
        return not gold and not evidence
    return any(evidence[0].text == piece.text for piece in gold)


def ranking_scores(ranked: Sequence[Piece], gold: Sequence[Piece]) -> dict[str, float]:
    """A sentence counts once, under however many titles it stands. Unranked gold is a miss."""
    wanted = {piece.text for piece in gold}
    texts = dict.fromkeys(piece.text for piece in ranked)
    ranks = [rank for rank, text in enumerate(texts, 1) if text in wanted]
    recalls = {
        f"knowledge_recall@{depth}": sum(rank <= depth for rank in ranks) / len(wanted)
        for depth in RECALL_DEPTHS
    }
    return recalls | {"knowledge_mrr": 1 / ranks[0] if ranks else 0.0}
