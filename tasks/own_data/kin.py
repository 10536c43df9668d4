"""Keeps in one fold the logs that tell of one conversation, but cannot be merged into one."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from ..episodes import Utterance
from .logs import Log, words_of

# These words and limits decide folds, so they must not change between releases.
_GREETING = re.compile(
    "hi|hello|hey|there|good|morning|afternoon|evening|day|how|are|is|it|going|you|u|doing|today|"
    "tonight|what|s|up|i|m|am|fine|well|great|ok|okay|thanks|thank|and|too"
)
# An opening that goes on in more ways is a button or a template.
MOST_BRANCHES_OF_A_WHOLE_LOG = 20
_TELLING_WORDS = 5


def join_families(logs: Sequence[Log]) -> None:
    """Joins a dialogue's two sides, and the replies to one prompt."""
    ends = {(list(_starts(log))[-1], log.turns[-1].by_bot): log for log in logs}
    groups: dict[Hashable, set[str]] = {}
    for log in logs:
        if (prompt := telling_prompt(log)) is not None:
            groups.setdefault(prompt, set()).add(log.family)
        for start, turn in zip(_starts(log), log.turns, strict=True):
            if (other := ends.get((start, not turn.by_bot))) and _is_telling(other.turns):
                groups.setdefault(other, {other.family}).add(log.family)
    parents: dict[str, str] = {}

    def root_of(family: str) -> str:
        while family in parents:
            family = parents[family]
        return family

    for group in groups.values():
        if len(group) <= MOST_BRANCHES_OF_A_WHOLE_LOG:
            first, *others = sorted(set(map(root_of, group)))
            parents.update(dict.fromkeys(others, first))
    for log in logs:
        log.family = root_of(log.family)


def telling_prompt(log: Log) -> int | None:
    """All that the last reply answers, with its knowledge. None if strangers may share it."""
    *before, last = log.turns
    if not (last.by_bot and _is_telling(before)):
        return None
    return hash((*(words_of(turn.text) for turn in before), last.pool))


def telling_words(turn: Utterance) -> Iterator[str]:
    return (word for word in words_of(turn.text).split() if not _GREETING.fullmatch(word))


def _starts(log: Log) -> Iterator[int]:
    """A key for the words up to each turn, whoever says them."""
    key = 0
    for turn in log.turns:
        yield (key := hash((key, words_of(turn.text))))


def _is_telling(turns: Sequence[Utterance]) -> bool:
    words = (word for turn in turns if not turn.by_bot for word in telling_words(turn))
    return len(list(islice(words, _TELLING_WORDS))) == _TELLING_WORDS
