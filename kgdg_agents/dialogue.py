"""The data model that teachers, agents and models share."""

from dataclasses import dataclass, field

# Wizard of Wikipedia's mark for a reply that used none.
NO_KNOWLEDGE = "no_passages_used"
# Joins nested headings into one title, the outermost first.
SUBHEADING = " > "


@dataclass(frozen=True, order=True)
class Piece:
    """One sentence of knowledge, the title it stands under, and where it was read."""

    text: str
    title: str = ""
    source: str = ""


@dataclass(frozen=True)
class Turn:
    text: str
    by_bot: bool = False
    # The knowledge at hand when it was said.
    pool: tuple[Piece, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Context:
    """All that a model may see when it replies."""

    turns: tuple[Turn, ...] = ()
    pool: tuple[Piece, ...] = ()
    topic: str = ""
    # Words for ConDDL to plant in its plan.
    keywords: tuple[str, ...] = ()
    # The pool is known to bear on the reply, so the model may not go without it.
    needs_knowledge: bool = False


@dataclass(frozen=True)
class Example:
    """A context with its answers, which are kept apart so that inference cannot reach them."""

    context: Context
    reference: str | None = None
    # None: the corpus does not say. Empty: it says that the reply used no knowledge.
    gold: tuple[Piece, ...] | None = None


@dataclass(frozen=True)
class Evidence:
    """A piece that a reply was given, with its score."""

    piece: Piece
    score: float

    @property
    def text(self) -> str:
        return self.piece.text

    @property
    def title(self) -> str:
        return self.piece.title

    @property
    def source(self) -> str:
        return self.piece.source
