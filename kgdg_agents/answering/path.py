"""The reply path: a document, a history and options in, and an answer out.

`answer` is all of it. An agent writes for a batch at a time, so it calls `prepare`, then its
model, and then `Brief.finish`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from kgdg_agents.answering import decision, passages
from kgdg_agents.answering.brief import Answer, Brief, Check
from kgdg_agents.answering.checking import quotation
from kgdg_agents.answering.commands import is_entry
from kgdg_agents.answering.document import Document
from kgdg_agents.answering.intents import MORE, QUESTION, Intent, intent_of
from kgdg_agents.answering.judges import Judges
from kgdg_agents.answering.options import Options
from kgdg_agents.answering.query import Query
from kgdg_agents.answering.reading import Reading
from kgdg_agents.answering.search import Findings, search
from kgdg_agents.answering.weights import shipped
from kgdg_agents.dialogue import Context, Evidence, Piece
from kgdg_agents.files.sentences import has_stop

# Gives the text of a reply, and the pieces of the context's pool that it was written from.
Writer = Callable[[Context], tuple[str, Sequence[Evidence]]]

_NEAREST = 3
_MOST_OF_A_PERSONA = 12
_LEAST_PERSONA_SCORE = 0.25


def answer(
    document: Document,
    context: Context,
    options: Options,
    judges: Judges,
    write: Writer,
    reads_passages: bool = False,
) -> Answer:
    brief = prepare(document, context, options, judges, reads_passages=reads_passages)
    return brief.settled or brief.finish(*write(brief.context), judges)


def prepare(
    document: Document,
    context: Context,
    options: Options,
    judges: Judges,
    pinned: Sequence[int] = (),
    reads_passages: bool = False,
) -> Brief:
    """`pinned` are the places of a passage to reply from, its main piece first."""
    turn = _Turn(document, context, options, judges, reads_passages)
    if pinned:
        return turn.pin(pinned)
    searches = options.whole_path or options.evidence_threshold is not None
    if not (document.pieces and searches):
        return turn.leave_to_the_model()
    if not options.strict and len(document.persona) == len(document.pieces):
        return turn.converse()
    if turn.intent.name == MORE:
        return turn.go_on()
    if turn.intent.name != QUESTION:
        return turn.converse() if turn.converses else turn.return_courtesy()
    return turn.look_up()


@dataclass(frozen=True)
class _Turn:
    """Each public method is one way to treat a message."""

    document: Document
    context: Context
    options: Options
    judges: Judges
    reads_passages: bool

    def look_up(self) -> Brief:
        document, query = self.document, self._query
        found = search(document, query, self.judges, shipped())
        best = found.ranking.places[0].item()
        passage = passages.answering(document.pieces, found.chances, query)
        evidence = self._found(found, passage, 0)
        reads = self.reads_passages and not self.context.is_steered and best not in document.persona
        reads = reads and passages.can_be_retold(document.pieces, passage, best)
        margin = None
        if (threshold := self.options.evidence_threshold) is not None:
            is_enough = evidence.score >= threshold
        elif reads and not self.converses:
            margin = decision.margin(document, query, found, shipped())
            is_enough = margin >= decision.LEAST_MARGIN_TO_READ
        else:
            is_enough = decision.margin(document, query, found, shipped()) >= 0
        if not is_enough:
            return self.converse() if self.converses else self._decline(self._nearest(found))
        if self.converses and best in document.persona:
            return self.converse()
        span = "" if query.is_polar else found.sure_span
        if reads:
            return replace(self._read(found, evidence, margin), span=span)
        # A model writes from one piece, and could not know which of several holds the answer.
        is_one_fact = bool(span) or len(evidence.passage) <= 1
        return replace(self._write_from(evidence, is_one_fact, must_keep_all=True), span=span)

    def pin(self, places: Sequence[int]) -> Brief:
        passage = passages.completed(self.document.pieces, places[0])
        evidence = self.document.evidence(places[0], sorted({*passage, *places}), 1.0)
        return self._write_from(evidence, is_one_fact=True, must_keep_all=False)

    def go_on(self) -> Brief:
        cited = [
            passages.as_told(turn.cited, turn.text) if self.reads_passages else turn.cited
            for turn in self.context.turns
            if turn.cited
        ]
        place, passage = passages.continued(self.document.pieces, self.document.places, cited)
        score = self.document.similarity(place, self._message)
        evidence = self.document.evidence(place, passage, score)
        return self._write_from(evidence, len(passage) == 1, must_keep_all=True)

    def return_courtesy(self) -> Brief:
        # With no knowledge to read, a model makes up a fact to talk about.
        has_stock = self.options.checks and not self.context.is_steered
        stock = Answer(self.intent.stock_reply, "model") if has_stock else None
        return Brief(self._reading(()), settled=stock)

    def converse(self) -> Brief:
        """The model reads the history, and the persona or the part that is asked about."""
        document, threshold = self.document, self.options.evidence_threshold
        scores = {place: document.similarity(place, self._message) for place in document.persona}
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_OF_A_PERSONA]
        listed = [document.evidence(place, [place], scores[place]) for place in best]
        if self.intent.name == QUESTION:
            if listed[0].score >= (_LEAST_PERSONA_SCORE if threshold is None else threshold):
                listed = listed[:1]
            elif threshold is not None or self.options.fallback_reply:
                return self._decline(listed[:_NEAREST])
        origins = {item.piece: item for item in listed}
        check = Check.NO_CONTRADICTION if self.options.checks else Check.NONE
        return Brief(self._reading(tuple(origins)), origins, check=check, question=self._message)

    def leave_to_the_model(self) -> Brief:
        """It reads the whole pool, as in training."""
        options, uncited = self.options, None
        if options.asks_to_decline and self.intent.name == QUESTION:
            uncited = Answer(options.fallback, "fallback")
        elif options.strict:
            stock = self.intent.stock_reply
            uncited = Answer(stock, "model") if stock else Answer(options.fallback, "fallback")
        check = Check.SUPPORTED if options.strict else Check.NONE
        return Brief(self.context, uncited=uncited, check=check, question=self._message)

    @cached_property
    def intent(self) -> Intent:
        return intent_of(self._message, self.document)

    @property
    def converses(self) -> bool:
        return bool(self.document.persona) and not self.options.asks_to_decline

    @property
    def _message(self) -> str:
        turns = self.context.turns
        return turns[-1].text if turns and not turns[-1].by_bot else ""

    @cached_property
    def _query(self) -> Query:
        return Query.of(self.context.turns, lambda text: intent_of(text, self.document).asked)

    def _write_from(self, evidence: Evidence, is_one_fact: bool, must_keep_all: bool) -> Brief:
        piece, options = evidence.piece, self.options
        passage = evidence.passage or (piece,)
        is_prose = len(passage) == 1 or all(p.layout.kind == "text" for p in passage)
        is_prose &= piece.layout.kind not in ("code", "row") and has_stop(piece.answer)
        is_prose &= not is_entry(piece)
        # A lead-in or a heading has nothing to say without what it leads in to.
        whole = passages.completed(self.document.pieces, self.document.places[piece])
        read = passages.as_one(self.document.pieces, whole, piece)
        context = replace(self._reading((read,)), needs_knowledge=True)
        if self.intent.name == QUESTION:
            # The search has used the history. A model that reads it too mixes in earlier facts.
            context = replace(context, turns=context.turns[-1:])
        question = self.intent.asked or self._message
        brief = Brief(context, {read: evidence}, question=question)
        if not options.checks:
            return brief
        if options.strict is None and (
            context.is_steered or self.document.places[piece] in self.document.persona
        ):
            return replace(brief, check=Check.NO_CONTRADICTION)
        if not (is_prose and is_one_fact):
            quote = quotation([evidence], question, self.judges)
            return replace(brief, settled=Answer(quote, "quote", (evidence,)))
        check = Check.SUPPORTED_AND_COMPLETE if must_keep_all else Check.SUPPORTED
        return replace(brief, check=check)

    def _read(self, found: Findings, likeliest: Evidence, margin: float | None) -> Reading:
        pieces = self.document.pieces
        places = passages.to_read(pieces, found.chances, self._query)
        read = passages.as_one(pieces, places, likeliest.piece)
        return Reading(
            replace(self._reading((read,)), needs_knowledge=True),
            {read: self._found(found, places, 0)},
            check=Check.SUPPORTED if self.options.checks else Check.NONE,
            question=self.intent.asked,
            likeliest=likeliest,
            margin=margin,
            refusal=Answer(self.options.fallback, "fallback", nearest=tuple(self._nearest(found))),
        )

    def _decline(self, nearest: Sequence[Evidence]) -> Brief:
        declines = self.options.whole_path or self.options.asks_to_decline
        fallback = Answer(self.options.fallback, "fallback", nearest=tuple(nearest))
        return Brief(self._reading(()), settled=fallback if declines else None)

    def _nearest(self, found: Findings) -> list[Evidence]:
        nearest: list[Evidence] = []
        shown: set[int] = set()
        for rank, place in enumerate(found.ranking.places.tolist()):
            if place not in shown and len(nearest) < _NEAREST:
                passage = passages.completed(self.document.pieces, place)
                nearest.append(self._found(found, passage, rank))
                shown.update(passage)
        return nearest

    def _found(self, found: Findings, passage: list[int], rank: int) -> Evidence:
        place = found.ranking.places[rank].item()
        place = place if place in passage else passage[0]
        score = self.document.similarity(place, self._message)
        confidence = expit(found.ranking.features["reranker"][rank])
        return self.document.evidence(place, passage, score, float(np.round(confidence, 4)))

    def _reading(self, pool: tuple[Piece, ...]) -> Context:
        turns = tuple(replace(turn, pool=pool) for turn in self.context.turns)
        return replace(self.context, turns=turns, pool=pool)
