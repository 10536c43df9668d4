"""Merges logs that repeat one another's exchanges, so that each reply is learned once.

Unrelated dialogues share greetings and stock openings. Logs that share more are a family.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from kgdg_agents.files.text import Notes

from ..episodes import Utterance
from .logs import Log, words_of
from .trie import Node, Route, key_of, leaves_of, routes_of

# These words and limits decide folds, so they must not change between releases.
_GREETING = re.compile(
    "hi|hello|hey|there|good|morning|afternoon|evening|day|how|are|is|it|going|you|u|doing|today|"
    "tonight|what|s|up|i|m|am|fine|well|great|ok|okay|thanks|thank|and|too"
)
# An opening that goes on in more ways is a button or a template.
MOST_BRANCHES_OF_A_WHOLE_LOG = 20
_MOST_BRANCHES_OF_AN_OPENING = 4
# Strangers may share less by chance: fewer letters, or fewer exchanges in a longer dialogue.
_TELLING_LETTERS = 30
_TELLING_EXCHANGES = 3
# With this share of repeats, the file is one of growing logs, and a copy is one more repeat.
_SHARE_OF_A_GROWING_FILE = 0.1


def merge_repeats(logs: Sequence[Log], notes: Notes) -> list[Log]:
    """A dialogue takes the place, id and fold of its longest log."""
    routes = routes_of(logs)
    extended = _extended(routes)
    ends = {route.nodes[-1] for route in extended}
    families: dict[Hashable, list[Route]] = {}
    for route in routes:
        root = route.log.conversation or _root_of_family(route, ends)
        if root or not extended.get(route):
            families.setdefault(root or route, []).append(route)
    kept = {log for family in families.values() for log in _merged(family)}
    if len(logs) - len(kept) >= _SHARE_OF_A_GROWING_FILE * len(logs):
        kept = set({tuple(log.turns): log for log in reversed(logs) if log in kept}.values())
    for log in logs:
        if log not in kept and not log.conversation:
            notes.add(log.place, "another log repeats this one, and they are read as one dialogue.")
    return [log for log in logs if log in kept]


def telling_words(turn: Utterance) -> Iterator[str]:
    return (word for word in words_of(turn.text).split() if not _GREETING.fullmatch(word))


def _extended(routes: Sequence[Route]) -> dict[Route, bool]:
    """The logs to which another adds just one reply, and whether it also learns their last."""
    pools: dict[tuple[Node, int], set[Hashable]] = {}
    for route in routes:
        if (count := len(route.nodes) - 1) and route.nodes[-2].shortest == count:
            reply = route.exchange(count - 1)[-1]
            for unanswered in ([], route.exchange(count)[:-1]):
                learned = pools.setdefault((route.nodes[-2], key_of(unanswered)), set())
                learned.update([] if reply.is_history else [reply.pool])
    return {
        route: route.exchange(len(route.nodes) - 1)[-1].pool in pools[key]
        for route in routes
        if (key := (route.nodes[-1], key_of(route.unanswered()))) in pools
    }


def _root_of_family(route: Route, extended_ends: set[Node]) -> Node | None:
    """The first node that only related logs reach. A greeting or a stock opening has none."""
    letters = {True: 0, False: 0}  # Outside greetings, by the bot and by the partner.
    for count, node in enumerate(route.nodes, 1):
        for turn in route.exchange(count - 1):
            letters[turn.by_bot] += sum(map(len, telling_words(turn)))
        if not letters[False]:
            is_root = node.branches == 1 and node in extended_ends
        elif node.shortest == count:  # A whole log ends here.
            is_root = node.branches <= MOST_BRANCHES_OF_A_WHOLE_LOG
        else:
            is_root = (
                sum(letters.values()) >= _TELLING_LETTERS
                and (count >= _TELLING_EXCHANGES or node.shortest <= _TELLING_EXCHANGES * count)
                and node.branches <= _MOST_BRANCHES_OF_AN_OPENING
                and node.has_one_pool
            )
        if is_root:
            return node
    return None


def _merged(family: list[Route]) -> list[Log]:
    """The logs that stay, changed in place. One branch learns what all share."""
    if len({route.log.fingerprint for route in family}) == 1:  # Copies share a fold as they are.
        return [route.log for route in family]
    # The fingerprint breaks ties, so that the order of the file does not.
    family.sort(key=lambda route: (len(route.nodes), len(route.log.turns), route.log.fingerprint))
    best, leaves = _best_exchanges(family), leaves_of(family)
    learned: set[Node] = set()
    for route in reversed(leaves):
        turns: list[Utterance] = []
        for node in route.nodes:
            *heard, reply = best[node]
            turns += [*heard, replace(reply, is_history=True) if node in learned else reply]
            learned.add(node)
        route.log.turns = turns + route.unanswered()
        route.log.family = family[-1].log.fingerprint
    return [route.log for route in leaves]


def _best_exchanges(shortest_first: Sequence[Route]) -> dict[Node, list[Utterance]]:
    """A log's knowledge is for its last reply, so the shortest log that learns one knows best."""

    def lack(exchange: list[Utterance]) -> tuple[bool, ...]:
        return exchange[-1].is_history, exchange[-1].gold is None, not exchange[-1].pool

    best: dict[Node, list[Utterance]] = {}
    for route in shortest_first:
        for index, node in enumerate(route.nodes):
            exchange = route.exchange(index)
            best[node] = min(best.get(node, exchange), exchange, key=lack)
    return best
