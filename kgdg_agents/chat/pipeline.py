"""How a message is answered: retrieve, decide, write, verify. docs/chat.md tells it in prose."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kgdg_agents.chat import browse, fillings, passages, persona, verify
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.index import Index
from kgdg_agents.chat.query import MORE, OVERVIEW, QUESTION, Query, bounded
from kgdg_agents.chat.search import SHOWN, Found, search
from kgdg_agents.dialogue import (
    STOCK_FALLBACK,
    SUBHEADING,
    Context,
    Evidence,
    Example,
    quoted,
)
from kgdg_agents.errors import InputError
from kgdg_agents.metrics.declining import declines
from kgdg_agents.models.conddl.steering import GAPS
from kgdg_agents.words import content_stems, likely_sources, plain_words

Origin = Literal["model", "quote", "fallback", "stock"]

# A general model can decline for itself, so only a hopeless search is kept from it.
_LEAST_LOG_ODDS, _LEAST_LOG_ODDS_IF_GENERAL = 0.0, -2.0
MAYBE, ONE_OF_THESE = "This may not answer it:", "One of these may answer it:"
_REPLACED = "The model's reply did not pass the check against its evidence, so that is quoted."
_UNFILLED = "No reply with your words followed from the evidence, so that is quoted."
_OWN_WORDS = "Your own words could not be verified against the evidence."
_UNSURE = "The search is not sure that this evidence answers your question."
_NO_EVIDENCE = "This message has no evidence to fill in a reply from. Ask a question, or use a pin."
# Of a longer passage, a steered reply is written from the sentences that bear on it.
_MOST_MARKED_READ = 2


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


@dataclass(frozen=True)
class Request:
    """The example's context ends with the message, and its pool is the index's pieces."""

    example: Example
    index: Index
    options: Options = Options()
    # The indices of a passage to reply from, its main piece first.
    pinned: Sequence[int] = ()


@dataclass(frozen=True)
class Written:
    text: str
    # The pieces of its context's pool that the writer says it used.
    evidence: tuple[Evidence, ...] = ()
    # What else it has to show, such as ConDDL's plan.
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def texts(self) -> tuple[str, ...]:
        """The text, and for a steered reply the next best."""
        return (self.text, *self.fields.get("alternatives", ()))


@dataclass(frozen=True)
class Writer:
    write: Callable[[Sequence[Example]], Sequence[Written]]
    # A general chat model reads several passages, and may compare, sum up and give verdicts.
    is_general: bool = False


@dataclass(frozen=True)
class Answer:
    text: str
    origin: Origin
    evidence: tuple[Evidence, ...] = ()
    # The next best passages.
    nearest: tuple[Evidence, ...] = ()
    # Whether the text is its evidence's own, or was found to follow from it.
    verified: bool = False
    # What the writer wrote, whether or not it was used.
    written: Written | None = None
    # Sentences for the user: why the writer's reply was replaced, and which words are missing.
    notes: tuple[str, ...] = ()
    # The keywords, or the words of the sketch, that the text lacks.
    dropped: tuple[str, ...] = ()
    # Whether the user chose the evidence, so that its score says nothing.
    pinned: bool = False


# Yields what the writer is to read, and is sent what it wrote.
_Steps = Generator[Context, Written, Answer]


def answer(requests: Sequence[Request], writer: Writer, models: CrossEncoders) -> list[Answer]:
    """The messages that need the writer go to it in one batch."""
    steps = [_answer(_bounded(request), writer.is_general, models) for request in requests]
    states = [_advance(each, None) for each in steps]
    while waiting := {row: read for row, read in enumerate(states) if isinstance(read, Context)}:
        examples = [replace(requests[row].example, context=read) for row, read in waiting.items()]
        for row, written in zip(waiting, writer.write(examples), strict=True):
            state = _advance(steps[row], written)
            states[row] = state if isinstance(state, Context) else replace(state, written=written)
    return list(map(_with_notes, states, requests))


def _answer(request: Request, is_general: bool, models: CrossEncoders) -> _Steps:
    index, options, context = request.index, request.options, request.example.context
    query = Query.of(context.turns, index)
    searches = options.whole_path or options.evidence_threshold is not None
    converses = bool(index.persona) and not options.asks_to_decline

    # Retrieve.
    if request.pinned:
        found = browse.pinned(index, request.pinned)
    elif not (searches and index.pieces and index.encoder):
        return (yield from _unaided(request, query, models))
    elif not (index.has_documents or options.strict):
        return (yield from _converse(request, query, models))
    elif query.intent == QUESTION:
        found = search(index, query, browse.last_cited(index, context.turns), models)
    elif query.intent == MORE:
        found = browse.more(index, context.turns)
    elif query.intent == OVERVIEW:
        found = browse.overview(index, query.message)
    elif converses:
        return (yield from _converse(request, query, models))
    else:
        return (yield from _acknowledge(context, options, query))
    evidence, nearest, best = found.evidence, found.nearest, found.evidence[0]
    is_persona = index.indices[best.piece] in index.persona

    # Decide.
    if found.log_odds is not None:
        least = _LEAST_LOG_ODDS_IF_GENERAL if is_general else _LEAST_LOG_ODDS
        threshold = options.evidence_threshold
        is_enough = found.log_odds >= least if threshold is None else best.score >= threshold
        declined = _declined(options, [*evidence, *nearest])
        if converses and (is_persona or not is_enough):
            said = yield from _converse(request, query, models)
            # A refusal shows the nearest passages of the documents too.
            return declined if said.origin == "fallback" else said
        if not is_enough:
            return declined
    if is_persona and not options.strict:
        return (yield from _converse(request, query, models, evidence if request.pinned else ()))

    # Write.
    quote = Answer(_quotation(evidence, query), "quote", evidence, nearest, verified=True)
    is_unsure = not (found.is_sure or context.is_steered) and options.evidence_threshold is None
    if is_unsure:
        quote = _hedged(found, query)
    if is_general:
        return (yield from _write_freely(request, query, quote, models))
    # The search has used the history. A small model that reads it too mixes in earlier facts.
    turns = context.turns[-1:] if query.intent == QUESTION else context.turns
    context = replace(context, turns=turns, needs_knowledge=True)
    if context.is_steered:
        steered = yield from _write_steered(context, options, query, quote, models)
        return steered if found.is_sure else replace(steered, notes=(*steered.notes, _UNSURE))
    if options.checks and (is_unsure or not (found.is_one_fact and passages.is_prose(best.marked))):
        return quote
    text = (yield context.reading((passages.as_one(best.marked),))).text

    # Verify.
    if not options.checks:
        return Answer(text, "model", evidence, nearest)
    text = verify.split_verdict(text)[1]
    keeps_the_answer = set(content_stems(found.span)) <= set(content_stems(text))
    if keeps_the_answer and verify.is_supported(text, query.text, best.marked, models):
        return replace(quote, text=text, origin="model")
    return quote


def _write_steered(
    context: Context, options: Options, query: Query, quote: Answer, models: CrossEncoders
) -> _Steps:
    """The best of the writer's texts that follows from the passage, or whose filling does."""
    best, given = quote.evidence[0], context.given_text
    passage = best.passage or best.marked
    is_short = len(best.marked) <= _MOST_MARKED_READ
    wanted = list(best.marked) if is_short else likely_sources(query.text, best.marked)
    wanted += likely_sources(given, passage)
    read = [piece for piece in passage if piece in wanted] or list(best.marked)
    if context.sketch:  # It may ask for any of the passage. A model cuts what it reads at the end.
        read += [piece for piece in passage if piece not in read]
    context = context.reading((passages.as_one(read),))

    def chosen(text: str, verified: bool) -> Answer:
        marked = tuple(verify.sources(text, passage, given)) or best.marked
        evidence = (replace(best, marked=marked), *quote.evidence[1:])
        return Answer(text, "model", evidence, quote.nearest, verified)

    if not options.checks:
        return chosen((yield context).text, verified=False)
    has_gaps, tried = GAPS.search(context.sketch), set[frozenset[str]]()
    for way in fillings.ways_to_fill(context, best, query.text, models) if has_gaps else [context]:
        for text in (yield way).texts:
            # A claim gets one try, in its likeliest wording. A garbled one might slip through.
            if (claim := frozenset(filter(content_stems, text.split()))) in tried:
                continue
            tried.add(claim)
            verdict, rest = verify.split_verdict(text)
            text = text if verdict in plain_words(given) else rest
            if verify.steered_is_supported(text, query.text, passage, models, given):
                return chosen(text, verified=True)
            if not options.strict and verify.model_part_is_supported(
                text, query.text, passage, models, way
            ):
                return replace(chosen(text, verified=False), notes=(_OWN_WORDS,))
    return replace(quote, notes=(_UNFILLED,))


