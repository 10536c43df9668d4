"""Whether the best piece that a search found answers the message."""

import numpy as np

from kgdg_agents.answering.document import Document
from kgdg_agents.answering.query import Query
from kgdg_agents.answering.search import Findings
from kgdg_agents.answering.weights import Features, Weights

_OF_THE_BEST = (
    *("dense", "dense, rare words", "dense, beyond the heading"),
    *("words", "words, with neighbours", "words, beyond the heading"),
    *("reranker", "reader"),
)
# Below this margin, a model's reading hardly ever changes the decision, and would only cost time.
LEAST_MARGIN_TO_READ = -3.0
_OF_ITS_PLACE = ("words, paragraph", "heading named", "rival named", "rival named earlier")


def margin(document: Document, query: Query, found: Findings, weights: Weights) -> float:
    """At least 0 where the search alone would answer."""
    return float(weights.score("decide", signs(document, query, found)))


def confirmed(margin: float, doubt: float | None, is_polar: bool, weights: Weights) -> float:
    """The margin, once a model has read the passage and given its log-odds of declining."""
    if doubt is None:
        return margin
    return float(weights.score("confirm", opinions(margin, doubt, is_polar)))


def opinions(margin: float, doubt: float, is_polar: bool) -> Features:
    plain = {"always": 1.0, "search": margin, "doubt": doubt}
    joint = {f"{name}, yes or no": value * is_polar for name, value in plain.items()}
    return {name: np.array(value) for name, value in (plain | joint).items()}


def signs(document: Document, query: Query, found: Findings) -> Features:
    features = found.ranking.features
    best = {name: values[0] for name, values in features.items()}
    unknown = document.words.unknown_share(query.message)
    plain = {name: best[name] for name in _OF_THE_BEST} | {
        "always": 1.0,
        "highest reranker": features["reranker"].max(),
        "highest reader": features["reader"].max(),
        "unknown words": unknown,
    }
    # "Is there wifi?" is as short as a follow-up, but all its words may be new to the document.
    follows_up = bool(query.earlier) and not (query.is_polar and unknown == 1)
    # The reader finds no span for "Do you ship?", and no model makes much of "Why?" alone.
    cases = {"yes or no": float(query.is_polar), "leaning": query.leaning() * follows_up}
    joint = {
        f"{name}, {case}": v * share for case, share in cases.items() for name, v in plain.items()
    }
    others = {name: best[name] for name in _OF_ITS_PLACE}
    others |= {"size": np.log(len(document.pieces))} | _beyond_the_heading(best, query)
    return {name: np.array(value) for name, value in (plain | joint | others).items()}


def _beyond_the_heading(best: Features, query: Query) -> Features:
    """A piece that only shares its heading's name with the message does not answer it."""
    named = best["singled out"] * (not query.repeated)
    names = ("dense, beyond the heading", "words, beyond the heading", "reranker", "reader")
    return {"named": named} | {f"{name}, named": named * best[name] for name in names}
