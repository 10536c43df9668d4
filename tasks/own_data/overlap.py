"""Counts the exchanges that are scored in one split and also occur in another."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from kgdg_agents.files.text import Notes, Place

from .logs import Log, words_of


def note_overlap(folds: Mapping[str, Sequence[Log]], notes: Notes) -> None:
    """`folds` is in the order train, valid, test."""
    exchanges = {fold: list(_exchanges(logs)) for fold, logs in folds.items()}
    for earlier, later in combinations(exchanges, 2):
        seen = {key for key, _, _ in exchanges[earlier]}
        scored = [(key, place) for key, place, is_scored in exchanges[later] if is_scored]
        if shared := [place for key, place in scored if key in seen]:
            notes.add(
                shared[0],
                f"{len(shared):,} of {len(scored):,} {later} exchanges "
                f"({len(shared) / len(scored):.1%}) are also in {earlier}, which flatters scores. "
                "The first is here.",
            )


def _exchanges(logs: Sequence[Log]) -> Iterator[tuple[int, Place, bool]]:
    """An exchange is a turn of the bot and the turn before it, in any case and punctuation."""
    for log in logs:
        before = ""
        for turn in log.turns:
            words = words_of(turn.text)
            if turn.by_bot:
                yield hash((before, words)), log.place, not turn.is_history
            before = words
