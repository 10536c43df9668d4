"""What a person may choose about replies."""

from dataclasses import dataclass

from kgdg_agents.dialogue import STOCK_FALLBACK
from kgdg_agents.errors import InputError


@dataclass(frozen=True)
class Options:
    """Each field is the command-line flag of the same name."""

    evidence_threshold: float | None = None
    fallback_reply: str | None = None
    # None checks an answer in full, and conversation only for contradictions.
    strict: bool | None = None
    # False leaves the model alone, apart from what the other options ask for.
    whole_path: bool = True

    def __post_init__(self) -> None:
        threshold, fallback = self.evidence_threshold, self.fallback_reply
        if threshold is not None and not (
            isinstance(threshold, int | float) and abs(threshold) <= 1
        ):
            raise InputError(f"The evidence threshold is {threshold!r}. Give a number, -1 to 1.")
        if fallback is not None and not (isinstance(fallback, str) and fallback.strip()):
            raise InputError(f"The fallback reply is {fallback!r}. Give some text.")
        if not isinstance(self.strict, bool | None):
            raise InputError(f"`strict` is {self.strict!r}. Give True or False.")

    @property
    def checks(self) -> bool:
        return self.whole_path if self.strict is None else self.strict

    @property
    def asks_to_decline(self) -> bool:
        return bool(self.strict or self.fallback_reply)

    @property
    def fallback(self) -> str:
        return self.fallback_reply or STOCK_FALLBACK
