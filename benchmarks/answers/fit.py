"""Fits the weights of the search and of the decision, on the chats of `tuning_set`.

    python -m benchmarks.answers.fit CORPORA

docs/development.md lists the corpora. Run it again after a change to a feature or a default judge.
"""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.answers import tuning_set
from benchmarks.answers.corpora import Corpora
from kgdg_agents.answering import search
from kgdg_agents.answering.decision import signs
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.query import Query
from kgdg_agents.answering.search import Candidates, Findings, Ranking
from kgdg_agents.answering.weights import PATH, Features, Weights, shipped
from kgdg_agents.dialogue import Evidence, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes
from kgdg_agents.metrics.words import plain_words
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.conddl.config import Architecture

_SHRINKAGE = 0.002
_SHARED_RUN = 6
# The shares of unanswerable questions that the decision is set to decline.
_DECLINED, _DECLINED_IF_POLAR, _DECLINED_IF_NAMED = 0.78, 0.75, 0.7


@dataclass
class Case:
    kind: str
    turn: dict[str, Any]
    document: Document
    turns: tuple[Turn, ...]
    query: Query
    # Whether each piece holds the answer.
    gold: np.ndarray


def cases_of(entries: Iterable[dict[str, Any]], encoder: SentenceEncoder) -> Iterator[Case]:
    for entry in entries:
        document = Document(read_given(entry["document"], Notes()), encoder)
        texts = [_spelled(piece.text) for piece in document.pieces]
        for chat in entry["chats"]:
            turns: list[Turn] = []
            for turn in chat:
                turns.append(Turn(turn["text"]))
                gold = np.array([holds_answer(text, turn) for text in texts])
                if turn.keys() - {"text"}:
                    yield Case(entry["set"], turn, document, tuple(turns), Query.of(turns), gold)
                # The next message follows the right evidence, where the corpus marks it.
                nearness = document.vectors @ document.encode([turn["text"]])[0]
                cited = document.pieces[int(np.argmax(nearness + 2 * gold))]
                turns.append(Turn(cited.text, by_bot=True, cited=Evidence(cited, 1.0)))


def holds_answer(text: str, turn: dict[str, Any]) -> bool:
    answers = [_spelled(answer) for answer in turn.get("answers", ())]
    marked = [_spelled(passage) for passage in turn.get("evidence") or turn.get("marked", ())]
    if answers and not any(answer in text for answer in answers):
        return False
    return any(_overlap(text, passage) for passage in marked) if marked else bool(answers)


def _spelled(text: str) -> str:
    return f" {' '.join(plain_words(text))} "


def _overlap(text: str, passage: str) -> bool:
    words = text.split()
    size = min(_SHARED_RUN, len(passage.split()))
    runs = (" ".join(words[at : at + size]) for at in range(len(words) - size + 1))
    return text == passage or any(f" {run} " in passage for run in runs)


def fit_ranking(cases: Sequence[Case], candidates: Sequence[Candidates]) -> dict[str, float]:
    """Makes the pieces that hold the answer likeliest, under a softmax over the candidates."""
    names = list(candidates[0][1])
    lists = [
        (np.stack([features[name] for name in names], 1), case.gold[places])
        for case, (places, features) in zip(cases, candidates, strict=True)
        if case.gold[places].any()
    ]
    values = torch.tensor(np.concatenate([values for values, _ in lists]))
    gold = torch.tensor(np.concatenate([gold for _, gold in lists]))
    owners = torch.repeat_interleave(torch.tensor([len(gold) for _, gold in lists]))
    scale = values.std(0).clamp(min=1e-3)
    values = (values - values.mean(0)) / scale

    def loss(weights: torch.Tensor) -> torch.Tensor:
        odds = (values @ weights).exp()
        whole, right = (
            odds.new_zeros(len(lists)).index_add(0, owners, o) for o in (odds, odds * gold)
        )
        return (whole / right).log().mean() + _SHRINKAGE * weights.square().sum()

    return dict(zip(names, (_minimized(loss, len(names)) / scale).tolist(), strict=True))


def fit_decision(cases: Sequence[Case], found: Sequence[Features]) -> dict[str, float]:
    """A logistic regression, whose threshold is moved to zero."""
    names = list(found[0])
    values = np.array([[features[name] for name in names] for features in found], dtype=float)
    is_open = np.array([bool(case.turn.get("unanswerable")) for case in cases])
    scale = values.std(0).clip(min=1e-3)
    model = LogisticRegression(C=0.1, max_iter=1000).fit(
        (values - values.mean(0)) / scale, ~is_open
    )
    weights = model.coef_[0] / scale
    is_polar = np.array([case.query.is_polar for case in cases])
    scores = values @ weights
    shift = np.quantile(scores[is_open & ~is_polar], _DECLINED)
    polar_shift = np.quantile(scores[is_open & is_polar], _DECLINED_IF_POLAR)
    weights[names.index("always")] -= shift
    weights[names.index("always, yes or no")] -= polar_shift - shift
    # A question that names a heading is near to all that is under it, and needs a higher bar.
    named = values[:, names.index("named")]
    chosen = is_open & (named > 0.5)
    weights[names.index("named")] -= np.quantile(
        (values @ weights)[chosen] / named[chosen], _DECLINED_IF_NAMED
    )
    return dict(zip(names, weights.tolist(), strict=True))


def fit(cases: Sequence[Case], judges: Judges) -> tuple[Weights, list[Findings]]:
    weights = Weights({})

    def stage(name: str, candidates: list[Candidates]) -> list[tuple[Case, Ranking]]:
        weights.stages[name] = fit_ranking(cases, candidates)
        rankings = (Ranking.of(name, *listed, weights) for listed in candidates)
        return list(zip(cases, rankings, strict=True))

    ranked = stage("retrieve", [search.retrieve(c.document, c.query) for c in cases])
    ranked = stage("rerank", [search.rerank(c.document, c.query, r, judges) for c, r in ranked])
    spans = [search.find_spans(c.document, c.query, r, judges) for c, r in ranked]
    ranked = stage("read", [search.read(r, s) for (_, r), s in zip(ranked, spans, strict=True)])
    found = [Findings(r, s) for (_, r), s in zip(ranked, spans, strict=True)]
    seen = [signs(c.document, c.query, f) for c, f in zip(cases, found, strict=True)]
    weights.stages["decide"] = fit_decision(cases, seen)
    return weights, found


def save(weights: Weights) -> None:
    stages = {
        stage: {name: round(value, 4) for name, value in values.items()}
        for stage, values in weights.stages.items()
    }
    PATH.write_text(json.dumps({"version": 1, "stages": stages}, indent=2) + "\n", "utf-8")


def _minimized(loss: Callable[[torch.Tensor], torch.Tensor], size: int) -> torch.Tensor:
    weights = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=150, line_search_fn="strong_wolfe")

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        (value := loss(weights)).backward()
        return value

    optimizer.step(step)
    return weights.detach()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes kgdg_agents/answering/weights.json.")
    parser.add_argument("corpora", type=Path)
    backbone = load_backbone(Architecture.selector_backbone, "The encoder", Role.SENTENCE_ENCODER)
    entries = tuning_set.documents(Corpora(parser.parse_args().corpora))
    fitted, _ = fit(list(cases_of(entries, SentenceEncoder(backbone, False).eval())), Judges())
    save(Weights(shipped().stages | fitted.stages))
