"""Finds the passages that answer a question, the sentences that matter, and how sure that is.

`python -m benchmarks.answers.fit` fits such weights, as docs/development.md describes.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from kgdg_agents.chat import passages
from kgdg_agents.chat.bm25 import terms
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import Index, titled
from kgdg_agents.chat.query import Query
from kgdg_agents.chat.verify import split_verdict
from kgdg_agents.dialogue import SUBHEADING, Evidence
from kgdg_agents.models.backbones.cross_encoder import Span

WEIGHTS = {
    "passage": {"match": 3.4, "reranker": 0.53, "opens": 0.8, "earlier": 6.8, "cited": 2.2},
    "sentence": {"match": 3.0, "reader": 0.34},
    "answerable": {
        "bias": -0.3,
        "reranker": 0.2,
        "reader": 0.07,
        "no fact": 0.6,
        "words": 1.2,
        "cited": 2.6,
        "refers back": 1.9,
    },
}
RERANKED, SHOWN = 10, 3
# The weight of the match when candidates are chosen for the reranker.
_MATCH_ALONE = 9.0
_BEST_BM25 = 0.4
# The reader's margins over "no answer": the lowest that counts, and the least for a short reply.
_LOWEST_MARGIN, _LEAST_MARGIN = -15.0, -3.0
# A short reply has the fewest sentences that hold the answer with this probability.
_ENOUGH_PROBABILITY, _MOST_WORDS_OF_A_SHORT_REPLY = 0.8, 65
# A sure answer has these log odds, or a span that the reader prefers to "no answer". Its passage
# has this share of the softmax over all that were reranked.
_SURE_LOG_ODDS, _SURE_SHARE, _LEAST_SHARE_OF_A_RIVAL = 1.0, 0.7, 0.05
# The cosine from which a FAQ's question may be the user's in other words.
_REWORDED = 0.5
_MOST_ROWS, _ROWS_READ = 10, 100
# "Which birds" and "how tall" give the type of the answer, in a word that it need not have.
_ANSWER_TYPE = re.compile(r"\b(how|what|which) \w+", re.IGNORECASE)
_MONTHS = "january february march april june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday weekday weekend"
_SCALES = dict.fromkeys(terms(_MONTHS), "a month") | dict.fromkeys(terms(_DAYS), "a day")


@dataclass(frozen=True)
class Found:
    evidence: tuple[Evidence, ...]
    nearest: tuple[Evidence, ...] = ()
    # That the evidence answers the question. None: there was no search.
    log_odds: float | None = None
    # Whether a sentence or two tell it all, and then the words that the reader took for the answer.
    is_one_fact: bool = False
    span: str = ""
    # False: the reply must say that it may not be the answer.
    is_sure: bool = True
    # The first of `nearest` again, with what to quote marked, where they may well be the answer.
    rivals: tuple[Evidence, ...] = ()
    # A word of the question that the documents lack.
    unknown: str = ""
    # For fitting: each stage's candidates and signals.
    signals: Mapping[str, Any] = field(default_factory=dict, compare=False)


def search(index: Index, query: Query, cited: int | None, models: CrossEncoders) -> Found:
    """`cited` is the piece that the last reply rested on."""
    named, lacks_a_name = _named(index, query)
    # `named` has the file's pieces. Left in, its name would be looked for in their text.
    query = replace(query, text=index.names.replace_files(query.text, "here"))
    pieces, question, weights = index.pieces, query.question, index.bm25.weights(query.text)
    cosines = index.vectors @ index.encode([question])[0]

    # Rank passages by their words and meaning, and then rerank. Those with a name come first.
    of_passages, is_unnamed = _passage_signals(index, query, cited), ~index.best_in_passages(named)
    scores = _weighed("passage", of_passages | {"reranker": 0}, match=_MATCH_ALONE)
    top = np.lexsort((-scores, is_unnamed))[:RERANKED]
    candidates, wordings = [index.passages[p] for p in top], {question, query.last_question}
    logits = np.array(
        [max(models.relevance(w, index.text(p)) for w in wordings) for p in candidates]
    )
    of_passages = {name: each[top] for name, each in of_passages.items()} | {"reranker": logits}
    # A FAQ's "No" would mislead under any question but its own, or a rewording of that.
    differs = np.array([_is_another_verdict(index, query, p) for p in candidates])
    is_reworded = np.array([_is_reworded(index, question, p) for p in candidates])
    tiers = 2 * is_unnamed[top] + (differs & (logits < 0) & ~is_reworded)
    scores = _weighed("passage", of_passages)
    first, *others = np.lexsort((-scores, tiers))
    passage = candidates[first]

    # Read the best passage, to score its sentences.
    title = pieces[passage.start].title
    _, *spans = models.spans(question, [titled(title, ""), *(pieces[at].text for at in passage)])
    margins = _margins(spans, np.array([pieces[at].layout.kind == "row" for at in passage]))
    of_sentences = {
        "match": cosines[passage] + [_coverage(weights, index.text([at])) for at in passage],
        "reader": margins,
    }
    is_eligible = named[passage] | ~named[passage].any()
    probabilities = softmax(np.where(is_eligible, _weighed("sentence", of_sentences), -np.inf))
    best, span = passage[probabilities.argmax()], spans[probabilities.argmax()]
    is_a_row = pieces[best].layout.kind == "row"
    if rows := _rows_referred_to(index, query, passage, cited) if is_a_row else []:
        best = best if best in rows else rows[0]
    elif is_a_row and (query.asks_for_a_fact or (named[best] and not named[passage].all())):
        rows = _rows(index, query, best, named)

    # Judge whether that answers. A sentence can, though the rest of its passage is off the subject.
    core = " ".join(index.text([at]) for at in rows[:_MOST_ROWS] or [best])
    text, sought = f"{index.text(passage)} {core}", _ANSWER_TYPE.sub("", query.text)
    of_answer = {
        "bias": 1.0,
        "reranker": max(logits[first], models.relevance(question, core)),
        "reader": margins.max() * query.asks_for_a_fact,
        "no fact": not query.asks_for_a_fact,
        "words": _coverage(index.bm25.weights(sought), text, _scale) if terms(sought) else 1.0,
        "cited": of_passages["cited"][first],
        "refers back": query.refers_back,
    }
    log_odds = float(_weighed("answerable", of_answer))
    # A few rows of many would pass for the whole answer.
    if is_hopeless := lacks_a_name or len(rows) > _MOST_ROWS or tiers[first] % 2:
        log_odds = -math.inf
    elif named[best] and of_answer["words"] == 1 and not query.repeated:
        log_odds = max(log_odds, _SURE_LOG_ODDS)  # The models score a bare code low, even if found.

    # Choose how much to tell. A question that only names a heading asks for all that is under it.
    names_heading = bool(weights) and _coverage(weights, title.rpartition(SUBHEADING)[2]) == 1
    has_a_span = query.is_polar or span.margin > _LEAST_MARGIN
    is_short = query.asks_for_a_fact and not names_heading and has_a_span
    if rows:
        marked = [at for at in rows if at in passage] or [best]
    elif is_short:
        marked = _fewest(index, query, passage, probabilities)
    else:
        marked = passages.with_whole_blocks(pieces, passage)

    def shown(main: int, whole: Sequence[int], used: Sequence[int], logit: Any = None) -> Evidence:
        confidence = None if logit is None else round(float(expit(logit)), 4)
        score = index.similarity(main, query.message)
        return index.evidence(main, whole, used, score, confidence)

    evidence = [shown(best, passage, marked, logits[first])]
    evidence += [shown(at, [at], [at]) for at in rows if at not in marked and not is_hopeless]

    # Offer the next best passages. Where the best is no clear winner, the likely ones are rivals.
    shares = softmax(np.where(tiers == tiers[first], scores, -np.inf))
    told, rivals, nearest = {*marked, *rows}, list[Evidence](), list[Evidence]()
    is_torn = not rows and shares[first] < _SURE_SHARE
    unshown = [at for at in others if is_hopeless or told.isdisjoint(candidates[at])]
    for at in unshown[: max(0, SHOWN - len(evidence))]:
        other, main = candidates[at], candidates[at][cosines[candidates[at]].argmax()]
        nearest.append(shown(main, other, (), logits[at]))
        if is_torn and shares[at] >= _LEAST_SHARE_OF_A_RIVAL:
            used = passages.completed(pieces, main) if query.asks_for_a_fact else other
            rivals.append(shown(main, other, used, logits[at]))

    unknown = _unknown_modifier(index, sought, text)
    is_likely = log_odds >= _SURE_LOG_ODDS or (is_short and not query.is_polar and span.margin > 0)
    if is_reworded[first] and not is_hopeless and log_odds < 0:
        log_odds, is_likely = 0.0, False
    is_quoted = query.is_polar or len(marked) > 1 or pieces[best].layout.question
    return Found(
        tuple(evidence),
        tuple(nearest),
        log_odds,
        is_one_fact=is_short and not is_quoted,
        span=span.text,
        is_sure=is_likely and not (is_torn or differs[first] or unknown),
        rivals=tuple(rivals),
        unknown=unknown,
        signals={
            "passage": (candidates, of_passages),
            "sentence": ([[at] for at in passage], of_sentences),
            "answerable": of_answer,
        },
    )


def _passage_signals(index: Index, query: Query, cited: int | None) -> dict[str, np.ndarray]:
    def match(text: str) -> np.ndarray:
        """The cosine of the nearest sentence, plus BM25 on one scale for every query."""
        cosines = index.best_in_passages(index.vectors @ index.encode([text])[0])
        scores = index.bm25.scores(text)
        return cosines + _BEST_BM25 * scores / (scores.max() or 1)

    is_cited = np.array([cited in passage for passage in index.passages])
    earlier = match(" ".join(reversed(query.earlier))) if query.earlier else 0 * is_cited
    return {
        "match": match(query.text),
        "opens": index.opens_a_section,
        "earlier": query.dependence * earlier,
        "cited": query.dependence * is_cited,
    }


def _named(index: Index, query: Query) -> tuple[np.ndarray, bool]:
    """Which pieces have the names in the question, and whether the documents lack one of those."""
    holders = list(index.names.holders(query.text))
    if query.repeated:  # Or "And on Sundays?" would get the answer for the day asked before.
        scores, asked = index.bm25.scores(query.text), set(terms(query.text))
        near = (at for p in np.argsort(-scores)[:RERANKED] for at in index.passages[p])
        having = {at for at in near if asked.intersection(terms(index.text([at])))}
        holders += [having] if having else []
    named = np.zeros(len(index.pieces), bool)
    if holders:
        named[list(set.intersection(*holders) or set.union(*holders))] = True
    return named, not all(holders)


def _is_another_verdict(index: Index, query: Query, passage: range) -> bool:
    """Whether it opens with a FAQ's "Yes" or "No" to a question that lacks a word of this one."""
    piece = index.pieces[passage.start]
    is_verdict = (piece.layout.question or piece.title.endswith("?")) and split_verdict(
        piece.answer
    )[0]
    own = terms(f"{piece.title} {piece.layout.question}")
    return bool(is_verdict) and not set(terms(query.text)).issubset(own)