def _acknowledge(context: Context, options: Options, query: Query) -> _Steps:
    """A greeting or thanks has no evidence, so a steered reply to it may state nothing new."""
    if options.checks and not context.is_steered:
        return Answer(query.stock_reply, "stock")
    known = set(content_stems(f"{context.given_text} {query.message}"))
    for text in (yield context.reading(())).texts:
        if not options.checks or known.issuperset(content_stems(text)):
            return Answer(text, "model")
    return Answer(query.stock_reply, "stock", notes=(_NO_EVIDENCE,))


def _write_freely(request: Request, query: Query, quote: Answer, models: CrossEncoders) -> _Steps:
    """A general model's reply stands even where it cannot be verified, except under `strict`."""
    shown, options = [*quote.evidence, *quote.nearest], request.options
    read = tuple(dict.fromkeys(piece for item in shown for piece in item.passage))
    text = (yield request.example.context.reading(read)).text
    if declines(text):
        return _declined(options, shown)
    verified = options.checks and verify.is_supported(text, query.text, read, models)
    if not text or (options.strict and not verified):
        return quote
    used = verify.sources(text, read)
    marked = [replace(item, marked=tuple(p for p in item.passage if p in used)) for item in shown]
    evidence = [item for item in marked if item.marked] or marked[:1]
    nearest = [item for item in marked if item not in evidence][: max(0, SHOWN - len(evidence))]
    return Answer(text, "model", tuple(evidence), tuple(nearest), verified)


