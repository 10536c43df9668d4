"""Lays out the encoder's input for either direction, within the token budgets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.given import Given, from_keywords, from_sketch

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


@dataclass(frozen=True)
class Source:
    ids: tuple[int, ...]
    segments: tuple[int, ...]
    knowledge_cut: int = 0
    # For the plan. The encoder does not read them with the rest.
    given: Given = field(default_factory=Given)
    # The tokens that the reply may open with. Empty: any.
    openers: tuple[int, ...] = ()


class Layout:
    """`<s> sentence </s> title </s> topic </s> turn </s> turn </s>`, or the reply for the sentence.

    Each span's closing `</s>` counts towards its budget.
    """

    def __init__(self, tokenizer: Tokenizer, settings: Settings, bos: int, eos: int) -> None:
        self.tokenizer, self._settings, self._bos, self._eos = tokenizer, settings, bos, eos

    def check_fits(self, positions: int, plan_length: int) -> None:
        settings = self._settings
        longest_piece = settings.sentence_truncate + _TITLE_TOKENS + 2
        knowledge = min(settings.knowledge_truncate, settings.num_evidence * longest_piece)
        written = max(settings.label_truncate, settings.sentence_truncate, plan_length)
        needed = 2 + max(max(knowledge, settings.label_truncate) + settings.text_truncate, written)
        if needed > positions:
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
        source = self._join([*spans, *self._history(context, self._settings.text_truncate)])
        given = self.given(context)
        openers = self._openers(pieces) if context.needs_knowledge and not given else ()
        return replace(source, knowledge_cut=cut, given=given, openers=openers)

    def given(self, context: Context) -> Given:
        if context.sketch:
            return from_sketch(context.sketch, self.tokenizer)
        return from_keywords(context.keywords, self.tokenizer)

    def backward(self, context: Context, reply: str) -> Source:
        kept = self.tokenizer.encode(reply)[: self._settings.label_truncate]
        budget = min(self._settings.text_truncate, _BACKWARD_HISTORY_TOKENS)
        return self._join([(Segment.REPLY, kept), *self._history(context, budget)])

    def history_ids(self, context: Context) -> tuple[tuple[int, ...], int]:
        """The history that the forward model reads, and its length before any cut."""
        kept = self._history(context, self._settings.text_truncate)
        turns = sum(len(self.tokenizer.encode(turn.text)) + 1 for turn in context.turns)
        topic = sum(len(ids) + 1 for segment, ids in kept if segment == Segment.TITLE)
        return self._join(kept).ids[1:], turns + topic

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

    def _join(self, spans: list[_Span]) -> Source:
        ids, segments = [self._bos], [Segment.KNOWLEDGE.value]
        for segment, span in spans:
            ids += [*span, self._eos]
            segments += [segment.value] * (len(span) + 1)
        return Source(tuple(ids), tuple(segments))
