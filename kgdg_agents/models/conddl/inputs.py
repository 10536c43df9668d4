"""Lays out the encoder's input for either direction, within the token budgets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from kgdg_agents.dialogue import STOCK_FALLBACK, Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.encoder_decoder import Words
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.steering import Given, from_keywords, from_sketch

_TITLE_TOKENS = 16
# The reply says most of what the backward model needs, so it gets less of the history.
_BACKWARD_HISTORY_TOKENS = 32


class Segment(IntEnum):
    KNOWLEDGE = 0
    TITLE = 1
    PARTNER = 2
    BOT = 3
    REPLY = 4


_Span = tuple[Segment, Sequence[int]]
# These resemble the prompts on which Flan-T5 was trained for dialogues about a passage.
_LABELS = {
    Segment.KNOWLEDGE: "Context:",
    Segment.TITLE: "Title:",
    Segment.PARTNER: "Q:",
    Segment.BOT: "A:",
    Segment.REPLY: "Reply:",
}


@dataclass(frozen=True)
class Source:
    ids: tuple[int, ...]
    segments: tuple[int, ...]
    knowledge_cut: int = 0
    # A person's sketch or keywords, which the encoder reads apart from the ids.
    given: Given = field(default_factory=Given)
    # The tokens that the reply may open with. Empty: any.
    openers: tuple[int, ...] = ()
    # The token that a refusal opens with, where the reply may not be one.
    refusal: int | None = None
    # The texts behind the ids. A reply copies from them the characters that the tokenizer lacks.
    texts: tuple[str, ...] = ()


class SourceLayout:
    """`<s> sentence </s> title </s> topic </s> turn </s> turn </s>`, or the reply for the sentence.

    Each span's closing `</s>` counts towards its budget. A `labelled` span has a few words
    before it instead, and the input ends with the label of what is to be written.
    """

    def __init__(
        self, tokenizer: Tokenizer, settings: Settings, words: Words, labelled: bool
    ) -> None:
        self.tokenizer, self._settings, self._labelled = tokenizer, settings, labelled
        self._opening, self._eos = words.opening, words.eos

    def check_fits(self, positions: int | None, plan_length: int) -> None:
        settings = self._settings
        longest_piece = settings.sentence_truncate + _TITLE_TOKENS + 2
        knowledge = min(settings.knowledge_truncate, settings.num_evidence * longest_piece)
        written = max(settings.label_truncate, settings.sentence_truncate, plan_length)
        needed = 2 + max(max(knowledge, settings.label_truncate) + settings.text_truncate, written)
        if positions is not None and needed > positions:
            raise InputError(
                f"The token budgets need {needed} positions, and the backbone has {positions}. "
                "Lower --truncate, --knowledge-truncate, --sentence-truncate, --label-truncate "
                "or --plan-length."
            )

    def forward(self, context: Context, pieces: Sequence[Piece]) -> Source:
        spans: list[_Span] = []
        room, cut = self._settings.knowledge_truncate, 0
        for piece in pieces:
            sentence = self.tokenizer.encode(piece.text)
            kept = sentence[: max(0, min(self._settings.sentence_truncate, room - 1))]
            cut += len(sentence) - len(kept)
            if kept:
                spans.append((Segment.KNOWLEDGE, kept))
                room -= len(kept) + 1
            title = self.tokenizer.encode(piece.title)[:_TITLE_TOKENS]
            if kept and title and piece.title != context.topic and len(title) < room:
                spans.append((Segment.TITLE, title))
                room -= len(title) + 1
        spans += self._history(context, self._settings.text_truncate)
        source = self._join(spans, Segment.BOT)
        given = self.given(context)
        must_answer = context.needs_knowledge and not given
        if must_answer and self._settings.reads_passages:
            source = replace(source, refusal=self.tokenizer.encode(STOCK_FALLBACK)[0])
        elif must_answer:
            source = replace(source, openers=self._openers(pieces))
        known = (text for piece in pieces for text in (piece.text, piece.title))
        texts = (context.sketch, *context.keywords, *known, *_texts(context))
        return replace(source, knowledge_cut=cut, given=given, texts=texts)

    def given(self, context: Context) -> Given:
        if context.sketch:
            return from_sketch(context.sketch, self.tokenizer, context.fillings)
        return from_keywords(context.keywords, self.tokenizer)

    def backward(self, context: Context, reply: str) -> Source:
        kept = self.tokenizer.encode(reply)[: self._settings.label_truncate]
        budget = min(self._settings.text_truncate, _BACKWARD_HISTORY_TOKENS)
        spans = [(Segment.REPLY, kept), *self._history(context, budget)]
        return replace(self._join(spans, Segment.KNOWLEDGE), texts=(reply, *_texts(context)))

    def history_ids(self, context: Context) -> tuple[tuple[int, ...], int]:
        """The history that the forward model reads, and its length before any cut."""
        kept = self._history(context, self._settings.text_truncate)
        turns = sum(len(self.tokenizer.encode(turn.text)) + 1 for turn in context.turns)
        topic = sum(len(ids) + 1 for segment, ids in kept if segment == Segment.TITLE)
        return tuple(token for _, ids in kept for token in (*ids, self._eos)), turns + topic

    def reply_target(self, reply: str) -> tuple[int, ...]:
        """A reply that is cut loses its end token too, so as not to teach stopping mid-sentence."""
        return (*self.tokenizer.encode(reply), self._eos)[: self._settings.label_truncate]

    def knowledge_target(self, piece: Piece | None) -> tuple[int, ...]:
        ids = self.tokenizer.encode(piece.text if piece else "")
        return (*ids, self._eos)[: self._settings.sentence_truncate]

    def _openers(self, pieces: Sequence[Piece]) -> tuple[int, ...]:
        """An answer opens with a word of its evidence. One that opens with "I" tends to invent."""
        words = {word[0].upper() + word[1:] for piece in pieces for word in piece.text.split()}
        return tuple(sorted({token for word in words for token in self.tokenizer.encode(word)[:1]}))

    def _history(self, context: Context, room: int) -> list[_Span]:
        topic = self.tokenizer.encode(context.topic)[: min(_TITLE_TOKENS, room // 4)]
        room -= len(topic) + bool(topic)
        latest_first: list[_Span] = []
        for turn in reversed(context.turns):
            if room < 2:
                break
            kept = self.tokenizer.encode(turn.text)[1 - room :]
            latest_first.append((Segment.BOT if turn.by_bot else Segment.PARTNER, kept))
            room -= len(kept) + 1
        if topic:
            latest_first.append((Segment.TITLE, topic))
        return latest_first[::-1]

    def _join(self, spans: list[_Span], written: Segment) -> Source:
        framed: list[_Span] = [(Segment.KNOWLEDGE, self._opening)]
        if self._labelled:
            for segment, span in [*spans, (written, (self._eos,))]:
                framed.append((segment, (*self.tokenizer.encode(_LABELS[segment]), *span)))
        else:
            framed += [(segment, (*span, self._eos)) for segment, span in spans]
        ids = tuple(token for _, span in framed for token in span)
        return Source(ids, tuple(segment.value for segment, span in framed for _ in span))


def _texts(context: Context) -> tuple[str, ...]:
    return (*(turn.text for turn in reversed(context.turns)), context.topic)
