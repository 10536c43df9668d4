"""Merges logs that repeat one another's exchanges, so that each reply is learned once.

Unrelated dialogues share greetings and stock openings. Logs that share more are a family.
A trie with a node for each exchange finds them, in time that is linear in their words.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import Notes

from ..episodes import Utterance
from .kin import MOST_BRANCHES_OF_A_WHOLE_LOG, join_families, telling_words
from .logs import Log, words_of

# These limits decide folds, so they must not change between releases.
_MOST_BRANCHES_OF_AN_OPENING = 4
# Strangers may share less by chance: fewer letters, or fewer exchanges in a longer dialogue.
_TELLING_LETTERS = 30
_TELLING_EXCHANGES = 3
# With this share of repeats, the file is one of growing logs, and a copy is one more repeat.
_SHARE_OF_A_GROWING_FILE = 0.1


@dataclass(slots=True, eq=False)
class Node:
    # Of the first log to come here. Logs with other knowledge may only look alike.
    pool: tuple[Piece, ...]
    # How many exchanges the shortest log through here has.
    shortest: int
    has_one_pool: bool = True
    goes_on: bool = False
    # How many logs through here differ, and are the start of no other.
    branches: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    log: Log
    nodes: list[Node]
    # Where the exchange of each node starts among the log's turns, and then where the last stops.
    bounds: list[int]

    def exchange(self, index: int) -> list[Utterance]:
        """A turn of the bot, after what it answers."""
        return self.log.turns[self.bounds[index] : self.bounds[index + 1]]

    def unanswered(self) -> list[Utterance]:
        return self.log.turns[self.bounds[-1] :]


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
    logs = [log for log in logs if log in kept]
    learned = [log for log in logs if any(t.by_bot and not t.is_history for t in log.turns)]
    if len(learned) < len(logs):
        join_families(logs)  # A verdict on one reply does not move the others to another fold.
    return learned


def routes_of(logs: Sequence[Log]) -> list[Route]:
    """The logs of a conversation that the file names have a trie of their own."""
    trie: dict[tuple[Hashable, int], Node] = {}
    routes = []
    for log in logs:
        stops = [stop for stop, turn in enumerate(log.turns, 1) if turn.by_bot]
        route, parent = Route(log, [], [0, *stops]), log.conversation
        for index in range(len(stops)):
            exchange = route.exchange(index)
            key, pool = (parent, key_of(exchange)), exchange[-1].pool
            node = parent = trie.get(key) or trie.setdefault(key, Node(pool, len(stops)))
            node.shortest = min(node.shortest, len(stops))
            node.has_one_pool &= node.pool == pool
            node.goes_on |= index + 1 < len(stops)
            route.nodes.append(node)
        routes.append(route)
    for route in leaves_of(routes):
        for node in route.nodes:
            node.branches += 1
    return routes


def leaves_of(routes: Sequence[Route]) -> list[Route]:
    """The routes that no other goes on from. Of those that end alike, the last."""
    return list({r.nodes[-1]: r for r in routes if not r.nodes[-1].goes_on}.values())


def key_of(turns: Sequence[Utterance]) -> int:
    """The same in any case and punctuation."""
    return hash(tuple(words_of(turn.text) for turn in turns))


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
