"""Finds the piece or passage that a person has pinned."""

from collections.abc import Mapping, Sequence

from kgdg_agents.answering.passages import windows
from kgdg_agents.dialogue import Piece, quoted
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import tidy


def find_pinned(pinned: object, pool: Sequence[Piece]) -> list[int]:
    """The places, the main piece's first.

    `pinned` is the text of a piece or of some evidence, or an object with that `text` and perhaps
    `title` and `source`.
    """
    wanted = pinned if isinstance(pinned, Mapping) else {"text": pinned}
    if not isinstance(wanted.get("text"), str):
        raise InputError(f"The pin is {pinned!r:.80}. Give a sentence of the knowledge.")
    text = tidy(str(wanted["text"]))
    allowed = [
        place
        for place, piece in enumerate(pool)
        if (wanted.get("title", piece.title), wanted.get("source", piece.source))
        == (piece.title, piece.source)
    ]
    found = [[place] for place in allowed if tidy(pool[place].text) == text] or [
        [place, *window]
        for place in allowed
        if tidy(pool[place].answer) in text
        for window in windows(pool, place)
        if place in window and tidy(quoted([pool[p] for p in window])) == text
    ]
    if not found:
        raise InputError(
            f"The pinned sentence {text!r:.80} is not in the knowledge. Give a whole piece."
        )
    if len({pool[min(places)].title for places in found}) > 1:
        raise InputError(
            f"The pinned sentence {text!r:.80} stands under several titles. "
            "Pin the piece itself, with its title."
        )
    return found[0]
