"""Every metric of a comparison group's runs, counted by dialogue so that it can be resampled."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from kgdg_agents.agents.floor import floor_reply
from kgdg_agents.agents.host.answers import with_reply
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place
from kgdg_agents.metrics.measures import RECALL_DEPTHS
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.metrics.statistics import Bleu, Mean, PooledNgrams, bleu
from kgdg_agents.research.experiments import FLOORS
from kgdg_agents.research.resampling import (
    Tally,
    interval,
    paired_p_value,
    perplexity,
    ratio,
)
from kgdg_agents.research.runs import Case, Run, SystemReply
from kgdg_agents.research.systems import ComparisonGroup, System
from kgdg_agents.research.tables import Estimate

# A measure of diversity is a plain float with no interval, since resampling repeats replies and
# would only lower it.
Score = Tally | float


@dataclass(frozen=True)
class Column:
    title: str
    scale: float = 100.0
    digits: int = 1
    lower_is_better: bool = False


COLUMNS = {
    "f1": Column("F1"),
    "ppl": Column("Perplexity", scale=1, lower_is_better=True),
    "mean_ppl": Column("Mean perplexity", scale=1, lower_is_better=True),
    **{f"corpus_bleu_{order}": Column(f"BLEU-{order}") for order in range(1, 5)},
    "rouge_1_f": Column("ROUGE-1"),
    "rouge_2_f": Column("ROUGE-2"),
    "rouge_l_f": Column("ROUGE-L"),
    "meteor": Column("METEOR"),
    **{f"emb_{name}": Column(name.title()) for name in ("average", "extrema", "greedy")},
    "bertscore": Column("BERTScore"),
    "hits@1": Column("Hits@1"),
    "dist_1": Column("Dist-1"),
    "dist_2": Column("Dist-2"),
    "entropy_4": Column("Entropy", scale=1, digits=2),
    "avg_len": Column("Length", scale=1),
    "knowledge_acc": Column("Selection"),
    "knowledge_f1": Column("Knowledge F1"),
    **{f"knowledge_recall@{depth}": Column(f"Recall@{depth}") for depth in RECALL_DEPTHS},
    "knowledge_mrr": Column("MRR"),
    "grounding": Column("Grounding"),
    "supported": Column("Supported"),
    "decline_precision": Column("Decline precision"),
    "decline_recall": Column("Decline recall"),
    "empty_rate": Column("Empty", lower_is_better=True),
    "stutter_rate": Column("Stutters", lower_is_better=True),
    "loop_rate": Column("Loops", lower_is_better=True),
    "copy_rate": Column("Copies", lower_is_better=True),
    "seconds": Column("Seconds a reply", scale=1, digits=2, lower_is_better=True),
}


@dataclass(frozen=True)
class Difference:
    estimate: Estimate
    p_value: float
    # The difference at each seed that both systems have. If they share none, each run of the system
    # with more runs is compared with the other system.
    by_seed: list[float]


class Scoreboard:
    def __init__(
        self, group: ComparisonGroup, scores: dict[System, list[dict[str, Score]]]
    ) -> None:
        """`scores` has each system's, for each of its runs."""
        self.group, self.systems, self._scores = group, list(scores), scores

    def of(self, *experiments: str) -> list[System]:
        return [system for system in self.systems if system.experiment in experiments]

    def has(self, system: System, key: str) -> bool:
        return all(key in scores for scores in self._scores[system])

    def measured(self, systems: Sequence[System], keys: Sequence[str]) -> list[str]:
        return [key for key in keys if any(self.has(system, key) for system in systems)]

    def by_seed(self, system: System, key: str) -> list[float]:
        return [_value(scores[key]) * COLUMNS[key].scale for scores in self._scores[system]]

    def estimate(self, system: System, key: str) -> Estimate | None:
        if not self.has(system, key):
            return None
        score = _over_seeds([scores[key] for scores in self._scores[system]])
        bounds = interval(score) if isinstance(score, Tally) else None
        return Estimate(_value(score), COLUMNS[key].digits, bounds).times(COLUMNS[key].scale)

    def difference(self, system: System, other: System, key: str) -> Difference | None:
        """On the seeds that both have, if any: those runs saw the same training batches."""
        if not (self.has(system, key) and self.has(other, key)):
            return None
        common = {run.seed for run in system.runs} & {run.seed for run in other.runs} - {None}
        ours, theirs = (self._of_seeds(side, key, common) for side in (system, other))
        first, second = _over_seeds(ours), _over_seeds(theirs)
        if not (isinstance(first, Tally) and isinstance(second, Tally)):
            return None
        if key == "ppl" and not np.allclose(first.counts[:, 1], second.counts[:, 1]):
            return None  # Perplexities over other tokens do not compare.
        if not common and len(ours) >= len(theirs):
            theirs = [second] * len(ours)
        elif not common:
            ours = [first] * len(theirs)
        scale, digits = COLUMNS[key].scale, COLUMNS[key].digits + 1
        gap = Estimate(first.value() - second.value(), digits, interval(first, second), True)
        by_seed = [(_value(a) - _value(b)) * scale for a, b in zip(ours, theirs, strict=True)]
        return Difference(gap.times(scale), paired_p_value(first, second), by_seed)

    def _of_seeds(self, system: System, key: str, seeds: set[int | None]) -> list[Score]:
        runs = sorted(
            zip(system.runs, self._scores[system], strict=True), key=lambda r: r[0].seed or 0
        )
        return [scores[key] for run, scores in runs if run.seed in seeds or not seeds]


