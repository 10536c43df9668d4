"""Finds the evidence behind earlier replies, for a history that comes as text alone."""

from collections.abc import Sequence
from dataclasses import replace

from kgdg_agents.answering.document import Document
from kgdg_agents.dialogue import Evidence, Turn
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.metrics.grounding import content_stems

_LATEST_TURNS, _MOST_SENTENCES = 40, 12
_FEWEST_WORDS, _LEAST_MATCH = 2, 0.7


def with_evidence(said: Sequence[Turn], document: Document) -> list[Turn]:
    """A follow-up starts from the last evidence, and "Tell me more" skips what was shown."""
    older, latest = said[:-_LATEST_TURNS], said[-_LATEST_TURNS:]
    return [
        *older,
        *(replace(t, cited=_source(t.text, document)) if t.by_bot else t for t in latest),
    ]


def _source(reply: str, document: Document) -> Evidence | None:
    matches: dict[int, float] = {}
    sentences = [sentence for line in reply.splitlines() for sentence in split_sentences(line)]
    for sentence in sentences[:_MOST_SENTENCES]:
        if len(content_stems(sentence)) >= _FEWEST_WORDS:
            shares = document.words.matches(sentence).sum(1)
            # Of the pieces that hold its words, the shortest is likeliest to be the one.
            place = int((shares - 1e-6 * document.lengths).argmax())
            if shares[place] >= _LEAST_MATCH:
                matches[place] = float(shares[place])
    if not matches:
        return None
    first = next(iter(matches))
    return document.evidence(first, sorted(matches), matches[first])
