"""Puts training turns that have the same knowledge side by side, for a model to read it once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby

from kgdg_agents.agents.host.sampling import Draw

from .episodes import Episode, digest

# Consecutive turns share their history too, but a batch from one dialogue has little variety.
_LONGEST_RUN = 4


def in_groups(episodes: Sequence[Episode], size: int) -> list[Draw]:
    """Every reply, once. Each `size` in a row have one pool, as long as any pool has that many."""
    runs: dict[object, list[list[Draw]]] = defaultdict(list)
    for number, episode in enumerate(episodes):
        pools = [episode.turns[index].pool for index in episode.replies()]
        for pool, turns in groupby(range(len(pools)), pools.__getitem__):
            run = [Draw(number, turn) for turn in turns]
            starts = range(0, len(run), _LONGEST_RUN)
            runs[pool, id(episode.common_pool)] += [run[i : i + _LONGEST_RUN] for i in starts]
    groups, rests = list[Draw](), []
    for of_pool in runs.values():
        draws = _shuffled(of_pool)
        filled = len(draws) - len(draws) % size
        groups += draws[:filled]
        rests.append(draws[filled:])
    return groups + _shuffled(rests)


def _shuffled(runs: Iterable[list[Draw]]) -> list[Draw]:
    """Shuffles the runs, each as a whole. The order is the same for every seed and model."""
    return list(chain(*sorted(runs, key=lambda run: digest(repr(run)))))
