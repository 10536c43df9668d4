"""The data model that teachers, agents and models share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

# Wizard of Wikipedia's mark for a reply that used none.
NO_KNOWLEDGE = "no_passages_used"
# Joins nested headings into one title, the outermost first.
SUBHEADING = " > "
# What a chat says, and a model learns to say, where the knowledge has no answer.
STOCK_FALLBACK = "I can't find that in what I have read."

Kind = Literal["text", "item", "code", "row", "contents"]
Gap = Literal["", " ", "\n", "\n\n"]


@dataclass(frozen=True)
class Layout:
    """How a piece stood in its document. The default is a piece that stands alone."""

    kind: Kind = "text"
    # What parts it from the piece before: a space within a paragraph or item, a line break, or a
    # blank line. Empty at the start of a section, and between records that have no order.
    gap: Gap = ""
    # The question that a FAQ's piece opens with. The rest of its text is the answer.
    question: str = ""
    # The number of the item that it opens, in a numbered list.
    number: int | None = None

    @property
    def bullet(self) -> str:
        return "- " if self.number is None else f"{self.number}. "


@dataclass(frozen=True)
class File:
    """A file of knowledge. Its name is the path by which it was read."""

    name: str
    # Only a PDF has them.
    pages: int | None = None


@dataclass(frozen=True, order=True)
class Piece:
    """One sentence of knowledge, the title it stands under, and where it was read."""

    text: str
    title: str = ""
    source: str = ""
    layout: Layout = field(default=Layout(), compare=False, repr=False, kw_only=True)
    file: File | None = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def answer(self) -> str:
        """The text, less the question that a FAQ's piece opens with."""
        question = self.layout.question
        return (question and self.text.removeprefix(question).strip()) or self.text


@dataclass(frozen=True)
class Turn:
    text: str
    by_bot: bool = False
    # The knowledge at hand when it was said.
    pool: tuple[Piece, ...] = field(default=(), compare=False, repr=False)
    # The evidence of a reply, which is where a follow-up starts from.
    cited: "Evidence | None" = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Context:
    """All that a model may see when it replies."""

    turns: tuple[Turn, ...] = ()
    pool: tuple[Piece, ...] = ()
    topic: str = ""
    # Words that ConDDL's reply must have.
    keywords: tuple[str, ...] = ()
    # The pool is known to bear on the reply, so the model may not go without it.
    needs_knowledge: bool = False
    # For ConDDL: words of the reply, with ___ for each gap. It takes the place of keywords.
    sketch: str = ""
    # For each gap of the sketch, the phrases that may fill it. Empty: any words, or none.
    fillings: tuple[tuple[str, ...], ...] = ()

    @property
    def is_steered(self) -> bool:
        return bool(self.keywords or self.sketch)

    @property
    def given_text(self) -> str:
        return self.sketch or " ".join(self.keywords)

    def reading(self, pool: tuple[Piece, ...]) -> "Context":
        """The same turns, as if this had been the knowledge all along."""
        return replace(
            self, turns=tuple(replace(turn, pool=pool) for turn in self.turns), pool=pool
        )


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
    # The reranker's confidence that the passage bears on the message. None without a search.
    confidence: float | None = None
    # The piece with those that complete it, in the document's order. Empty: the piece alone.
    passage: tuple[Piece, ...] = ()
    # Those of the passage that a chat's reply rests on.
    marked: tuple[Piece, ...] = ()

    @property
    def text(self) -> str:
        return quoted(self.passage) if self.passage else self.piece.text

    @property
    def title(self) -> str:
        return self.piece.title

    @property
    def source(self) -> str:
        return self.piece.source


def quoted(passage: Sequence[Piece]) -> str:
    """Pieces as one text, with their lists and line breaks. A FAQ gives its answer alone."""
    text = ""
    for piece in passage:
        kind, gap = piece.layout.kind, piece.layout.gap
        marker = piece.layout.bullet if kind == "item" and gap != " " and len(passage) > 1 else ""
        separator = " " if gap == " " else "\n"
        text += (separator if text else "") + marker + piece.answer
    return text
