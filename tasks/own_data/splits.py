"""Divides logs into train, valid and test, so that no split gives away the replies of another.

Logs that repeat one another are merged first. Related logs then form leakage groups, and a hash of
each group decides its fold. Any overlap that is left between the folds is not scored.
"""

import heapq
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kgdg_agents.agents.host.data_record import short_hash, trigrams
from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import Notes

from ..episodes import FOLDS, Utterance, fold_of_each, linked_groups
from .cleaning import Log, words_of

# These words and limits decide folds, so they must not change between releases.
_GREETING = re.compile(
    "hi|hello|hey|there|good|morning|afternoon|evening|day|how|are|is|it|going|you|u|doing|today|"
    "tonight|what|s|up|i|m|am|fine|well|great|ok|okay|thanks|thank|and|too"
)
# An opening that goes on in more ways is a button or a template.
_MOST_BRANCHES_OF_A_WHOLE_LOG, _MOST_BRANCHES_OF_AN_OPENING = 20, 4
# Unrelated dialogues may share fewer than this by chance.
_SHARED_LETTERS, _SHARED_EXCHANGES = 30, 3
_WORDS_OF_A_LONG_PROMPT, _WORDS_OF_A_LONG_REPLY = 5, 6
# With this share of repeats, the file is one of growing logs, and a copy is one more repeat.
_SHARE_OF_A_GROWING_FILE = 0.1
_TRAIN, _TEST = FOLDS.index("train"), FOLDS.index("test")
# A file under another name is a later version of one, if it has this share of its trigrams.
_SHARE_OF_A_VERSION = 0.4
_SAMPLED_TRIGRAMS, _SAMPLED_DIALOGUES = 256, 1000


@dataclass(slots=True, eq=False)
class _Node:
    """An exchange in a trie of logs, which finds repeats in time that is linear in their words."""

    # The pool of the first log through here. Logs with other knowledge may only look alike.
    pool: tuple[Piece, ...]
    # How many exchanges the shortest log through here has.
    shortest: int
    has_one_pool: bool = True
    goes_on: bool = False
    # How many logs through here differ, and are the start of no other.
    branches: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class _Route:
    """A log's way through the trie."""

    log: Log
    nodes: list[_Node]
    # Where the exchange of each node starts among the log's turns, and then where the last stops.
    bounds: list[int]

    def exchange(self, index: int) -> list[Utterance]:
        """A turn of the bot, after what it answers."""
        return self.log.turns[self.bounds[index] : self.bounds[index + 1]]

    def unanswered(self) -> list[Utterance]:
        return self.log.turns[self.bounds[-1] :]


def merge_repeats(logs: Sequence[Log], notes: Notes) -> list[Log]:
    """So that each reply is learned once. A dialogue has the id and fold of its longest log."""
    routes = _routes(logs)
    extended = _extended(routes)
    ends = {route.nodes[-1] for route in extended}
    groups: dict[Hashable, list[_Route]] = {}
    for route in routes:
        root = route.log.conversation or _root_of_group(route, ends)
        if root or not extended.get(route):
            groups.setdefault(root or route, []).append(route)
    kept = {log for group in groups.values() for log in _merged(group)}
    if len(logs) - len(kept) >= _SHARE_OF_A_GROWING_FILE * len(logs):
        kept = set({tuple(log.turns): log for log in reversed(logs) if log in kept}.values())
    for log in logs:
        if log not in kept and not log.conversation:
            notes.add(log.place, "another log repeats this one, and they are read as one dialogue.")
    logs = [log for log in logs if log in kept]
    learned = [log for log in logs if any(t.by_bot and not t.is_history for t in log.turns)]
    if len(learned) < len(logs):
        # Before the rejected logs go, so that a rating does not move the others to another fold.
        _join_leakage_groups(logs)
    return learned


def _routes(logs: Sequence[Log]) -> list[_Route]:
    """The logs of a conversation that the file names have a trie of their own."""
    trie: dict[tuple[Hashable, int], _Node] = {}
    routes = []
    for log in logs:
        stops = [stop for stop, turn in enumerate(log.turns, 1) if turn.by_bot]
        route, parent = _Route(log, [], [0, *stops]), log.conversation
        for index in range(len(stops)):
            exchange = route.exchange(index)
            key, pool = (parent, _key(exchange)), exchange[-1].pool
            node = parent = trie.get(key) or trie.setdefault(key, _Node(pool, len(stops)))
            node.shortest = min(node.shortest, len(stops))
            node.has_one_pool &= node.pool == pool
            node.goes_on |= index + 1 < len(stops)
            route.nodes.append(node)
        routes.append(route)
    for route in _leaves(routes):
        for node in route.nodes:
            node.branches += 1
    return routes


