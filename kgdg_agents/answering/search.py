"""Finds the pieces that answer a message, in three stages that each read fewer pieces more closely.

Each stage is a linear model over named features, and has those of the stages before it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from kgdg_agents.answering.document import Document, titled
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.query import Query
from kgdg_agents.answering.weights import Features, Weights
from kgdg_agents.answering.words import identifiers, terms, without
from kgdg_agents.models.backbones.cross_encoder import Span

Candidates = tuple[np.ndarray, Features]

RERANKED, READ = 12, 4
_LOWEST_MARGIN = -15.0
_SURE_MARGIN, _SURE_CHANCE = 2.0, 0.8


@dataclass(frozen=True)
class Ranking:
    """The best first."""

    places: np.ndarray
    scores: np.ndarray
    features: Features

    @classmethod
    def of(cls, stage: str, places: np.ndarray, features: Features, weights: Weights) -> "Ranking":
        scores = weights.score(stage, features)
        return cls(places, scores, features)._rows(np.argsort(-scores, kind="stable"))

    def top(self, count: int) -> "Ranking":
        return self._rows(np.arange(min(count, len(self.places))))

    def _rows(self, rows: np.ndarray) -> "Ranking":
        features = {name: values[rows] for name, values in self.features.items()}
        return Ranking(self.places[rows], self.scores[rows], features)


@dataclass(frozen=True)
class Findings:
    ranking: Ranking
    # The words that the reader took for the answer, in the pieces that it read.
    spans: dict[int, Span]

    @property
    def sure_span(self) -> str:
        """The answer in the best piece, if the reader and the ranking leave little doubt."""
        best = self.ranking.places[0].item()
        text, margin = self.spans.get(best, Span("", 0))
        return text if margin > _SURE_MARGIN and self.chances[best] > _SURE_CHANCE else ""

    @property
    def chances(self) -> dict[int, float]:
        return dict(zip(self.ranking.places.tolist(), softmax(self.ranking.scores), strict=True))


def search(document: Document, query: Query, judges: Judges, weights: Weights) -> Findings:
    found = Ranking.of("retrieve", *retrieve(document, query), weights)
    found = Ranking.of("rerank", *rerank(document, query, found, judges), weights)
    spans = find_spans(document, query, found, judges)
    return Findings(Ranking.of("read", *read(found, spans), weights), spans)


def retrieve(document: Document, query: Query) -> Candidates:
    places = document.citable
    # To a model, --dry-run and --dry-run-level are much the same.
    is_wanted = document.words.with_identifier(query.message)
    # What an option does is in its entry, but more than that may be said anywhere.
    entry = document.commands.defining(query.message) > 0
    if entry.any() and query.leaning(" ".join(identifiers(query.message))) >= 0.5:
        is_wanted = entry
    if query.repeated:  # Or "And on Sundays?" would get the answer for the day asked before.
        is_wanted = document.words.matches(query.message).sum(1) > 0
    wanted = np.isin(document.blocks, document.blocks[is_wanted])[places]
    places = places[wanted] if wanted.any() else places
    return places, {name: values[places] for name, values in _retrieve(document, query).items()}


def rerank(document: Document, query: Query, found: Ranking, judges: Judges) -> Candidates:
    best = found.top(RERANKED)
    added = _rivalry(document, query, best.places) | _rerank(document, query, best.places, judges)
    return best.places, best.features | added


def find_spans(document: Document, query: Query, found: Ranking, judges: Judges) -> dict[int, Span]:
    return _read(document, query, found.places[:READ].tolist(), judges)


def read(found: Ranking, spans: Mapping[int, Span]) -> Candidates:
    margins = np.array([spans[p].margin if p in spans else -np.inf for p in found.places])
    margins = np.maximum(margins, _LOWEST_MARGIN)
    return found.places, found.features | {
        "was read": np.isin(found.places, list(spans)).astype(float),
        "reader": margins,
        "reader, if sure": np.maximum(margins, 0),
    }


def _retrieve(document: Document, query: Query) -> Features:
    message, earlier = query.message, query.earlier
    named = document.sections.named_by(message)
    heading_words = " ".join(heading[-1] for heading in named)
    # A name that is all over the document, or in a heading, makes every piece with it seem near.
    rare, beyond = document.words.less_common(message), without(message, heading_words)
    beyond = beyond if terms(beyond) else message
    texts = [message, *(*earlier, "", "")[:2], rare or message, beyond]
    dense = document.vectors @ document.encode(texts).T
    matches = document.words.matches(message)
    around = np.maximum.reduce([matches, *_neighbours(document, matches)])
    paragraphs = document.paragraphs
    starts = np.flatnonzero(np.diff(paragraphs, prepend=-1))
    before, after = _neighbours(document, dense[:, 0])
    features = {
        "dense": dense[:, 0],
        "dense, rare words": dense[:, 3],
        "dense, beyond the heading": dense[:, 4],
        "words, beyond the heading": document.words.matches(beyond).sum(1),
        "dense, piece before": before,
        "dense, piece after": after,
        "dense, paragraph": np.maximum.reduceat(dense[:, 0], starts)[paragraphs],
        "words": matches.sum(1),
        "words, with neighbours": around.sum(1),
        "words, paragraph": np.maximum.reduceat(matches, starts).sum(1)[paragraphs],
        "length": np.log(np.clip(document.lengths, 1, 40)),
        "opens a paragraph": np.diff(paragraphs, prepend=-1).astype(float),
        "opens the document": 1 / (1 + np.arange(len(paragraphs))) ** 0.5,
        "opens a section": 1 - document.follows.astype(float),
        "heading named": document.sections.under(named),
    }
    # A message that is as near to the whole as to any part is best answered from the top.
    whole = document.vectors.mean(0)
    breadth = dense[:, 0].mean() / np.linalg.norm(whole) / max(dense[:, 0].max(), 0.1)
    for name in ("opens the document", "opens a section", "opens a paragraph"):
        features[f"{name}, broad"] = features[name] * breadth
    features["dense, start of the paragraph"] = dense[starts, 0][paragraphs]
    forms = document.commands.forms
    features |= forms | {f"{name}, how": query.asks_how * v for name, v in forms.items()}
    features["defines what is named"] = document.commands.defining(message)
    history = _history(document, query, dense[:, 1:3])
    # A message leans on what came before it as far as it has few words of its own.
    leaning = query.leaning(heading_words)
    moves = max(named.values(), default=0.0)
    features |= history | {f"{name}, leaning": leaning * v for name, v in history.items()}
    features["like the last evidence, elsewhere"] = (
        history["like the last evidence"] * features["heading named"] * bool(query.repeated)
    )
    features["last section, staying"] = history["last section"] * (1 - moves)
    return features


def _history(document: Document, query: Query, dense: np.ndarray) -> Features:
    count = len(document.pieces)
    last = document.places.get(query.cited) if query.cited else None
    nothing = np.zeros(count)
    features = {
        "dense, last message": dense[:, 0],
        "dense, message before": dense[:, 1],
        "words, last message": document.words.matches(" ".join(query.earlier[:1])).sum(1),
    }
    names = (
        "last evidence",
        "after the last evidence",
        "near the last evidence",
        "last section",
        "like the last evidence",
    )
    if last is None:
        return features | dict.fromkeys(names, nothing)
    distance = np.arange(count) - last
    title = document.pieces[last].title
    return features | {
        "last evidence": (distance == 0).astype(float),
        "after the last evidence": (distance > 0) / np.maximum(distance, 1),
        "near the last evidence": 1 / (1 + np.abs(distance) / 4),
        "last section": np.array(
            [float(bool(title) and p.title == title) for p in document.pieces]
        ),
        "like the last evidence": document.vectors @ document.vectors[last],
    }


def _neighbours(document: Document, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values of the piece before and of the piece after. Without one, a piece's own."""
    places, follows = np.arange(len(values)), document.follows
    return values[places - follows], values[places + np.append(follows[1:], False)]


