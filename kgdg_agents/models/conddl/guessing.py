"""Guesses how a reply goes on, from the text that it retells.

On a CPU, a pass over several tokens costs little more than a pass over one, since both have to read
all weights. A guess only saves passes: each token is still chosen from the decoder's own scores.
"""

from collections.abc import Sequence

# How far to guess, by the number of last tokens that match the source.
_TOKENS_GUESSED = (0, 3, 7, 11)


def continuation(reply: Sequence[int], source: Sequence[int]) -> Sequence[int]:
    """What follows in the source after its first, longest match with the end of the reply."""

    def matched(end: int) -> int:
        pairs = list(zip(reversed(reply), reversed(source[:end]), strict=False))
        return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))

    ends = [place + 1 for place, token in enumerate(source) if token == reply[-1]]
    end = max(ends, key=matched, default=0)
    return source[end : end + _TOKENS_GUESSED[min(matched(end), len(_TOKENS_GUESSED) - 1)]]