def _leaves(routes: Sequence[_Route]) -> list[_Route]:
    """The routes that no other goes on from. Of those that end alike, the last."""
    return list({r.nodes[-1]: r for r in routes if not r.nodes[-1].goes_on}.values())


def _key(turns: Sequence[Utterance]) -> int:
    """The same in any case and punctuation."""
    return hash(tuple(words_of(turn.text) for turn in turns))


def _extended(routes: Sequence[_Route]) -> dict[_Route, bool]:
    """The logs to which another adds just one reply, and whether it also learns their last."""
    pools: dict[tuple[_Node, int], set[Hashable]] = {}
    for route in routes:
        if (count := len(route.nodes) - 1) and route.nodes[-2].shortest == count:
            reply = route.exchange(count - 1)[-1]
            for unanswered in ([], route.exchange(count)[:-1]):
                learned = pools.setdefault((route.nodes[-2], _key(unanswered)), set())
                learned.update([] if reply.is_history else [reply.pool])
    return {
        route: route.exchange(len(route.nodes) - 1)[-1].pool in pools[key]
        for route in routes
        if (key := (route.nodes[-1], _key(route.unanswered()))) in pools
    }


def _root_of_group(route: _Route, extended_ends: set[_Node]) -> _Node | None:
    """The first node that only related logs reach. A greeting or a stock opening has none."""
    # The letters of content words so far, by whether the bot said them.
    letters = {True: 0, False: 0}
    for count, node in enumerate(route.nodes, 1):
        for turn in route.exchange(count - 1):
            letters[turn.by_bot] += sum(map(len, _content_words(turn)))
        if not letters[False]:
            is_root = node.branches == 1 and node in extended_ends
        elif node.shortest == count:  # A whole log ends here.
            is_root = node.branches <= _MOST_BRANCHES_OF_A_WHOLE_LOG
        else:
            is_root = (
                sum(letters.values()) >= _SHARED_LETTERS
                and (count >= _SHARED_EXCHANGES or node.shortest <= _SHARED_EXCHANGES * count)
                and node.branches <= _MOST_BRANCHES_OF_AN_OPENING
                and node.has_one_pool
            )
        if is_root:
            return node
    return None


def _merged(group: list[_Route]) -> list[Log]:
    """The logs that stay, changed in place. One branch learns what all share."""
    if len({route.log.fingerprint for route in group}) == 1:  # Exact copies already share a fold.
        return [route.log for route in group]
    # The fingerprint breaks ties, so that the order of the file does not.
    group.sort(key=lambda route: (len(route.nodes), len(route.log.turns), route.log.fingerprint))
    best, leaves = _best_exchanges(group), _leaves(group)
    learned: set[_Node] = set()
    for route in reversed(leaves):
        turns: list[Utterance] = []
        for node in route.nodes:
            *heard, reply = best[node]
            turns += [*heard, replace(reply, is_history=True) if node in learned else reply]
            learned.add(node)
        route.log.turns = turns + route.unanswered()
        route.log.group = group[-1].log.fingerprint
    return [route.log for route in leaves]


def _best_exchanges(shortest_first: Sequence[_Route]) -> dict[_Node, list[Utterance]]:
    """A log's knowledge is meant for its last reply, so the shortest log's version is kept."""

    def lack(exchange: list[Utterance]) -> tuple[bool, ...]:
        return exchange[-1].is_history, exchange[-1].gold is None, not exchange[-1].pool

    best: dict[_Node, list[Utterance]] = {}
    for route in shortest_first:
        for index, node in enumerate(route.nodes):
            exchange = route.exchange(index)
            best[node] = min(best.get(node, exchange), exchange, key=lack)
    return best


def with_runs_joined(turns: Sequence[Utterance]) -> Iterator[Utterance]:
    """Turns in a row by one side become one, but history never joins a reply that is learned."""
    for (by_bot, is_history), group in groupby(turns, lambda turn: (turn.by_bot, turn.is_history)):
        run = list(group)
        if len(run) == 1:
            yield run[0]
            continue
        marked = [turn.gold for turn in run if turn.gold is not None]
        pool = tuple(dict.fromkeys(piece for turn in run for piece in turn.pool))
        gold = tuple(dict.fromkeys(piece for gold in marked for piece in gold)) if marked else None
        yield Utterance(" ".join(t.text for t in run), by_bot, pool, gold, is_history=is_history)


