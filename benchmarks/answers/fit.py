"""Fits the weights of `kgdg_agents/chat/search.py`, and prints them.

    python -m benchmarks.answers.fit CORPORA

Each stage is fitted on what the present weights find, so run it again after a large change.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from benchmarks.answers import tuning_set
from benchmarks.answers.ask import Json, holds_the_answer
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import Index, default_encoder
from kgdg_agents.chat.query import QUESTION, Query
from kgdg_agents.chat.search import WEIGHTS, Found, search
from kgdg_agents.dialogue import Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes

_SHARE_ANSWERED = 0.92


@dataclass(frozen=True)
class Case:
    part: str
    turn: Json
    index: Index
    found: Found

    def is_right(self, chosen: Sequence[int]) -> bool:
        return holds_the_answer(self.turn, " ".join(self.index.pieces[at].text for at in chosen))


def cases(documents: Iterable[tuple[Json, Index]], models: CrossEncoders) -> Iterator[Case]:
    for document, index in documents:
        for chat in document["chats"]:
            turns, cited = list[Turn](), None
            for turn in chat:
                turns.append(Turn(turn["text"]))
                if (query := Query.of(turns, index)).intent == QUESTION:
                    found = search(index, query, cited, models)
                    cited = index.indices[found.evidence[0].marked[-1]]
                    yield Case(document["set"], turn, index, found)


def ranking(stage: str, asked: Sequence[Case]) -> dict[str, float]:
    """A softmax over each question's candidates. A large corpus counts a little more."""
    sizes, lists = Counter(case.part for case in asked), []
    for case in asked:
        candidates, signals = case.found.signals[stage]
        right = np.array(list(map(case.is_right, candidates)))
        if right.any() and not right.all():
            values = np.stack([signals[name] for name in WEIGHTS[stage]], 1)
            lists.append((values, right, sizes[case.part] ** -0.5))

    def loss(weights: np.ndarray) -> float:
        return sum(w * (logsumexp(x @ weights) - logsumexp(x[y] @ weights)) for x, y, w in lists)

    fitted = minimize(loss, list(WEIGHTS[stage].values()), tol=1e-2).x
    return dict(zip(WEIGHTS[stage], fitted.round(2).tolist(), strict=True))


def deciding(asked: Sequence[Case]) -> dict[str, float]:
    """A logistic regression, whose bias lets `_SHARE_ANSWERED` of the answerable through."""
    labels = {"evidence", "answers", "yes", "unanswerable"}
    labelled = [case for case in asked if case.turn.keys() & labels]
    names = [name for name in WEIGHTS["answerable"] if name != "bias"]
    values = np.array([[case.found.signals["answerable"][n] for n in names] for case in labelled])
    answerable = np.array([not case.turn.get("unanswerable") for case in labelled])
    model = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    (weights,) = model.fit(values, answerable).coef_
    bias = -np.quantile(values[answerable] @ weights, 1 - _SHARE_ANSWERED)
    return dict(zip(["bias", *names], np.round([bias, *weights], 2).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints weights for the chat's search.")
    parser.add_argument("corpora", type=Path)
    indexed = (
        (document, Index(read_given(document["document"], Notes()), default_encoder()))
        for document in tuning_set.documents(parser.parse_args().corpora)
    )
    every = list(cases(indexed, CrossEncoders()))
    print(ranking("passage", every), ranking("sentence", every), deciding(every), sep="\n")