def _is_reworded(index: Index, question: str, passage: range) -> bool:
    """The reranker and the reader look for an answer, and miss that two questions are alike."""
    if not (own := index.pieces[passage.start].layout.question):
        return False
    ours, theirs = index.encode([question, own])
    return bool(ours @ theirs >= _REWORDED)


def _unknown_modifier(index: Index, question: str, evidence: str) -> str:
    """A word that no document has, just before one of the evidence, as in "assistant manager".

    The two often name another thing than the evidence does, yet the models score it highly.
    """
    held = set(terms(evidence))
    for modifier, head in pairwise(question.split()):
        is_new = modifier.isalpha() and any(not index.bm25.uses(term) for term in terms(modifier))
        if is_new and held.intersection(terms(head)):
            return modifier
    return ""


def _margins(spans: Sequence[Span], is_row: np.ndarray) -> np.ndarray:
    """The reader learned on prose. It sees that a table answers, but takes one row for another."""
    margins = np.maximum([span.margin for span in spans], _LOWEST_MARGIN)
    return np.where(is_row, margins.max(where=is_row, initial=_LOWEST_MARGIN), margins)


def _fewest(index: Index, query: Query, passage: range, probabilities: np.ndarray) -> list[int]:
    """The fewest sentences that probably hold the answer, each with what completes it."""
    order = np.argsort(-probabilities)
    pieces, asked, chosen = index.pieces, set(terms(query.text)), [passage[order[0]]]
    for at, so_far in zip(order[1:], probabilities[order].cumsum(), strict=False):
        longer = [*chosen, passage[at]]
        fits = passages.length(pieces, longer) <= _MOST_WORDS_OF_A_SHORT_REPLY
        if fits and so_far < _ENOUGH_PROBABILITY:
            chosen = longer
    shared = {at: asked & set(terms(pieces[at].text)) for at in passage}
    if query.is_polar and (subject := shared[chosen[0]]):
        # Another sentence on the same thing may hold the exception.
        chosen += [at for at in passage if len(shared[at] & subject) > len(subject) / 2]
    elif pieces[chosen[0]].layout.kind == "item" and not shared[chosen[0]]:
        # It is the list that was asked for, and not this item.
        return passages.with_whole_blocks(pieces, chosen[:1])
    return sorted({each for at in chosen for each in passages.completed(pieces, at)})


