"""Word overlap of one reply with its references."""

from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace

from rouge_score.rouge_scorer import RougeScorer

from kgdg_agents.metrics.words import parlai_words

ROUGE_L_BETA = 1.2

# The scorer is handed tokens, since its own tokenizer drops all but ASCII letters and digits.
_rouge = RougeScorer(["rouge1", "rougeL"], tokenizer=SimpleNamespace(tokenize=list))


def f1(reply: str, references: Sequence[str]) -> float:
    """ParlAI's F1, without the seconds that importing ParlAI takes."""
    said = Counter(parlai_words(reply))
    wanted = [Counter(parlai_words(reference)) for reference in references]
    return max(2 * (said & w).total() / (said.total() + w.total() or 1) for w in wanted)


def rouge(reply: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
    """ROUGE-1 F, and ROUGE-L F as nlg-eval has it: of the best precision and the best recall."""
    scores = [_rouge.score(reference, reply) for reference in references]
    precision = max(score["rougeL"].precision for score in scores)
    recall = max(score["rougeL"].recall for score in scores)
    weight = ROUGE_L_BETA**2
    longest = (1 + weight) * precision * recall / (recall + weight * precision) if recall else 0.0
    return max(score["rouge1"].fmeasure for score in scores), longest
