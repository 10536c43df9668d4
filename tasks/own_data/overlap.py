"""Keeps from being scored the replies of one split that an earlier split gives away."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from kgdg_agents.files.text import Notes

from ..episodes import Utterance
from .kin import telling_prompt
from .logs import Log, words_of

# Shorter replies recur by chance.
_TELLING_WORDS = 6


class _Exchange(NamedTuple):
    """A turn of the bot and the turn before it, in any case and punctuation."""

    key: int
    reply: str
    turn: Utterance
    prompt: int | None
    log: Log
    position: int


def keep_out_overlap(folds: Mapping[str, Sequence[Log]], notes: Notes) -> None:
    """Such a reply becomes history. `folds` is in the order train, valid, test."""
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
                prompt = telling_prompt(log) if position == len(log.turns) - 1 else None
                # A short reply, such as "Yes", is another matter with other knowledge.
                pool = turn.pool if words.count(" ") < _TELLING_WORDS - 1 else ()
                yield _Exchange(hash((before, words, pool)), words, turn, prompt, log, position)
            before = words


def _said_in(logs: Sequence[Log], replies: set[str]) -> set[str]:
    """The long `replies` that a partner's turn holds, as one with a whole history in it does.

    A stock reply of the bot to another question gives nothing away.
    """
    lengths: dict[tuple[str, ...], set[int]] = {}
    for words in map(str.split, replies):
        if len(words) >= _TELLING_WORDS:
            lengths.setdefault(tuple(words[:_TELLING_WORDS]), set()).add(len(words))
    found: set[str] = set()
    heard = (turn.text for log in logs for turn in log.turns if not turn.by_bot)
    for words in (words_of(text).split() for text in heard):
        openings = zip(*(words[skip:] for skip in range(_TELLING_WORDS)), strict=False)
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
        if each.turn.text in pieces and len(each.reply.split()) >= _TELLING_WORDS
        if all(piece.text != each.turn.text for piece in each.turn.pool)
    }