def scoreboards(group: ComparisonGroup, scorer: Scorer) -> list[Scoreboard]:
    """The group's own, and one for each of its subsets."""
    systems, experiments = list(group.systems), {s.experiment for s in group.systems}
    if not experiments & {"floors", "search"}:
        systems += [_floor(group, floor) for floor in FLOORS]
    parts = [group, *([] if "search" in experiments else group.subsets())]
    cases = [part.cases for part in parts]
    scores = {system: [_score_run(run, cases, scorer) for run in system.runs] for system in systems}
    return [
        Scoreboard(part, {system: [run[index] for run in runs] for system, runs in scores.items()})
        for index, part in enumerate(parts)
    ]


def _floor(group: ComparisonGroup, floor: str) -> System:
    given = {}
    for name, case in group.cases.items():
        start = time.perf_counter()
        reply = floor_reply(floor, case.context)
        given[name] = SystemReply.of(reply | {"seconds": time.perf_counter() - start})
    run = Run(FLOORS[floor], Path(), given, options=group.source.options)
    return System(FLOORS[floor], 1.0, "floors", [run])


def _score_run(
    run: Run, parts: Sequence[Mapping[str, Case]], scorer: Scorer
) -> list[dict[str, Score]]:
    """On each set of examples, of which the first has them all. A reply is scored once."""
    sums: list[dict[str, dict[str, Any]]] = [defaultdict(dict) for _ in parts]
    # A turn that got no text among others that did is an empty reply, and must not drop out.
    writes = any(given.text is not None for given in run.replies.values())
    for name, case in parts[0].items():
        # A run keeps its own cases where it had other pools.
        given, turn = run.replies[name], run.cases.get(name, case).answer
        text = (given.text or "") if writes else None
        try:
            answer = with_reply(replace(turn, loss=given.loss), {**given.fields, "text": text})
        except InputError as error:
            raise Place(run.path, field=name).error(str(error)) from error
        statistics = scorer.score(answer)
        if given.seconds is not None:
            statistics["seconds"] = Mean(given.seconds)
        for of_part in (own for own, part in zip(sums, parts, strict=True) if name in part):
            for key, statistic in statistics.items():
                before = of_part[key].get(case.dialogue)
                of_part[key][case.dialogue] = statistic if before is None else before + statistic
    scored = []
    for own, part in zip(sums, parts, strict=True):
        rows = {name: row for row, name in enumerate(sorted({c.dialogue for c in part.values()}))}
        scores = {key: _score(key, by_dialogue, rows) for key, by_dialogue in own.items()}
        scored.append({key: s for key, s in scores.items() if not math.isnan(_value(s))})
    return scored


def _score(key: str, by_dialogue: Mapping[str, Any], rows: Mapping[str, int]) -> Score:
    first, *others = by_dialogue.values()
    if isinstance(first, PooledNgrams):
        return sum(others, first).value()
    is_bleu = isinstance(first, Bleu)
    found = [each.counts if is_bleu else (each.total, each.count) for each in by_dialogue.values()]
    counts = np.zeros((len(rows), len(found[0])))
    counts[[rows[name] for name in by_dialogue]] = found
    return Tally(counts, bleu if is_bleu else perplexity if key == "ppl" else ratio)


def _value(score: Score) -> float:
    return score.value() if isinstance(score, Tally) else score


def _over_seeds(scores: Sequence[Score]) -> Score:
    """Averages the counts, so that a dialogue is resampled with all its seeds."""
    if not isinstance(scores[0], Tally):
        return fmean(map(_value, scores))
    counts = [score.counts for score in scores if isinstance(score, Tally)]
    return Tally(np.mean(counts, axis=0), scores[0].score)
