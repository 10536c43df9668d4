"""Word overlap of one reply with its references."""

import re
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace

from rouge_score.rouge_scorer import RougeScorer

from kgdg_agents.words import parlai_words, straightened

ROUGE_L_BETA = 1.2

# rouge-score's own tokens are these, but it would drop every letter outside ASCII.
_WORDS = SimpleNamespace(tokenize=re.compile(r"[^\W_]+").findall)
_rouge_n = {order: RougeScorer([f"rouge{order}"], tokenizer=_WORDS) for order in (1, 2)}
_rouge_l = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=list))


def f1(reply: str, references: Sequence[str]) -> float:
    """ParlAI's F1, without the seconds that importing ParlAI takes."""
    said = Counter(parlai_words(reply))
    wanted = [Counter(parlai_words(reference)) for reference in references]
    return max(2 * (said & w).total() / (said.total() + w.total() or 1) for w in wanted)


def rouge_n(reply: str, references: Sequence[str], order: int) -> float:
    said, *wanted = (straightened(text).lower() for text in (reply, *references))
    return max(_rouge_n[order].score(text, said)[f"rouge{order}"].fmeasure for text in wanted)


def rouge_l(reply: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """As nlg-eval has it: over all tokens, from the best precision and the best recall."""
    scores = [_rouge_l.score(reference, reply)["rougeL"] for reference in references]
    precision, recall = max(s.precision for s in scores), max(s.recall for s in scores)
    weight = ROUGE_L_BETA**2
    return (1 + weight) * precision * recall / (recall + weight * precision) if recall else 0.0
