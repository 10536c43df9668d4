"""Grows a piece into a passage that can be understood alone. Pieces are known by their places."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile, product

from kgdg_agents.answering.commands import is_entry
from kgdg_agents.answering.query import Query
from kgdg_agents.dialogue import SUBHEADING, Evidence, Piece
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.metrics.grounding import content_stems

# A list or a command may run longer than prose, which has no need to be whole.
_MOST_WORDS_OF_PROSE, _MOST_WORDS_OF_A_LIST = 60, 120
# A model that finds the answer in a passage spares the person the rest.
MOST_WORDS_READ = 80
_MOST_WORDS_OF_A_HEADING, _MOST_WORDS_OF_A_LABEL = 12, 4
_MOST_NEIGHBOURS = 3
_FEWEST_SHARED_WORDS = 3
_FARTHEST_LEAD_IN = 50
_LEAST_SHARE_TOLD = 0.75
_COST_OF_A_WORD, _COST_OF_A_WORD_READ = 0.004, 0.001
# The chances of the pieces next to the best, beyond what the search gives them.
_CHANCE_BEFORE, _CHANCE_AFTER = 0.05, 0.1


def follows(pieces: Sequence[Piece], place: int) -> bool:
    """Whether a piece carries on from the one before it."""
    if not 0 < place < len(pieces):
        return False
    before, piece = pieces[place - 1 : place + 1]
    if piece.layout.question or "contents" in (piece.layout.kind, before.layout.kind):
        return False
    if piece.title == before.title:
        return bool(piece.layout.gap)
    # A FAQ's longer answer goes on under its question, as a title.
    return bool(before.layout.question) and piece.title.endswith(before.layout.question)


def completed(pieces: Sequence[Piece], place: int) -> list[int]:
    """The piece, the line that leads in to it, and what it leads in to."""
    lead_in, first = _lead_in(pieces, place), place
    # The middle of an item would read as the end of the lead-in's sentence.
    while lead_in and pieces[first].layout.gap == " " and first - 1 > lead_in[0]:
        first -= 1
    places = [*lead_in, *range(first, place + 1)]
    while _leads(pieces, places[-1]) and length(pieces, places) < _MOST_WORDS_OF_A_LIST:
        places.append(places[-1] + 1)
        kind = pieces[places[-1]].layout.kind
        while kind != "text" and follows(pieces, after := places[-1] + 1):
            is_too_long = length(pieces, [*places, after]) > _MOST_WORDS_OF_A_LIST
            if pieces[after].layout.kind != kind or is_too_long:
                break
            places.append(after)
    return places


def answering(pieces: Sequence[Piece], chances: Mapping[int, float], query: Query) -> list[int]:
    """The passage around the likeliest piece. `chances` lists that one first."""
    best = next(iter(chances))
    if query.is_polar:
        # One statement settles yes or no, and a neighbour on another matter may seem to deny it.
        alike = (
            p
            for p in chances
            if len(_stems(pieces, [best]) & _stems(pieces, [p])) >= _FEWEST_SHARED_WORDS
        )
        return widened(pieces, best, {place: chances[place] for place in alike})
    passage = widened(pieces, best, chances)
    # A passage that only repeats the question is a heading of sorts, and brings its text.
    is_echo = _stems(pieces, passage) <= set(content_stems(query.message))
    if is_echo and follows(pieces, after := passage[-1] + 1):
        return sorted({*passage, *completed(pieces, after)})
    return passage


def to_read(pieces: Sequence[Piece], chances: Mapping[int, float], query: Query) -> list[int]:
    """The answering passage, with the prose around it, for a model that finds the answer itself."""
    best, passage = next(iter(chances)), answering(pieces, chances, query)

    def worth(window: list[int]) -> float:
        near = (
            _CHANCE_AFTER / (p - best) if p > best else _CHANCE_BEFORE / (best - p)
            for p in window
            if p != best
        )
        found = sum(chances.get(p, 0) for p in window)
        return found + sum(near) - _COST_OF_A_WORD_READ * length(pieces, window)

    wider = (w for w in windows(pieces, best, MOST_WORDS_READ) if set(w) >= set(passage))
    return max([passage, *(w for w in wider if not _has_code(pieces, w))], key=worth)


def can_be_retold(pieces: Sequence[Piece], passage: Sequence[int], best: int) -> bool:
    """Commands and rows must be exact, and a list that is the answer must be whole.

    A FAQ's "No" answers its own question, which may be the opposite of the one that was asked.
    """
    items = [p for p in completed(pieces, best) if pieces[p].layout.kind == "item" and p > best]
    is_faq = any(pieces[place].layout.question for place in passage)
    # A word on a line of its own is the name that the text defines, and a retelling would lose it.
    texts = [pieces[place].text for place in passage]
    has_term = any(" " not in text and not has_stop(text) for text in texts[:-1])
    has_term |= is_entry(pieces[best])
    return not (is_faq or has_term or _has_code(pieces, passage) or len(items) > 1)


def as_told(evidence: Evidence, reply: str) -> Evidence:
    """Less the pieces that a model read and did not pass on."""
    said = set(content_stems(reply))

    def is_told(piece: Piece) -> bool:
        stems = set(content_stems(piece.answer))
        return piece == evidence.piece or len(stems & said) >= _LEAST_SHARE_TOLD * len(stems)

    return replace(evidence, passage=tuple(filter(is_told, evidence.passage)))


def widened(pieces: Sequence[Piece], place: int, chances: Mapping[int, float]) -> list[int]:
    """The completed piece, with the neighbours whose chance of answering is worth their length."""

    def worth(window: list[int]) -> float:
        return sum(chances.get(p, 0) for p in window) - _COST_OF_A_WORD * length(pieces, window)

    return max(windows(pieces, place), key=worth)


def windows(
    pieces: Sequence[Piece], place: int, most_words: int = _MOST_WORDS_OF_PROSE
) -> list[list[int]]:
    """Each passage that may be shown for a piece, the shortest first."""
    core = completed(pieces, place)
    before, after = [core], [core]
    for _ in range(_MOST_NEIGHBOURS):
        if follows(pieces, first := before[-1][0]) and pieces[first - 1].layout.kind != "row":
            before.append(sorted({*before[-1], *completed(pieces, first - 1)}))
        if follows(pieces, last := after[-1][-1] + 1) and pieces[last].layout.kind != "row":
            after.append(sorted({*after[-1], *completed(pieces, last)}))
    wider = (sorted({*start, *end}) for start, end in product(before, after))
    fitting = [core, *(w for w in wider if length(pieces, w) <= most_words)]
    # A question in the text has served to find its answer, and is no part of it.
    return [list(dropwhile(lambda p: _is_question(pieces[p]), w)) or w for w in fitting]


def continued(
    pieces: Sequence[Piece], places: Mapping[Piece, int], cited: Sequence[Evidence]
) -> tuple[int, list[int]]:
    """The next piece that has not been shown, in the same section if any, and its passage."""
    shown = {places.get(piece) for item in cited for piece in (item.piece, *item.passage)}
    last = places.get(cited[-1].piece, -1) if cited else -1

    def remoteness(place: int) -> tuple[bool, ...]:
        is_elsewhere = last >= 0 and not pieces[place].title.startswith(pieces[last].title)
        return pieces[place].layout.kind == "contents", place in shown, is_elsewhere, place <= last

    passage = windows(pieces, place := min(range(len(pieces)), key=remoteness))[0]
    return place if place in passage else passage[0], passage


def as_one(pieces: Sequence[Piece], places: Sequence[int], main: Piece | None = None) -> Piece:
    """A passage as a model reads it: on one line, under its main or first piece's heading."""
    main = main or pieces[places[0]]
    text = " ".join(" ".join(pieces[place].answer for place in places).split())
    return Piece(text, main.title.rpartition(SUBHEADING)[2], main.source)


