"""What the encoder and the decoder read, within the token budgets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.causal import LanguageModel
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.dcdial.config import Architecture, Settings
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.precision import in_float32

_TITLE_TOKENS = 16
# What each part counts in the search for sentences. Turns go from the latest backwards.
_TURN_WEIGHTS = (1.0, 0.4, 0.3)
_TOPIC_WEIGHT = 0.5
_TITLE_WEIGHT = 0.3
_TOPIC_TOKENS = 16
# Without --knowledge-truncate. A cut differs from turn to turn, so it is read anew for each, and
# costs more than a longer document that turns share.
CUT_DOCUMENT_TOKENS, _WHOLE_DOCUMENT_TOKENS = 256, 640


@dataclass(frozen=True)
class Lines:
    """The turns and the document's sentences as vectors [L, D], and the kind [L] of each."""

    vectors: Tensor
    kinds: Tensor


@dataclass(frozen=True)
class Summary:
    # [N, width]. The decoder reads them through a projection.
    states: Tensor
    # Tokens of the text that the decoder's window cuts. It reads them as its own embeddings.
    recalled: tuple[int, ...] = ()
    lines: Lines | None = None
    # The encoder's log-odds that the reply uses knowledge, which the gate adds to its own.
    gate: Tensor | None = None

    def __len__(self) -> int:
        """Its positions in the decoder's input."""
        return len(self.states) + len(self.recalled)


@dataclass(frozen=True)
class Excerpt:
    """The pieces that were kept, and their tokens: a line for each, under a line for its title."""

    pieces: tuple[Piece, ...]
    lines: tuple[tuple[int, ...], ...]
    tokens_cut: int


@dataclass
class _Document:
    """A pool's distinct pieces, with what cutting needs of them at every turn."""

    tokens: dict[Piece, tuple[int, ...]]
    cost: int
    length: int
    sentences: SentenceEncoder

    @cached_property
    def pieces(self) -> list[Piece]:
        return list(self.tokens)

    @cached_property
    def vectors(self) -> Tensor:
        vectors = self.sentences.on_host([piece.text for piece in self.pieces])
        titles = self.sentences.on_host([piece.title for piece in self.pieces])
        return vectors.add_(titles, alpha=_TITLE_WEIGHT)


