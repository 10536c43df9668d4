"""Finds the passages that answer a question, the sentences that matter, and how sure that is.

`python -m benchmarks.answers.fit` fits the weights, which are rounded here.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from kgdg_agents.chat import passages
from kgdg_agents.chat.bm25 import terms
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import Index, titled
from kgdg_agents.chat.query import Query
from kgdg_agents.chat.verify import split_verdict
from kgdg_agents.dialogue import SUBHEADING, Evidence, Piece
from kgdg_agents.models.backbones.cross_encoder import Span

WEIGHTS = {
    "passage": {"match": 3.4, "reranker": 0.53, "opens": 0.8, "earlier": 6.8, "cited": 2.2},
    "sentence": {"match": 3.0, "reader": 0.22, "reader in context": 0.12},
    "answerable": {
        "bias": -0.16,
        "reranker": 0.2,
        "reader": 0.07,
        "no fact": 0.6,
        "words": 1.2,
        "follows up": 2.6,
        "refers back": 1.9,
    },
}
RERANKED, SHOWN = 10, 3
# Before the reranker has read anything, the match stands in for it.
_MATCH_ALONE = 9.0
_BEST_BM25 = 0.4
# The reader's margins over "no answer": the lowest that counts, and the least for a short reply.
_LOWEST_MARGIN, _LEAST_MARGIN = -15.0, -3.0
# A short reply has the fewest sentences that hold the answer with this probability.
_ENOUGH_PROBABILITY, _MOST_WORDS_OF_A_SHORT_REPLY = 0.8, 65
_MOST_ROWS, _ROWS_READ = 10, 100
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
    # For fitting: what each stage weighed, after its candidates if it has any.
    signals: Mapping[str, Any] = field(default_factory=dict, compare=False)


def search(index: Index, query: Query, cited: int | None, models: CrossEncoders) -> Found:
    """`cited` is the piece that the last reply rested on."""
    named, lacks_a_name = _named(index, query)
    # A file's name has done its work, and the models would look for it in the text.
    query = replace(query, text=index.names.replace_files(query.text, "here"))
    pieces, question, weights = index.pieces, query.question, index.bm25.weights(query.text)
    cosines = index.vectors @ index.encode([question])[0]

    # Passages, by their words and meaning, and then by the reranker. Those with a name come first.
    of_passages, is_unnamed = _passage_signals(index, query, cited), ~index.best_in_passages(named)
    scores = _weighed("passage", of_passages | {"reranker": 0}, match=_MATCH_ALONE)
    top = np.lexsort((-scores, is_unnamed))[:RERANKED]
    texts, wordings = [index.text(index.passages[p]) for p in top], {question, query.last_question}
    logits = np.array([max(models.relevance(w, text) for w in wordings) for text in texts])
    of_passages = {name: each[top] for name, each in of_passages.items()} | {"reranker": logits}
    is_astray = _answers_another_question(index, query, top, logits)
    order = np.lexsort((-_weighed("passage", of_passages), is_astray, is_unnamed[top]))
    (passage, logit), *others = [(index.passages[top[at]], logits[at]) for at in order]

    # Sentences of the best passage, by the reader.
    title = pieces[passage.start].title
    parts = [titled(title, ""), *(pieces[at].text for at in passage)]
    spans = {text: models.spans(text, parts)[1:] for text in {question, query.in_context}}
    is_row = np.array([pieces[at].layout.kind == "row" for at in passage])
    margins = {text: _margins(spans[text], is_row) for text in spans}
    of_sentences = {
        "match": cosines[passage] + [_share(weights, index.text([at])) for at in passage],
        "reader": margins[question],
        "reader in context": margins[query.in_context],
    }
    sentence_scores = _weighed("sentence", of_sentences)
    is_eligible = named[passage] | ~named[passage].any()
    probabilities = softmax(np.where(is_eligible, sentence_scores, -np.inf))
    best, span = passage[probabilities.argmax()], spans[question][probabilities.argmax()]
    is_a_row = pieces[best].layout.kind == "row"
    if rows := _rows_referred_to(index, query, passage, cited) if is_a_row else []:
        best = best if best in rows else rows[0]
    elif is_a_row and (query.asks_for_a_fact or (named[best] and not named[passage].all())):
        rows = _rows(index, query, best, named)

    # Whether that answers. A sentence can, though the rest of its passage is on other matters.
    core = " ".join(index.text([at]) for at in rows[:_MOST_ROWS] or [best])
    unheaded = {term: w for term, w in weights.items() if term not in terms(title)} or weights
    of_answer = {
        "bias": 1.0,
        "reranker": max(logit, models.relevance(question, core)),
        "reader": margins[question].max() * query.asks_for_a_fact,
        "no fact": not query.asks_for_a_fact,
        "words": _share(unheaded, f"{index.text(passage)} {core}", _scale) if weights else 1.0,
        "follows up": _follows_up(index, query, passage, cited, margins[question].max()),
        "refers back": query.refers_back,
    }
    # One row of many would pass for the whole answer.
    is_hopeless = lacks_a_name or len(rows) > _MOST_ROWS or is_astray[order[0]]
    log_odds = -math.inf if is_hopeless else float(_weighed("answerable", of_answer))
    if named[best] and of_answer["words"] == 1 and not (is_hopeless or query.repeated):
        log_odds = max(log_odds, 0)  # The models make little of a bare code, which is matched.

    # How much of it to tell. A question that only names a heading asks for all that is under it.
    names_heading = bool(weights) and _share(weights, title.rpartition(SUBHEADING)[2]) == 1
    is_sure = query.is_polar or span.margin > _LEAST_MARGIN
    is_short = query.asks_for_a_fact and not names_heading and (is_sure or len(spans) > 1)
    if rows:
        marked = [at for at in rows if at in passage] or [best]
    elif is_short:
        # A new question that only finds the last answer again has probably not found its own.
        repeats = best == cited and not _share(weights, pieces[best].text)
        enough = _ENOUGH_PROBABILITY if is_sure and not repeats else 1
        marked = _fewest(index, query, passage, probabilities, enough)
    else:
        marked = passages.with_whole_blocks(pieces, passage)

    def shown(main: int, whole: Sequence[int], used: Sequence[int], logit: Any = None) -> Evidence:
        confidence = None if logit is None else round(float(expit(logit)), 4)
        score = index.similarity(main, query.message)
        return index.evidence(main, whole, used, score, confidence)

    evidence = [shown(best, passage, marked, logit)]
    evidence += [shown(at, [at], [at]) for at in rows if at not in marked and not is_hopeless]
    told = {*marked, *rows}
    unshown = [(p, own) for p, own in others if is_hopeless or told.isdisjoint(p)]
    room = max(0, SHOWN - len(evidence))
    nearest = [shown(p[cosines[p].argmax()], p, (), own) for p, own in unshown[:room]]
    is_quoted = query.is_polar or len(marked) > 1 or pieces[best].layout.question
    is_one_fact = is_short and is_sure and not is_quoted
    signals = {
        "passage": ([index.passages[p] for p in top], of_passages),
        "sentence": ([[at] for at in passage], of_sentences),
        "answerable": of_answer,
    }
    return Found(tuple(evidence), tuple(nearest), log_odds, is_one_fact, span.text, signals)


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


def _answers_another_question(
    index: Index, query: Query, top: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    """Which passages open with a FAQ's "Yes" or "No" to something that was not asked.

    Such a one lacks a word of the question, and the reranker does not take it for a rewording.
    """
    asked, found = set(terms(query.text)), [index.passages[p] for p in top]
    has_verdict = [_is_a_faqs_verdict(index.pieces[p.start]) for p in found]
    lacks_a_word = [not asked.issubset(terms(index.text(p))) for p in found]
    return np.logical_and(has_verdict, lacks_a_word) & (logits < 0)


def _is_a_faqs_verdict(piece: Piece) -> bool:
    is_asked = piece.layout.question or piece.title.endswith("?")
    return bool(is_asked and split_verdict(piece.answer)[0])


def _margins(spans: Sequence[Span], is_row: np.ndarray) -> np.ndarray:
    """The reader learned on prose. It sees that a table answers, but takes one row for another."""
    margins = np.maximum([span.margin for span in spans], _LOWEST_MARGIN)
    return np.where(is_row, margins.max(where=is_row, initial=_LOWEST_MARGIN), margins)


def _follows_up(
    index: Index, query: Query, passage: range, cited: int | None, margin: float
) -> float:
    """No model makes much of "Why?" alone, so low scores say little about a short follow-up.

    One that leaves the last evidence, or has words that the documents lack, may be no follow-up.
    One that names its own subject is clear enough, so the reader's "no answer" to it is believed.
    """
    if cited is None or query.is_polar:
        return 0.0
    between = range(min(cited, passage.stop), max(cited, passage.start))
    if passages.length(index.pieces, between[: passages.PASSAGE_WORDS]) > passages.PASSAGE_WORDS:
        return 0.0
    asked = set(terms(query.text))
    unknown = sum(not index.bm25.uses(term) for term in asked) / max(1, len(asked))
    has_a_subject = not query.refers_back and not asked.isdisjoint(terms(index.text(passage)))
    if has_a_subject and unknown and query.asks_for_a_fact and margin < _LEAST_MARGIN:
        return 0.0
    return min(1, 3 * query.dependence) * (1 - unknown / 2)


def _fewest(
    index: Index, query: Query, passage: range, probabilities: np.ndarray, enough: float
) -> list[int]:
    order = np.argsort(-probabilities)
    pieces, asked, chosen = index.pieces, set(terms(query.text)), [passage[order[0]]]
    for at, so_far in zip(order[1:], probabilities[order].cumsum(), strict=False):
        longer = [*chosen, passage[at]]
        if so_far < enough and passages.length(pieces, longer) <= _MOST_WORDS_OF_A_SHORT_REPLY:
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


def _share(weights: Mapping[str, float], text: str, kind: Callable[[str], str] = str) -> float:
    """Of a query's terms, by their weights."""
    held = set(map(kind, terms(text)))
    matched = (weight for term, weight in weights.items() if kind(term) in held)
    return sum(matched) / (sum(weights.values()) or 1)


def _scale(term: str) -> str:
    """A text covers an amount or a date by a range or a limit, without naming it."""
    return "a number" if term[0].isdigit() else _SCALES.get(term, term)


def _weighed(stage: str, signals: Mapping[str, Any], **instead: float) -> Any:
    return sum(weight * signals[name] for name, weight in (WEIGHTS[stage] | instead).items())
