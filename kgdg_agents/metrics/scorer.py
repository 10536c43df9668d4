"""Every metric of one reply. Teachers, agents and `kgdg score` all score through this."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import nltk
from nltk.corpus import wordnet
from nltk.translate.meteor_score import meteor_score

from kgdg_agents import words
from kgdg_agents.dialogue import Piece
from kgdg_agents.metrics import declining, measures
from kgdg_agents.metrics.embeddings import read_word_vectors
from kgdg_agents.metrics.learned import Learned
from kgdg_agents.metrics.statistics import (
    BLEU_EPSILON,
    Bleu,
    Mean,
    PooledNgrams,
    ReferenceLoss,
    Statistic,
    distinct_share,
    entropy,
)
from kgdg_agents.words import nltk_tokens, parlai_words, straightened

# Goes up whenever a definition changes, so that signatures tell such scores apart.
_VERSION = 2
GET_WORDNET = "python -m nltk.downloader wordnet omw-1.4"
GET_VECTORS = "glove.6B.300d.txt, from https://nlp.stanford.edu/data/glove.6B.zip"


@dataclass(frozen=True)
class Answer:
    """A system's reply, with all that is known of its turn."""

    text: str | None
    references: Sequence[str] = ()
    pool: Sequence[Piece] = ()
    # None: the system does not cite. Empty: it says that it used no knowledge.
    evidence: Sequence[Piece] | None = None
    gold: Sequence[Piece] | None = None
    # What `knowledge_f1` compares with. A corpus may mark a passage, and no piece within it.
    gold_text: str | None = None
    # The pool as the system ranks it, best first.
    ranking: Sequence[Piece] | None = None
    # The system's pick among the corpus's candidate replies.
    candidate: str | None = None
    # The reply says that the knowledge does not answer.
    declined: bool = False
    # None: the corpus does not say.
    answerable: bool | None = None
    # The corpus has no replies, and the reference only fills ParlAI's label.
    has_placeholder: bool = False
    # From a system that scores the reference.
    loss: ReferenceLoss | None = None

    @property
    def is_comparable(self) -> bool:
        return bool(self.references) and not self.has_placeholder


@cache
def has_wordnet() -> bool:
    try:
        wordnet.ensure_loaded()
    except LookupError:
        return False
    return True


