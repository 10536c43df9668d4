"""What is settled before a model writes, and how its text then becomes the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from kgdg_agents.answering import checking
from kgdg_agents.answering.judges import Judges
from kgdg_agents.dialogue import Context, Evidence, Piece

Origin = Literal["model", "quote", "fallback"]


@dataclass(frozen=True)
class Answer:
    text: str
    origin: Origin
    evidence: tuple[Evidence, ...] = ()
    # Where the document does not answer: the passages that come closest.
    nearest: tuple[Evidence, ...] = ()


class Check(Enum):
    NONE = auto()
    NO_CONTRADICTION = auto()
    SUPPORTED = auto()
    SUPPORTED_AND_COMPLETE = auto()


@dataclass(frozen=True)
class Brief:
    # What the model is to read.
    context: Context
    # For each piece that the model reads in another form, the evidence that it was cut from.
    origins: Mapping[Piece, Evidence] = field(default_factory=dict)
    # The answer, if it does not depend on what the model would write.
    settled: Answer | None = None
    # The answer, if the model cites nothing.
    uncited: Answer | None = None
    check: Check = Check.NONE
    question: str = ""
    # The words that the reader is sure answer the question.
    span: str = ""

    def restore(self, cited: Sequence[Evidence]) -> tuple[Evidence, ...]:
        """The model's evidence, as the document has it."""
        return tuple(self.origins.get(item.piece, item) for item in cited)

    def finish(
        self, text: str, cited: Sequence[Evidence], judges: Judges, doubt: float | None = None
    ) -> Answer:
        """Only a model that reads passages has a `doubt`: its log-odds of declining."""
        if self.settled:
            return self.settled
        if evidence := self.restore(cited):
            if self._passes(text, cited, judges):
                return Answer(text, "model", evidence)
        elif not (evidence := self._reversed_fact(text, judges)):
            return self.uncited or Answer(text, "model")
        return Answer(checking.quotation(evidence, self.question, judges), "quote", evidence)

    def _reversed_fact(self, text: str, judges: Judges) -> tuple[Evidence, ...]:
        """A model whose gate stays shut cites nothing, though it was asked about this one fact."""
        given = tuple(self.origins.values())
        is_checked = self.check is Check.NO_CONTRADICTION and len(given) == 1
        # Its yes or no answers the question, which the nearest fact may have no bearing on.
        _, claim = checking.split_verdict(text)
        return given if is_checked and checking.contradicts(claim, given, judges) else ()

    def _passes(self, text: str, cited: Sequence[Evidence], judges: Judges) -> bool:
        evidence = self.restore(cited)
        if self.check is Check.NONE:
            return True
        if self.check is Check.NO_CONTRADICTION:
            if self.context.is_steered:
                steering = " ".join([self.context.sketch, *self.context.keywords, self.question])
                if checking.invents(text, evidence, steering):
                    return False
            return bool(text) and not checking.contradicts(text, evidence, judges)
        is_complete = self.check is Check.SUPPORTED or checking.is_complete(
            text, cited[0].text, self.span
        )
        return is_complete and checking.is_supported(text, self.question, evidence, judges)