def _converse(
    request: Request, query: Query, models: CrossEncoders, pinned: Sequence[Evidence] = ()
) -> _Steps:
    """Talk in a persona. The model gets a second try, and then something safe is said."""
    index, options = request.index, request.options
    facts = persona.nearest_facts(index, query.message)
    threshold = options.evidence_threshold
    is_told_to = threshold is not None or options.fallback_reply
    may_decline = not pinned and (is_told_to or (index.has_documents and persona.asks(query.text)))
    is_far = facts[0].score < (persona.RELATED if threshold is None else threshold)
    if may_decline and is_far and query.intent in (QUESTION, OVERVIEW):
        return _declined(options, facts)
    facts = [*pinned, *(fact for fact in facts if all(fact.piece != p.piece for p in pinned))]
    talk = persona.Talk(request.example.context, query, facts, bool(pinned), index, models)
    faults: list[str] = []
    for context in talk.readings():
        written = yield context
        if not options.checks:
            used = {item.piece for item in written.evidence}
            cited = pinned or [fact for fact in facts if fact.piece in used]
            return Answer(written.text, "model", tuple(cited))
        for checked in map(talk.check, written.texts):
            faults += [checked.fault] * bool(checked.fault)
            if checked.text:
                notes = tuple(f"A draft {fault}, so that was left out." for fault in faults[:1])
                stated = " ".join(item.text for item in checked.evidence)
                is_own = bool(stated) and plain_words(checked.text) == plain_words(stated)
                return Answer(checked.text, "model", checked.evidence, (), is_own, notes=notes)
    text, evidence = talk.last_resort()
    notes = (f"The model's reply {faults[0]}, so it was replaced.",)
    origin: Origin = "quote" if evidence else "stock"
    return Answer(text, origin, evidence, verified=bool(evidence), notes=notes)


