"""What a chat does before and after its model: narrow the knowledge, and vet the reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kgdg_agents.chat.claims import is_supported
from kgdg_agents.chat.document import Document, is_small_talk, last_message
from kgdg_agents.dialogue import Context, Evidence, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones import Tokenizer

THRESHOLD = 0.25
STRICT_FALLBACK = "I can't find that in what I have read."

Origin = Literal["model", "quote", "fallback"]


@dataclass(frozen=True)
class Rules:
    """Each field is the command-line flag of the same name."""

    evidence_threshold: float | None = None
    fallback_reply: str | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        threshold, fallback = self.evidence_threshold, self.fallback_reply
        if threshold is not None and not (
            isinstance(threshold, int | float) and abs(threshold) <= 1
        ):
            raise InputError(f"The evidence threshold is {threshold!r}. Give a number, -1 to 1.")
        if fallback is not None and not (isinstance(fallback, str) and fallback.strip()):
            raise InputError(f"The fallback reply is {fallback!r}. Give some text.")
        if not isinstance(self.strict, bool):
            raise InputError(f"`strict` is {self.strict!r}. Give True or False.")


@dataclass(frozen=True)
class Focus:
    """What the model is to read, and for each piece in it, the evidence that it was cut from."""

    context: Context
    origins: Mapping[Piece, Evidence]

    def restore(self, cited: Sequence[Evidence]) -> tuple[Evidence, ...]:
        return tuple(self.origins[item.piece] for item in cited)


def focus_on(
    document: Document, context: Context, rules: Rules, pinned: Piece | None, has_gate: bool
) -> Focus:
    message = last_message(context.turns)
    threshold = THRESHOLD if rules.evidence_threshold is None else rules.evidence_threshold
    found = (Evidence(pinned, 1.0),) if pinned else document.find(context.turns, threshold)
    origins: dict[Piece, Evidence] = {}
    for item in found:
        origins.setdefault(document.part_to_read(item.piece, message), item)
    pool = tuple(origins)
    # To judge whether a reply needs knowledge is a gate's whole job, so it is overruled less.
    answers = not is_small_talk(message) and (rules.strict or not has_gate)
    # The search has used the history. A model that reads it too mixes earlier facts into this one.
    read = context.turns[-1:] if answers else context.turns
    turns = tuple(replace(turn, pool=pool) for turn in read)
    needed = bool(pool and (pinned or answers))
    return Focus(replace(context, turns=turns, pool=pool, needs_knowledge=needed), origins)


def vet(
    text: str,
    evidence: Sequence[Piece],
    context: Context,
    rules: Rules,
    tokenizer: Tokenizer,
) -> tuple[str, Origin]:
    """The text to give, and where it comes from."""
    is_unsafe = rules.strict and not (text and is_supported(text, evidence, tokenizer))
    if evidence:
        return (
            (" ".join(piece.text for piece in evidence), "quote") if is_unsafe else (text, "model")
        )
    is_unanswered = not is_small_talk(last_message(context.turns))
    if is_unsafe or (is_unanswered and (rules.strict or rules.fallback_reply)):
        return rules.fallback_reply or STRICT_FALLBACK, "fallback"
    return text, "model"
