"""A message, with as much of the history as a search uses."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from kgdg_agents.answering.words import terms
from kgdg_agents.dialogue import Piece, Turn

_MOST_EARLIER = 6
_AUXILIARY = (
    r"(am|is|are|was|were|do|does|did|has|have|had|can|could|will|would|shall|should|may|must)"
    r"(n?['\u2019]t)?\b"
)
# English opens a question for yes or no with an auxiliary verb.
_POLAR = re.compile(rf"(^|[.!?,;]\s+)((and|but|so)\s+)?{_AUXILIARY}", re.IGNORECASE)
# "And on Sundays?" has neither a verb nor a question word of its own.
_ELLIPSIS = re.compile(
    rf"((and )?(what|how) about|and(?! (wh|how\b))) (?!(.* )?{_AUXILIARY})", re.IGNORECASE
)
# "Can you tell me ..." has that form too, but wants more than a yes.
_REQUEST = re.compile(
    r"\b((can|could|will|would) you (please )?(\w+ me|explain|describe)|do you know)\b",
    re.IGNORECASE,
)
_FOR_A_METHOD = re.compile(
    r"\bhow (do|can|to|would|should|could)\b|\bis there (a|any|some) way\b"
    r"|\bwhat (should|can|do) (i|we) do\b",
    re.IGNORECASE,
)


def is_polar(message: str) -> bool:
    return bool(_POLAR.search(message)) and not _REQUEST.search(message)


@dataclass(frozen=True)
class Query:
    message: str
    # The partner's earlier messages, the latest first.
    earlier: tuple[str, ...] = ()
    # The latest evidence that the bot gave.
    cited: Piece | None = None

    @classmethod
    def of(cls, turns: Sequence[Turn], asked_in: Callable[[str], str] = str) -> "Query":
        """`asked_in` gives what a message asks, which for a courtesy is nothing."""
        said = (asked_in(turn.text) for turn in reversed(turns) if not turn.by_bot)
        message, *earlier = islice(filter(None, said), 1 + _MOST_EARLIER)
        cited = next((turn.cited.piece for turn in reversed(turns) if turn.cited), None)
        return cls(message, tuple(earlier), cited)

    @property
    def is_polar(self) -> bool:
        return is_polar(self.message)

    @property
    def asks_how(self) -> bool:
        return bool(_FOR_A_METHOD.search(self.repeated or self.message))

    @property
    def repeated(self) -> str:
        """The earlier question, if the message only asks it again about something else."""
        whole = (message for message in self.earlier if not _ELLIPSIS.match(message))
        return next(whole, "") if _ELLIPSIS.match(self.message) else ""

    def leaning(self, known: str = "") -> float:
        """1 for a message with no content word beyond the `known` ones, and less with each."""
        return 1 / (1 + len(set(terms(self.message)) - set(terms(known))))