def _join_leakage_groups(logs: Sequence[Log]) -> None:
    """Joins logs that cannot be merged: a dialogue's two sides, and the replies to one prompt."""
    ends = {(list(_starts(log))[-1], log.turns[-1].by_bot): log for log in logs}
    links: dict[Hashable, set[str]] = {}
    for log in logs:
        if (prompt := _long_prompt(log)) is not None:
            links.setdefault(prompt, set()).add(log.group)
        for start, turn in zip(_starts(log), log.turns, strict=True):
            if (other := ends.get((start, not turn.by_bot))) and _is_long(other.turns):
                links.setdefault(other, {other.group}).add(log.group)
    joined = linked_groups(g for g in links.values() if len(g) <= _MOST_BRANCHES_OF_A_WHOLE_LOG)
    for log in logs:
        log.group = joined.get(log.group, log.group)


def _starts(log: Log) -> Iterator[int]:
    """A key for the words up to each turn, whoever says them."""
    key = 0
    for turn in log.turns:
        yield (key := hash((key, words_of(turn.text))))


def _long_prompt(log: Log) -> int | None:
    """All that the last reply answers, with its knowledge. None if it is too short to tell."""
    *before, last = log.turns
    if not (last.by_bot and _is_long(before)):
        return None
    return hash((*(words_of(turn.text) for turn in before), last.pool))


def _is_long(turns: Sequence[Utterance]) -> bool:
    words = (word for turn in turns if not turn.by_bot for word in _content_words(turn))
    return len(list(islice(words, _WORDS_OF_A_LONG_PROMPT))) == _WORDS_OF_A_LONG_PROMPT


def _content_words(turn: Utterance) -> Iterator[str]:
    return (word for word in words_of(turn.text).split() if not _GREETING.fullmatch(word))


@dataclass
class Splitter:
    """Splits one file by the hashes of its leakage groups.

    An edit changes a dialogue's hash. So a model carries a record of the split, and the dialogues
    of a later version of the file keep the folds that they had.
    """

    # Records of earlier splits, each under a hash of itself.
    earlier: Mapping[str, Any] = field(default_factory=dict)
    # Set by `split`: its own record, and the dialogues that it kept from being held out.
    record: dict[str, Any] = field(default_factory=dict)
    untraced: int = 0

    def split(self, logs: Sequence[Log], path: Path) -> dict[str, list[Log]]:
        _join_leakage_groups(logs)
        hashed = fold_of_each(log.group for log in logs)
        file = short_hash(str(path.resolve()))
        keys = [(short_hash(log.fingerprint), short_hash(log.name)) for log in logs]
        known, has_lost_some = _known_folds(keys, self._versions(file, logs))
        folds: dict[str, int] = {}
        for log, fold in zip(logs, known, strict=True):
            if fold is not None:
                folds[log.group] = min(fold, folds.get(log.group, fold))
        for log in logs:
            if log.group not in folds:
                # It may be a dialogue that the model has seen, in other words.
                self.untraced += has_lost_some and hashed[log.group] != "train"
                folds[log.group] = _TRAIN if has_lost_some else FOLDS.index(hashed[log.group])
        rows = sorted((*key, folds[log.group]) for key, log in zip(keys, logs, strict=True))
        sample = heapq.nsmallest(_SAMPLED_DIALOGUES, logs, key=lambda log: log.fingerprint)
        sampled = heapq.nsmallest(_SAMPLED_TRIGRAMS, set(_trigrams(sample)))
        record = {"file": file, "trigrams": sampled, "dialogues": torch.tensor(rows)}
        self.record = {str(short_hash(repr((file, rows)))): record}
        return {
            name: [log for log in logs if folds[log.group] == n] for n, name in enumerate(FOLDS)
        }

    def _versions(self, file: int, logs: Sequence[Log]) -> list[list[int]]:
        """The dialogues of this file's earlier versions: two hashes (words, id) and a fold each."""
        wanted = {
            t for each in self.earlier.values() if each["file"] != file for t in each["trigrams"]
        }
        found = wanted.intersection(_trigrams(logs)) if wanted else set()
        return [
            row
            for each in self.earlier.values()
            if each["file"] == file
            or len(found.intersection(each["trigrams"]))
            > _SHARE_OF_A_VERSION * len(each["trigrams"])
            for row in each["dialogues"].tolist()
        ]


