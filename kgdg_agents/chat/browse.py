"""Evidence that takes no search: a pin, what comes next, and how the documents open."""

from collections.abc import Mapping, Sequence

from kgdg_agents.chat import passages
from kgdg_agents.chat.index import Index
from kgdg_agents.chat.names import file_name
from kgdg_agents.chat.search import Found
from kgdg_agents.dialogue import Piece, Turn, quoted
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import tidy
from kgdg_agents.words import content_stems

_TURNS_RECALLED = 40
_FEWEST_WORDS_TO_RECALL, _LEAST_SHARE_RECALLED = 2, 0.7
_MOST_FILES, _WORDS_OF_AN_OPENING = 8, 30
_MOST_PIECES_OF_A_PIN = 200


def pinned(index: Index, chosen: Sequence[int]) -> Found:
    marked = sorted({*chosen, *passages.completed(index.pieces, chosen[0])})
    return Found((index.evidence(chosen[0], marked, marked, 1.0),), is_one_fact=True)


def more(index: Index, turns: Sequence[Turn]) -> Found:
    """What has not been shown of the last passage, or else of the next one."""
    told = [_cited(index, turn) for turn in turns[-_TURNS_RECALLED:] if turn.by_bot]
    shown = {at for each in told for at in each}
    last = next((each[-1] for each in reversed(told) if each), -1)
    passage = min(index.passages, key=lambda p: (shown.issuperset(p), p.stop <= last))
    unshown = [at for at in passage if at not in shown] or list(passage)
    chosen = [at for at in unshown if at > last] or unshown
    marked = passages.with_whole_blocks(index.pieces, chosen)
    score = index.similarity(chosen[0], turns[-1].text)
    return Found((index.evidence(chosen[0], passage, marked, score),))


def overview(index: Index, message: str) -> Found:
    """The opening of each of the files that the message names, or else of the first few."""
    named = {at for pieces in index.names.files(message) for at in pieces}
    openings: dict[str, range] = {}
    for passage in [p for p in index.passages if p.start in named] or index.passages:
        openings.setdefault(file_name(index.pieces[passage.start]), passage)
    evidence = []
    for passage in list(openings.values())[:_MOST_FILES]:
        first, words = passage.start, _WORDS_OF_AN_OPENING / len(openings)
        early = [at for at in passage if passages.length(index.pieces, range(first, at)) < words]
        marked = sorted({*early, *passages.completed(index.pieces, early[-1])})
        evidence.append(index.evidence(first, passage, marked, 1.0))
    return Found(tuple(evidence))


def last_cited(index: Index, turns: Sequence[Turn]) -> int | None:
    """The last piece that a reply rested on, which is where a follow-up starts from."""
    told = (_cited(index, turn) for turn in reversed(turns[-_TURNS_RECALLED:]) if turn.by_bot)
    return next((each[-1] for each in told if each), None)


def _cited(index: Index, turn: Turn) -> list[int]:
    """A history that comes as text alone has its evidence found again, by the reply's words."""
    if turn.cited:
        pieces = turn.cited.marked or (turn.cited.piece,)
        return [index.indices[piece] for piece in pieces if piece in index.indices]
    said = set(content_stems(turn.text))
    passage = index.passages[index.bm25.scores(turn.text).argmax()]

    def is_told(at: int) -> bool:
        own = set(content_stems(index.pieces[at].answer))
        least = _LEAST_SHARE_RECALLED * min(len(own), len(said))
        return len(own & said) >= max(least, _FEWEST_WORDS_TO_RECALL)

    return list(filter(is_told, passage))


def find_pinned(pin: object, pool: Sequence[Piece]) -> list[int]:
    """The indices of a piece or passage, from its text.

    `pin` is that text, or an object with it under `text`, and perhaps a `title` and a `source`.
    """
    wanted = pin if isinstance(pin, Mapping) else {"text": pin}
    if not isinstance(wanted.get("text"), str):
        raise InputError(f"The pin is {pin!r:.80}. Give a sentence of the knowledge.")
    text = tidy(str(wanted["text"]))

    def is_named(at: int) -> bool:
        title, source = pool[at].title, pool[at].source
        return (wanted.get("title", title), wanted.get("source", source)) == (title, source)

    found = [[at] for at, piece in enumerate(pool) if tidy(piece.text) == text and is_named(at)]
    if not found:
        quoting = (_passage_from(at, text, pool) for at in range(len(pool)))
        found = [sorted(p, key=is_named, reverse=True) for p in quoting if any(map(is_named, p))]
    if not found:
        raise InputError(
            f"The pinned sentence {text!r:.80} is not in the knowledge. Give a whole piece."
        )
    if len({pool[each[0]].title for each in found}) > 1:
        raise InputError(
            f"The pinned sentence {text!r:.80} stands under several titles. "
            "Pin the piece itself, with its title."
        )
    return found[0]


def _passage_from(start: int, text: str, pool: Sequence[Piece]) -> list[int]:
    """The pieces from there on that spell the text, if any do. A list may skip items."""
    if not text.removeprefix(pool[start].layout.bullet).startswith(tidy(pool[start].answer)):
        return []
    chosen = [start]
    for at in range(start + 1, min(start + _MOST_PIECES_OF_A_PIN, len(pool))):
        if text.startswith(tidy(quoted([pool[each] for each in (*chosen, at)]))):
            chosen.append(at)
    return chosen if tidy(quoted([pool[at] for at in chosen])) == text else []