@dataclass(frozen=True)
class Scorer:
    """Resources load at the first reply that needs them, so that a chat never pays for them."""

    meteor: bool = True
    word_vectors: Path | None = None
    learned: Learned = field(default_factory=Learned)

    def score(self, answer: Answer) -> dict[str, Statistic]:
        return self.score_words(answer) | self.score_by_models(answer)

    def score_by_models(self, answer: Answer) -> dict[str, Statistic]:
        if answer.text is None or not self.learned.keys:
            return {}
        text, values = straightened(answer.text), {}
        claim = declining.after_declining(text) if answer.declined else text
        is_judged = (answer.pool or answer.evidence) and (claim or not answer.declined)
        if "supported" in self.learned.keys and is_judged:
            values["supported"] = float(self._is_supported(claim, answer))
        if "bertscore" in self.learned.keys and answer.is_comparable:
            references = [straightened(reference) for reference in answer.references]
            values["bertscore"] = self.learned.bertscore().f1(text, references)
        return {key: Mean(value) for key, value in values.items()}

    def _is_supported(self, claim: str, answer: Answer) -> bool:
        cited = answer.evidence
        evidence = words.likely_sources(claim, answer.pool) if cited is None else cited
        straight = [Piece(straightened(p.text), straightened(p.title)) for p in evidence]
        return not measures.is_empty(claim) and self.learned.entailment().supports(straight, claim)

    def score_words(self, answer: Answer) -> dict[str, Statistic]:
        statistics = answer.loss.statistics() if answer.loss and answer.is_comparable else {}
        values = _of_knowledge(answer) | _of_choices(answer)
        if answer.text is not None:
            tokens = nltk_tokens(answer.text)
            values |= _of_reply(answer.text, tokens)
            statistics |= _pooled(tokens)
            if answer.is_comparable:
                references = [nltk_tokens(reference) for reference in answer.references]
                values["f1"] = words.f1(answer.text, answer.references)
                for n in (1, 2):
                    values[f"rouge_{n}_f"] = measures.rouge_n(answer.text, answer.references, n)
                values |= self._against(tokens, references)
                orders = enumerate(Bleu.of_each_order(tokens, references), 1)
                statistics |= {f"corpus_bleu_{order}": bleu for order, bleu in orders}
        return statistics | {key: Mean(float(v)) for key, v in values.items() if v is not None}

    def _against(self, tokens: list[str], references: list[list[str]]) -> dict[str, float]:
        values = {"rouge_l_f": measures.rouge_l(tokens, references)}
        if self.meteor and has_wordnet():
            values["meteor"] = meteor_score(references, tokens)
        if self.word_vectors:
            values |= read_word_vectors(self.word_vectors).scores(tokens, references)
        return values

    def tell_what_is_missing(self, say: Callable[[str], object]) -> None:
        if self.meteor and not has_wordnet():
            say(f"meteor is left out, as it needs WordNet. To get it: {GET_WORDNET}")
        if not self.word_vectors:
            say(f"The emb_ metrics are left out. Give --word-vectors FILE, such as {GET_VECTORS}")
        if not self.learned.keys:
            say(
                "supported and bertscore are left out, as each runs a model. Name them in --metrics"
            )

    def signature(self) -> str:
        settings = {
            "kgdg": _VERSION,
            "tok": "nltk-lower",
            "bleu-smooth": f"method1-{BLEU_EPSILON}",
            "rouge-l-beta": measures.ROUGE_L_BETA,
            "meteor": "none",
            "vectors": "none",
            "nltk": nltk.__version__,
        }
        if self.meteor and has_wordnet():
            settings["meteor"] = f"nltk-wordnet-{wordnet.get_version()}"
        if self.word_vectors:
            vectors = read_word_vectors(self.word_vectors)
            size = f"{len(vectors.rows)}x{len(vectors.unknown)}"
            settings["vectors"] = f"{self.word_vectors.name}-{size}"
        settings |= self.learned.settings()
        return "|".join(f"{name}:{value}" for name, value in settings.items())


def _of_reply(text: str, tokens: Sequence[str]) -> dict[str, float]:
    return {
        "avg_len": len(tokens),
        "empty_rate": measures.is_empty(text),
        "stutter_rate": measures.stutters(text),
        "loop_rate": measures.loops(text),
    }


def _pooled(tokens: Sequence[str]) -> dict[str, Statistic]:
    return {
        "dist_1": PooledNgrams(distinct_share, Counter(nltk.ngrams(tokens, 1))),
        "dist_2": PooledNgrams(distinct_share, Counter(nltk.ngrams(tokens, 2))),
        "entropy_4": PooledNgrams(entropy, Counter(nltk.ngrams(tokens, 4))),
    }


def _of_knowledge(answer: Answer) -> dict[str, float | None]:
    text, evidence = answer.text, answer.evidence
    values: dict[str, float | None] = {}
    if evidence is not None and answer.gold is not None:
        values["knowledge_acc"] = measures.cites_gold(evidence, answer.gold)
    if text is not None and answer.gold_text is not None:
        values["knowledge_f1"] = words.f1(text, [answer.gold_text])
    if text is not None and (answer.pool or evidence) and not answer.declined:
        if evidence is None:
            evidence = words.best_support(text, answer.pool)
        values["copy_rate"] = words.only_repeats(text, (piece.text for piece in evidence))
        values["grounding"] = words.grounded_share(text, evidence)
    return values


def _of_choices(answer: Answer) -> dict[str, float]:
    values: dict[str, float] = {}
    if answer.ranking is not None and answer.gold:
        values |= measures.ranking_scores(answer.ranking, answer.gold)
    if answer.candidate is not None and answer.references:
        values["hits@1"] = parlai_words(answer.candidate) in map(parlai_words, answer.references)
    if answer.answerable is not None and answer.text is not None:
        values |= declining.scores(answer.declined, answer.answerable)
    return values