def _unaided(request: Request, query: Query, models: CrossEncoders) -> _Steps:
    """With no search, the model reads the whole pool, as in training."""
    options, context = request.options, request.example.context
    written = yield context
    if not written.evidence:
        if options.strict and query.stock_reply:
            return Answer(query.stock_reply, "stock")
        if options.strict or (options.fallback_reply and query.intent == QUESTION):
            return _declined(options, ())
    elif options.strict:
        pieces = [item.piece for item in written.evidence]
        if not verify.is_supported(written.text, query.text, pieces, models):
            text = " ".join(item.text for item in written.evidence)
            return Answer(text, "quote", written.evidence, verified=True)
    return Answer(written.text, "model", written.evidence, verified=bool(options.strict))


def _with_notes(answer: Answer, request: Request) -> Answer:
    notes = answer.notes
    if answer.written and answer.origin == "quote" and not notes:
        notes = (_REPLACED,)
    if dropped := verify.missing_words(answer.text, request.example.context):
        notes += (f"The reply leaves out {_listed(dropped)}.",)
    pinned = bool(request.pinned and answer.evidence)
    return replace(answer, notes=notes, dropped=dropped, pinned=pinned)


def _listed(words: Sequence[str]) -> str:
    return ", ".join(f'"{word}"' for word in words)


def _hedged(found: Found, query: Query) -> Answer:
    """A quotation that says it may be beside the point, with any rivals after it."""
    opening = ONE_OF_THESE if found.rivals else MAYBE
    if found.unknown:
        opening = f'I did not find "{found.unknown}". {opening}'
    titles = {item.title for item in found.evidence + found.rivals}
    if found.rivals:
        parts = [_quotation([item], query, titles) for item in found.evidence + found.rivals]
        text = "\n\n".join([opening, *dict.fromkeys(parts)])
    else:
        text = f"{opening}\n{_quotation(found.evidence, query, titles)}"
    nearest = found.nearest[len(found.rivals) :]
    return Answer(text, "quote", found.evidence + found.rivals, nearest, verified=True)


def _quotation(evidence: Sequence[Evidence], query: Query, titles: Collection[str] = ()) -> str:
    """A row or a part of an entry has its name, and a FAQ's "No" the question that it answers.

    An unsure reply gives its passages' `titles`. Each then needs its question, and rivals their
    headings.
    """
    lines, last = [], ""
    for item in evidence:
        first, text = item.marked[0], quoted(item.marked)
        heading = first.title.rpartition(SUBHEADING)[2]
        is_ambiguous = passages.OPTION.match(heading) or len(titles) > 1
        is_named = text.startswith(heading) or passages.is_entry(first)
        is_nameless = first.layout.kind == "row" or (is_ambiguous and not is_named)
        if verify.split_verdict(text)[0] or (first.layout.question and (query.is_polar or titles)):
            lines.append(first.layout.question or f"{heading or 'It says'}:")
        elif query.intent == OVERVIEW:
            lines.append(first.title.partition(SUBHEADING)[0])
        elif is_nameless and first.title != last:
            lines.append(heading and f"{heading}:")
        lines.append(text)
        last = first.title
    return "\n".join(filter(None, lines))


def _declined(options: Options, nearest: Sequence[Evidence]) -> Answer:
    unmarked = tuple(replace(item, marked=()) for item in nearest[:SHOWN])
    return Answer(options.fallback_reply or STOCK_FALLBACK, "fallback", nearest=unmarked)


def _bounded(request: Request) -> Request:
    context = request.example.context
    turns = tuple(replace(turn, text=bounded(turn.text)) for turn in context.turns)
    return replace(request, example=replace(request.example, context=replace(context, turns=turns)))


def _advance(steps: _Steps, written: Any) -> Any:
    """The context that is yielded next, or else the answer."""
    try:
        return steps.send(written)
    except StopIteration as done:
        return done.value
