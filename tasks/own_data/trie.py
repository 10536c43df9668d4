"""Puts logs into a trie with a node for each exchange, in time that is linear in their words."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from kgdg_agents.dialogue import Piece

from ..episodes import Utterance
from .logs import Log, words_of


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