def _known_folds(
    keys: Sequence[tuple[int, int]], rows: Sequence[list[int]]
) -> tuple[list[int | None], bool]:
    """Each dialogue's fold by its words or else its id, and whether one that was seen is gone."""
    present = {words for words, _ in keys}
    # A dialogue that is recorded in two folds keeps the earlier one.
    rows = sorted(rows, key=lambda row: -row[2])
    by_words = {words: fold for words, _, fold in rows}
    by_id = {name: fold for words, name, fold in rows if words not in present}
    gone = by_id.keys() - {name for _, name in keys}
    known = [by_words.get(words, by_id.get(name)) for words, name in keys]
    return known, any(by_id[name] != _TEST for name in gone)


def _trigrams(logs: Iterable[Log]) -> Iterator[int]:
    for log in logs:
        yield from trigrams(words_of(turn.text) for turn in log.turns)


class _Exchange(NamedTuple):
    """A turn of the bot and the turn before it, in any case and punctuation."""

    key: int
    reply: str
    turn: Utterance
    prompt: int | None
    log: Log
    position: int


def keep_out_overlap(folds: Mapping[str, Sequence[Log]], notes: Notes) -> None:
    """Turns a held-out reply that an earlier fold gives away into history, which is not scored.

    `folds` is in the order train, valid, test.
    """
    exchanges = {fold: list(_exchanges(logs)) for fold, logs in folds.items()}
    for earlier, later in combinations(exchanges, 2):
        keys = {each.key for each in exchanges[earlier]}
        prompts = {each.prompt for each in exchanges[earlier]} - {None}
        scored = [each for each in exchanges[later] if not each.log.turns[each.position].is_history]
        others = [each for each in scored if each.key not in keys]
        read = _said_in(folds[earlier], {each.reply for each in others})
        read |= _quoted_in(folds[earlier], others)
        seen = [e for e in scored if e.key in keys or e.reply in read or e.prompt in prompts]
        for each in seen:
            each.log.turns[each.position] = replace(each.turn, is_history=True)
        if seen:
            notes.add(
                seen[0].log.place,
                f"{len(seen):,} of {len(scored):,} {later} exchanges are also in {earlier}, "
                "so they are not scored. The first is here.",
            )


def _exchanges(logs: Sequence[Log]) -> Iterator[_Exchange]:
    for log in logs:
        before = ""
        for position, turn in enumerate(log.turns):
            words = words_of(turn.text)
            if turn.by_bot:
                prompt = _long_prompt(log) if position == len(log.turns) - 1 else None
                # A short reply, such as "Yes", is another matter with other knowledge.
                pool = turn.pool if words.count(" ") < _WORDS_OF_A_LONG_REPLY - 1 else ()
                yield _Exchange(hash((before, words, pool)), words, turn, prompt, log, position)
            before = words


def _said_in(logs: Sequence[Log], replies: set[str]) -> set[str]:
    """The long `replies` that a partner's turn holds, as one with a whole history in it does.

    A stock reply of the bot to another question gives nothing away.
    """
    lengths: dict[tuple[str, ...], set[int]] = {}
    for words in map(str.split, replies):
        if len(words) >= _WORDS_OF_A_LONG_REPLY:
            lengths.setdefault(tuple(words[:_WORDS_OF_A_LONG_REPLY]), set()).add(len(words))
    found: set[str] = set()
    heard = (turn.text for log in logs for turn in log.turns if not turn.by_bot)
    for words in (words_of(text).split() for text in heard):
        openings = zip(*(words[skip:] for skip in range(_WORDS_OF_A_LONG_REPLY)), strict=False)
        for start, opening in enumerate(openings):
            if opening in lengths:
                found |= replies & {" ".join(words[start : start + n]) for n in lengths[opening]}
    return found


def _quoted_in(logs: Sequence[Log], exchanges: Sequence[_Exchange]) -> set[str]:
    """A history may have been read as knowledge. A reply that quotes its own pool is no leak."""
    pools = {id(turn.pool): turn.pool for log in logs for turn in log.turns}
    pieces = {piece.text for pool in pools.values() for piece in pool}
    return {
        each.reply
        for each in exchanges
        if each.turn.text in pieces and len(each.reply.split()) >= _WORDS_OF_A_LONG_REPLY
        if all(piece.text != each.turn.text for piece in each.turn.pool)
    }
