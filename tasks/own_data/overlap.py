"""Counts the replies that are scored in one split and also occur in another."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from kgdg_agents.files.text import Notes, Place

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
    place: Place


def note_overlap(folds: Mapping[str, Sequence[Log]], notes: Notes) -> None:
    """`folds` is in the order train, valid, test."""
    exchanges = {fold: list(_exchanges(logs)) for fold, logs in folds.items()}
    for earlier, later in combinations(exchanges, 2):
        keys = {each.key for each in exchanges[earlier]}
        prompts = {each.prompt for each in exchanges[earlier]} - {None}
        scored = [each for each in exchanges[later] if not each.turn.is_history]
        others = [each for each in scored if each.key not in keys]
        said = _said_in(folds[earlier], {each.reply for each in others})
        said |= _quoted_in(folds[earlier], others)
        for shared, how in (
            ([each for each in scored if each.key in keys], f"are also in {earlier}"),
            (
                [each for each in others if each.reply in said or each.prompt in prompts],
                f"share only a long reply or prompt with {earlier}",
            ),
        ):
            if shared:
                notes.add(
                    shared[0].place,
                    f"{len(shared):,} of {len(scored):,} {later} exchanges "
                    f"({len(shared) / len(scored):.1%}) {how}, which flatters scores. "
                    "The first is here.",
                )


def _exchanges(logs: Sequence[Log]) -> Iterator[_Exchange]:
    for log in logs:
        before = ""
        for count, turn in enumerate(log.turns, 1):
            words = words_of(turn.text)
            if turn.by_bot:
                prompt = telling_prompt(log) if count == len(log.turns) else None
                yield _Exchange(hash((before, words)), words, turn, prompt, log.place)
            before = words


def _said_in(logs: Sequence[Log], replies: set[str]) -> set[str]:
    """The long `replies` that either side says, even within a turn that holds a whole history."""
    lengths: dict[tuple[str, ...], set[int]] = {}
    for words in map(str.split, replies):
        if len(words) >= _TELLING_WORDS:
            lengths.setdefault(tuple(words[:_TELLING_WORDS]), set()).add(len(words))
    found: set[str] = set()
    for words in (words_of(turn.text).split() for log in logs for turn in log.turns):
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
