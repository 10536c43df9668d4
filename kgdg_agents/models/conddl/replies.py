"""What ConDDL gives back, and the choice among several replies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kgdg_agents.dialogue import Evidence, Piece
from kgdg_agents.models.conddl.tracing import Trace
from kgdg_agents.models.losses import Loss
from kgdg_agents.words import f1


@dataclass(frozen=True)
class Reply:
    """`loss` is that of the example's reference, if it has one."""

    text: str
    evidence: tuple[Evidence, ...]
    knowledge_cut: int
    loss: Loss | None
    reselected: bool = False
    plan: Trace = ()
    # What the decoder read of the plan. None for a model that reads no sketch.
    sketch: str | None = None
    # The text's own log-likelihood for each token, where drafts are ranked.
    likelihood: float = 0.0
    # The reply from the selector's first pick, where the dual loop has looked at it.
    draft: "Reply | None" = None
    # The whole pool by the selector's final scores, where the example has gold to compare it with.
    ranking: tuple[Piece, ...] | None = None

    @property
    def pieces(self) -> list[Piece]:
        return [item.piece for item in self.evidence]


@dataclass(frozen=True)
class Recovered:
    """The knowledge behind a reply: as the backward model writes it, and as found in the pool."""

    generated: str
    evidence: tuple[Evidence, ...]


def consensus(texts: Sequence[str]) -> int:
    """The place of the text with the highest mean F1 against the others. The first wins a tie."""
    if len(texts) == 1:
        return 0
    totals = [
        math.fsum(f1(text, [other]) for j, other in enumerate(texts) if j != i)
        for i, text in enumerate(texts)
    ]
    return totals.index(max(totals))
