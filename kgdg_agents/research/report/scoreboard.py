"""A contest's scores: each system's, and the differences between systems."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kgdg_agents.agents.floor import floor_reply
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.research.contests import Contest, System
from kgdg_agents.research.papers import FLOORS
from kgdg_agents.research.report.scores import COLUMNS, Score, over_seeds, score_run, value_of
from kgdg_agents.research.resampling import Tally, interval, paired_p_value
from kgdg_agents.research.runs import Run, SystemReply
from kgdg_agents.research.tables import Estimate


@dataclass(frozen=True)
class Difference:
    estimate: Estimate
    p_value: float
    # For each seed that both have. With none, each run of the side with more, against the other.
    by_seed: list[float]


class Scoreboard:
    def __init__(self, contest: Contest, scores: dict[System, list[dict[str, Score]]]) -> None:
        """`scores` has each system's, for each of its runs."""
        self.contest, self.systems, self._scores = contest, list(scores), scores

    def of(self, *experiments: str) -> list[System]:
        return [system for system in self.systems if system.experiment in experiments]

    def has(self, system: System, key: str) -> bool:
        return all(key in scores for scores in self._scores[system])

    def by_seed(self, system: System, key: str) -> list[float]:
        return [value_of(scores[key]) * COLUMNS[key].scale for scores in self._scores[system]]

    def estimate(self, system: System, key: str) -> Estimate | None:
        if not self.has(system, key):
            return None
        score = over_seeds([scores[key] for scores in self._scores[system]])
        return _estimate(
            key, value_of(score), interval(score) if isinstance(score, Tally) else None
        )

    def difference(self, system: System, other: System, key: str) -> Difference | None:
        """On the seeds that both have, if any: those runs saw the same training batches."""
        if not (self.has(system, key) and self.has(other, key)):
            return None
        common = {run.seed for run in system.runs} & {run.seed for run in other.runs} - {None}
        ours, theirs = (self._of_seeds(side, key, common) for side in (system, other))
        first, second = over_seeds(ours), over_seeds(theirs)
        if not (isinstance(first, Tally) and isinstance(second, Tally)):
            return None
        if key == "ppl" and not np.allclose(first.counts[:, 1], second.counts[:, 1]):
            return None  # Perplexities over other tokens do not compare.
        gap = _estimate(key, first.value() - second.value(), interval(first, second), True)
        if not common and len(ours) >= len(theirs):
            theirs = [second] * len(ours)
        elif not common:
            ours = [first] * len(theirs)
        pairs = zip(ours, theirs, strict=True)
        by_seed = [(value_of(a) - value_of(b)) * COLUMNS[key].scale for a, b in pairs]
        return Difference(gap, paired_p_value(first, second), by_seed)

    def _of_seeds(self, system: System, key: str, seeds: set[int | None]) -> Sequence[Score]:
        runs = sorted(zip(system.runs, self._scores[system], strict=True), key=_seed_of_pair)
        return [scores[key] for run, scores in runs if run.seed in seeds or not seeds]


def scoreboards(contest: Contest, scorer: Scorer) -> list[Scoreboard]:
    """The contest's own, and one for each of its subsets."""
    systems, experiments = list(contest.systems), {s.experiment for s in contest.systems}
    if not experiments & {"floors", "search"}:
        systems += [_floor(contest, floor) for floor in FLOORS]
    parts = [contest, *([] if "search" in experiments else contest.subsets())]
    cases = [part.cases for part in parts]
    scores = {system: [score_run(run, cases, scorer) for run in system.runs] for system in systems}
    return [
        Scoreboard(part, {system: [run[index] for run in runs] for system, runs in scores.items()})
        for index, part in enumerate(parts)
    ]


def _seed_of_pair(pair: tuple[Run, object]) -> int:
    return pair[0].seed or 0


def _estimate(
    key: str, value: float, bounds: tuple[float, float] | None, is_difference: bool = False
) -> Estimate:
    scale, digits = COLUMNS[key].scale, COLUMNS[key].digits + is_difference
    scaled = (bounds[0] * scale, bounds[1] * scale) if bounds else None
    return Estimate(value * scale, digits, scaled, is_difference)


def _floor(contest: Contest, floor: str) -> System:
    given = {}
    for name, case in contest.cases.items():
        start = time.perf_counter()
        reply = floor_reply(floor, case.context)
        given[name] = SystemReply.of(reply | {"seconds": time.perf_counter() - start})
    run = Run(FLOORS[floor], Path(), given, options=contest.source.options)
    return System(FLOORS[floor], 1.0, "floors", [run])