def _rivalry(document: Document, query: Query, places: np.ndarray) -> Features:
    sections = document.sections
    named = [sections.singled_out_by(text) for text in (query.message, *query.earlier)]
    # Once a message names a piece's own section, what was named before that no longer counts.
    counts, earlier = np.ones(len(places)), np.zeros(len(places))
    now = np.array([sections.rivalry(place, named[0]) for place in places])
    for later, then in pairwise(named):
        counts *= 1 - sections.under(later)[places]
        earlier = np.maximum(earlier, counts * [sections.rivalry(p, then) for p in places])
    own = sections.under(sections.twinned(named[0]))[places]
    return {"rival named": now, "rival named earlier": earlier, "singled out": own}


def _rerank(document: Document, query: Query, places: np.ndarray, judges: Judges) -> Features:
    texts = [titled(document.pieces[p].title, document.text_at(p)) for p in places]
    question = _spelled_out(document, query)
    return {"reranker": np.array([judges.relevance(question, text) for text in texts])}


def _spelled_out(document: Document, query: Query) -> str:
    """The judges read no history, so an ellipsis gets the question that it repeats."""
    repeated = query.repeated
    if repeated and document.sections.named_by(query.message):
        named_before = document.sections.named_by(repeated)
        repeated = without(repeated, " ".join(heading[-1] for heading in named_before))
    return f"{repeated} {query.message}".strip()


def _read(
    document: Document, query: Query, places: Sequence[int], judges: Judges
) -> dict[int, Span]:
    parts, rows, title = [], {}, ""
    for place in sorted(places):
        if document.pieces[place].title != title:
            title = document.pieces[place].title
            parts.append(titled(title, ""))
        rows[place] = len(parts)
        parts.append(" ".join(document.text_at(place).split()[:70]))
    marked = judges.spans(_spelled_out(document, query), parts)
    spans = {place: marked[row] for place, row in rows.items()}
    # The reader learned on prose. It sees that a table answers, but takes one row for another.
    table = [place for place in spans if document.pieces[place].layout.kind == "row"]
    return spans | {place: Span("", max(spans[p].margin for p in table)) for place in table}