def _rows(index: Index, query: Query, best: int, named: np.ndarray) -> list[int]:
    """The best row, and the others of its table that a question names as well as that one.

    Those are all that have the same words of it, and a few that have others, to compare with.
    """
    table, asked = passages.table_of(index.pieces, best), set(terms(query.text))
    by_words = (at for p in np.argsort(-index.bm25.scores(query.text)) for at in index.passages[p])
    rows = islice((at for at in by_words if at in table and named[at] == named[best]), _ROWS_READ)
    shared = {at: asked & set(terms(index.text([at]))) for at in (best, *rows)}
    fullest = [at for at in shared if not any(shared[at] < other for other in shared.values())]
    alike = [at for at in fullest if shared[at] == shared[best]]
    unlike = sorted(set(fullest) - set(alike), key=lambda at: (-len(shared[at]), at))
    return sorted({best, *alike, *unlike[: SHOWN - 1]})


def _rows_referred_to(index: Index, query: Query, passage: range, cited: int | None) -> list[int]:
    """A follow-up that names no row of its own is about those that were last asked for."""
    if not query.refers_back:
        return []
    rows = [at for at in passage if index.pieces[at].layout.kind == "row"]
    held = {at: set(terms(index.text([at]))) for at in rows}
    common = set.intersection(*held.values())
    own, *earlier = (
        [at for at in rows if (held[at] - common).intersection(terms(text))]
        for text in (query.text, *query.earlier)
    )
    last = next(filter(None, earlier), list[int]())
    return last if cited in last and not own else []


def _coverage(weights: Mapping[str, float], text: str, kind: Callable[[str], str] = str) -> float:
    """The weighted share of a query's terms that the text has."""
    held = set(map(kind, terms(text)))
    matched = (weight for term, weight in weights.items() if kind(term) in held)
    return sum(matched) / (sum(weights.values()) or 1)


def _scale(term: str) -> str:
    """A text covers an amount or a date by a range or a limit, without naming it."""
    return "a number" if term[0].isdigit() else _SCALES.get(term, term)


def _weighed(stage: str, signals: Mapping[str, Any], **instead: float) -> Any:
    return sum(weight * signals[name] for name, weight in (WEIGHTS[stage] | instead).items())