class DocumentCutter:
    def __init__(self, tokenizer: Tokenizer, sentences: SentenceEncoder, longest: int) -> None:
        self._encode, self._sentences, self._longest = tokenizer.encode, sentences, longest
        self._documents: LruCache[_Document] = LruCache()

    def cut(
        self, pool: tuple[Piece, ...], context: Context, budget: int, whole: int = 0
    ) -> Excerpt:
        """Up to `whole` tokens stay uncut. Each line also costs one, for the break before it."""
        document = self._documents.by_identity(pool, lambda: self._read(pool))
        kept = document.tokens
        if document.cost > (whole := max(budget, whole)):
            pieces, longest = document.pieces, min(self._longest, budget - 1)
            best = self._ranked(document, context)[:budget].tolist()
            ranked = {pieces[i]: document.tokens[pieces[i]][:longest] for i in best}
            count = sum(total <= budget for total in accumulate(self._costs(ranked)))
            kept = {pieces[i]: ranked[pieces[i]] for i in sorted(best[: max(count, 1)])}
        lines = self._lines(kept)
        if sum(len(line) + 1 for line in lines) > whole:  # No room for the one sentence's title.
            lines = tuple(kept.values())
        return Excerpt(tuple(kept), lines, document.length - sum(map(len, kept.values())))

    def best(self, context: Context, count: int) -> list[Piece]:
        document = self._documents.by_identity(context.pool, lambda: self._read(context.pool))
        if len(document.pieces) <= count:
            return document.pieces
        return [document.pieces[i] for i in self._ranked(document, context)[:count].tolist()]

    def _read(self, pool: Sequence[Piece]) -> _Document:
        distinct = {(piece.text, piece.title): piece for piece in pool}.values()
        tokens = {piece: self._encode(piece.text) for piece in distinct}
        length = sum(map(len, tokens.values()))
        return _Document(tokens, sum(self._costs(tokens)), length, self._sentences)

    def _title(self, title: str) -> tuple[int, ...]:
        return self._encode(title)[:_TITLE_TOKENS]

    def _costs(self, sentences: dict[Piece, tuple[int, ...]]) -> list[int]:
        costs, titles = [], {""}
        for piece, ids in sentences.items():
            heading = 0 if piece.title in titles else len(self._title(piece.title)) + 1
            costs.append(heading + len(ids) + 1)
            titles.add(piece.title)
        return costs

    def _lines(self, sentences: dict[Piece, tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
        sections: dict[str, list[tuple[int, ...]]] = {"": []}
        for piece, ids in sentences.items():
            sections.setdefault(piece.title, [self._title(piece.title)]).append(ids)
        return tuple(line for section in sections.values() for line in section)

    def _ranked(self, document: _Document, context: Context) -> Tensor:
        """Most relevant first. The reply plays no part, so training cuts as inference does."""
        recent = [turn.text for turn in context.turns[::-1][: len(_TURN_WEIGHTS)]]
        said = self._sentences.on_host([context.topic, *recent])
        with in_float32(said.device):
            query = said.new_tensor([_TOPIC_WEIGHT, *_TURN_WEIGHTS[: len(recent)]]) @ said
            return torch.argsort(document.vectors @ query, descending=True, stable=True)


class Segment(IntEnum):
    """The decoder's token types. A reply has the type of its tag."""

    KNOWLEDGE = 0
    SUMMARY = 1
    PARTNER = 2
    BOT = 3
    GATE = 4
    REPLY_WITHOUT_KNOWLEDGE = 5
    REPLY_WITH_KNOWLEDGE = 6


@dataclass(frozen=True)
class TokenSpan:
    segment: Segment
    ids: tuple[int, ...]


@dataclass(frozen=True)
class EncoderInput:
    """What the semantic encoder reads. None of the three is ever empty."""

    earlier: tuple[int, ...]  # U_<T
    last: tuple[int, ...]  # U_T
    documents: tuple[int, ...]  # D_<=T


@dataclass(frozen=True)
class Prompt:
    """What the decoder reads. Y_T goes before the history or behind it, by the layout."""

    document: TokenSpan  # D_T+1
    history: tuple[TokenSpan, ...]
    pieces: tuple[Piece, ...]
    knowledge_cut: int

    @property
    def ids(self) -> list[int]:
        return [token for span in (self.document, *self.history) for token in span.ids]


class InputLayout:
    """Every sentence and turn starts with a line break, which counts towards its budget.

    In the shared layout, a turn's prompt mostly starts with all of the prompt of the turn before.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        sentences: SentenceEncoder,
        architecture: Architecture,
        settings: Settings,
        language: LanguageModel,
    ) -> None:
        self._encode, self._settings = tokenizer.encode, settings
        self._start, self._end = language.start, language.end
        self.is_shared = architecture.input_layout == "shared"
        self._cutter = DocumentCutter(tokenizer, sentences, settings.sentence_truncate)
        self.best_pieces, self.recall_room = self._cutter.best, settings.recall_truncate
        self.reply_room = settings.label_truncate
        self.line_break = tokenizer.encode("\n")[-1]
        self._document_budgets = self._fit_document(architecture, language.positions)

    def _fit_document(self, architecture: Architecture, positions: int | None) -> tuple[int, int]:
        """The tokens that a document is cut to, and the most that are left whole."""
        settings = self._settings
        summary = min(settings.utterance_truncate, settings.text_truncate)
        if architecture.semantic_encoder and architecture.encoder_start == "pretrained":
            summary = 1 + settings.recall_truncate
        elif self.is_shared and not architecture.semantic_encoder:
            summary = 0
        others = 2 + summary + settings.text_truncate + settings.label_truncate
        is_given = settings.knowledge_truncate > 0
        cut = settings.knowledge_truncate if is_given else CUT_DOCUMENT_TOKENS
        if positions is not None and (needed := others + cut) > positions:
            raise InputError(
                f"The token budgets need {needed} positions, and the backbone has {positions}. "
                "Lower --truncate, --knowledge-truncate, --utterance-truncate or --label-truncate."
            )
        whole = _WHOLE_DOCUMENT_TOKENS if self.is_shared and not is_given else cut
        return cut, whole if positions is None else min(whole, positions - others)

    def prompt(self, context: Context) -> Prompt:
        excerpt = self._cutter.cut(context.pool, context, *self._document_budgets)
        document = TokenSpan(Segment.KNOWLEDGE, (self._start, *self._joined(excerpt.lines)))
        history = (*self._topic(context), *self._turns(context))
        return Prompt(document, history, excerpt.pieces, excerpt.tokens_cut)

    def background(self, context: Context) -> EncoderInput:
        blank = (self.line_break,)
        *earlier, last = [span.ids for span in self._turns(context)] or [blank]
        # Turns mostly share one pool, which is read once.
        pools = list({id(turn.pool): turn.pool for turn in context.turns}.values())
        pieces = pools[0] if len(pools) == 1 else tuple(piece for pool in pools for piece in pool)
        excerpt = self._cutter.cut(pieces, context, self._settings.history_knowledge_truncate)
        return EncoderInput(sum(earlier, ()) or blank, last, self._joined(excerpt.lines) or blank)

    def history_ids(self, context: Context) -> tuple[list[int], int]:
        """The history that the decoder reads, and its length before any cut."""
        topic = self._topic(context)
        kept = [token for span in (*topic, *self._turns(context)) for token in span.ids]
        turns = sum(len(self._encode(turn.text)) + 1 for turn in context.turns)
        return kept, turns + sum(len(span.ids) for span in topic)

    def reply_target(self, reply: str) -> tuple[int, ...]:
        """A reply that is cut loses its end token too, so as not to teach stopping mid-sentence."""
        return (*self._encode(reply), self._end)[: self._settings.label_truncate]

    def own_replies(self, context: Context) -> list[tuple[int, ...]]:
        return [self._encode(turn.text) for turn in context.turns if turn.by_bot]

    def candidate(self, reply: str) -> tuple[int, ...]:
        return self._encode(reply)[: self._settings.label_truncate]

    def word(self, word: str) -> tuple[int, ...]:
        """Its tokens inside a sentence."""
        return self._encode(" " + word)

    def _topic(self, context: Context) -> list[TokenSpan]:
        ids = self._encode(context.topic)[: min(_TOPIC_TOKENS, self._settings.text_truncate // 4)]
        return [TokenSpan(Segment.KNOWLEDGE, self._joined([ids]))] if ids else []

    def _turns(self, context: Context) -> list[TokenSpan]:
        room = self._settings.text_truncate - sum(len(span.ids) for span in self._topic(context))
        longest = self._settings.utterance_truncate
        if self.is_shared:
            # The window's start jumps by half its size, and then stays for several turns.
            total = sum(min(len(self._encode(turn.text)) + 1, longest) for turn in context.turns)
            room -= (room - total) % max(room // 2, 1) if total > room else 0
        latest_first: list[TokenSpan] = []
        for turn in reversed(context.turns):
            limit = room if latest_first and not self.is_shared else min(room, longest)
            if limit < 2:
                break
            ids = self._joined([self._encode(turn.text)[1 - limit :]])
            latest_first.append(TokenSpan(Segment.BOT if turn.by_bot else Segment.PARTNER, ids))
            room -= len(ids)
        return latest_first[::-1]

    def _joined(self, lines: Iterable[Sequence[int]]) -> tuple[int, ...]:
        return tuple(token for line in lines for token in (self.line_break, *line))