def length(pieces: Sequence[Piece], places: Iterable[int]) -> int:
    return sum(len(pieces[place].answer.split()) for place in places)


def _has_code(pieces: Sequence[Piece], places: Iterable[int]) -> bool:
    return any(pieces[place].layout.kind in ("code", "row") for place in places)


def _stems(pieces: Sequence[Piece], places: Iterable[int]) -> set[str]:
    return {stem for place in places for stem in content_stems(pieces[place].text)}


def _leads(pieces: Sequence[Piece], place: int) -> bool:
    if not follows(pieces, place + 1) or pieces[place].layout.kind in ("code", "row"):
        return False
    piece, after = pieces[place : place + 2]
    if piece.text.endswith(":") or _is_question(piece) or after.layout.kind == "code":
        return True
    if after.layout.gap == " " and len(piece.text.split()) == 1:  # A "Yes." and its reason.
        return True
    is_short = len(piece.text.split()) <= _MOST_WORDS_OF_A_HEADING and ": " not in piece.text
    # Among lines that all lack a full stop, each is a fact of its own.
    heads = is_short and (has_stop(after.text) or after.layout.kind != "text")
    return piece.layout.kind == "text" and not has_stop(piece.text) and heads


def _lead_in(pieces: Sequence[Piece], place: int) -> list[int]:
    """An item under "You may not:" would say the opposite without it."""
    kind, first = pieces[place].layout.kind, place
    if kind not in ("item", "code"):
        is_label = place > 0 and len(pieces[place - 1].text.split()) <= _MOST_WORDS_OF_A_LABEL
        is_label = is_label and not has_stop(pieces[place - 1].text)
        return [place - 1] if is_label and _leads(pieces, place - 1) else []
    while follows(pieces, first) and place - first < _FARTHEST_LEAD_IN:
        first -= 1
        if pieces[first].layout.kind != kind:
            is_lead_in = kind == "code" or pieces[first].text.endswith(":")
            return [first] if is_lead_in and pieces[first].layout.kind != "code" else []
    return []


def _is_question(piece: Piece) -> bool:
    return piece.layout.kind != "code" and not piece.layout.question and piece.text.endswith("?")
