"""Fits how a model's doubt is weighed with the search's opinion, on documents that it never saw.

    python -m benchmarks.answers.fit_confirmation CORPORA [--model FILE]

Run it again after `fit`, and for new weights of the zoo's document model.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.answers import tuning_set
from benchmarks.answers.corpora import Corpora, Json
from benchmarks.answers.fit import Case, cases_of, save
from kgdg_agents import load
from kgdg_agents.answering.decision import opinions
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.path import prepare
from kgdg_agents.answering.reading import Reading
from kgdg_agents.answering.weights import Features, Weights, shipped
from kgdg_agents.dialogue import Context, Example

# The shares of all unanswerable questions that are to be declined, by whether they ask yes or no.
_DECLINED = {False: 0.8, True: 0.8}
# Or the many short FAQs would outweigh all else.
_MOST_DOCUMENTS = {"yes or no": 50, "changes of subject": 14, "catalogue": 12}


class Outcome(NamedTuple):
    is_open: bool
    is_polar: bool
    # Of a turn that is settled without the model: whether it is declined.
    is_declined: bool = False
    opinions: Features | None = None


def outcome_of(case: Case, agent: Any) -> Outcome:
    context = Context(case.turns, case.document.pieces)
    brief = prepare(case.document, context, Options(), agent.judges, reads_passages=True)
    outcome = Outcome(bool(case.turn.get("unanswerable")), case.query.is_polar)
    if not isinstance(brief, Reading) or brief.margin is None:
        return outcome._replace(is_declined=bool(brief.settled and not brief.settled.evidence))
    with agent.in_precision():
        (reply,) = agent.model.reply([Example(brief.context)], lambda *_: [[]])
    return outcome._replace(opinions=opinions(brief.margin, reply.doubt, outcome.is_polar))


def fit_confirmation(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """A logistic regression, whose thresholds are moved to zero."""
    read = [outcome.opinions for outcome in outcomes if outcome.opinions]
    values = np.array([list(features.values()) for features in read], dtype=float)
    is_answerable = [not outcome.is_open for outcome in outcomes if outcome.opinions]
    model = LogisticRegression(fit_intercept=False).fit(values, is_answerable)
    weights = dict(zip(read[0], model.coef_[0].tolist(), strict=True))

    def score(outcome: Outcome) -> float:
        if outcome.opinions is None:
            return -np.inf if outcome.is_declined else np.inf
        return float(Weights({"": weights}).score("", outcome.opinions))

    shift, polar_shift = (
        np.quantile([score(o) for o in outcomes if o[:2] == (True, polar)], share, method="higher")
        for polar, share in _DECLINED.items()
    )
    weights["always"] -= float(shift)
    weights["always, yes or no"] -= float(polar_shift - shift)
    return weights


def balanced(entries: Iterable[Json]) -> Iterator[Json]:
    counts = Counter[str]()
    for entry in entries:
        counts[entry["set"]] += 1
        if counts[entry["set"]] <= _MOST_DOCUMENTS.get(entry["set"], np.inf):
            yield entry


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Adds to kgdg_agents/answering/weights.json.")
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--model", default="zoo:kgdg/conddl_docs/model")
    flags = parser.parse_args()
    agent = load(flags.model)._agent
    agent.stop_training()
    entries = balanced(tuning_set.documents(Corpora(flags.corpora, held_out=True)))
    cases = cases_of(entries, agent.model.selector.encoder)
    fitted = fit_confirmation([outcome_of(case, agent) for case in cases])
    save(Weights(shipped().stages | {"confirm": fitted}))
