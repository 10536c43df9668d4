"""Words that a person gives a reply: a sketch with gaps, or keywords, which are a case of one."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch

from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.words import content_words

GAP = "___"
# People also type a gap as __ or dots, which count where they stand alone.
_GAP = r"(?:_{3,}|(?<!\S)(?:__(?!\w)|(?:\.{3}|\u2026)(?!\S)))"
_GAPS = re.compile(rf"{_GAP}(?:\s*{_GAP})*")

_SHARE_WITH_TWO_KEYWORDS = 0.25
# Of the sketches drawn for training. The rest keep words from all over the reply.
_SHARE_WHOLE, _SHARE_OPENING = 0.1, 0.15
# A gap may stay empty, so training has some gaps where nothing is missing.
_EMPTY_GAP_RATE = 0.04

Run = tuple[int, ...]


@dataclass(frozen=True)
class Given:
    """Runs of tokens, in order, with a gap of any length between each two."""

    runs: tuple[Run, ...] = ()
    # Whether the first run starts the reply, and whether the last ends it.
    opens: bool = False
    closes: bool = False

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def is_sparse(self) -> bool:
        """Like keywords, which could go in many places."""
        return len(self.runs) <= 2 and not (self.opens or self.closes)

    def starts_in(self, target: Sequence[int]) -> list[int]:
        """Where each run stands in a target that it was drawn from."""
        starts, end = [], 0
        for run in self.runs:
            starts.append(next(s.start for s in spans(run, target) if s.start >= end))
            end = starts[-1] + len(run)
        if self.closes:
            starts[-1] = len(target) - 1 - len(self.runs[-1])
        return starts

    def tokens_until_said(self, tokens: Sequence[int]) -> float:
        """How many of the tokens it takes to hold every run."""
        ends = (min((s.stop for s in spans(run, tokens)), default=math.inf) for run in self.runs)
        return max(ends, default=0)


def spans(run: Run, tokens: Sequence[int]) -> list[range]:
    places = (range(start, start + len(run)) for start in range(len(tokens)))
    return [place for place in places if tuple(tokens[place.start : place.stop]) == run]


def from_sketch(sketch: str, tokenizer: Tokenizer) -> Given:
    parts = [part.rstrip() for part in _GAPS.split(" ".join(sketch.split()))]
    # "___Puffins" is a word after a gap, whereas "___," is a comma after one.
    parts[1:] = [" " * part[:1].isalnum() + part for part in parts[1:]]
    encoded = [tokenizer.encode(parts[0]), *map(tokenizer.encode_joined, parts[1:])]
    runs = tuple(filter(None, encoded))
    return Given(runs, opens=bool(parts[0]), closes=bool(parts[-1]))


def from_keywords(keywords: Sequence[str], tokenizer: Tokenizer) -> Given:
    # Inside a sentence, a word's first token includes the space before it.
    return Given(tuple(tokenizer.encode(" " + keyword) for keyword in keywords))


def draw_keywords(target: Run, tokenizer: Tokenizer, room: int, rng: torch.Generator) -> Given:
    """For training: one or two of the target's content words, in `room` tokens at most."""
    words = from_keywords(content_words(tokenizer.decode(list(target))), tokenizer).runs
    places = {w: found[0] for w in words if (found := spans(w, target)) and 2 * len(w) <= room}
    usable, count = list(places), 1 + int(_uniform(rng) < _SHARE_WITH_TWO_KEYWORDS)
    drawn = [usable[i] for i in torch.randperm(len(usable), generator=rng)[:count].tolist()]
    # One word can be the start of another, and then they would share a place.
    by_start = {places[word].start: word for word in drawn}
    return Given(tuple(by_start[start] for start in sorted(by_start)))


def draw_sketch(target: Run, end: int, tokenizer: Tokenizer, rng: torch.Generator) -> Given:
    """For training: any share of the target's words, as a person might write them."""
    is_ended = target[-1] == end
    words: list[list[int]] = []
    for token in target[:-1] if is_ended else target:
        if not words or not tokenizer.spell(token)[:1].isalnum():
            words.append([])
        words[-1].append(token)
    kind, share = _uniform(rng), _uniform(rng)
    if kind < _SHARE_WHOLE:
        kept = [True] * len(words)
    elif kind < _SHARE_WHOLE + _SHARE_OPENING:
        kept = [place <= share * len(words) / 2 for place in range(len(words))]
    else:
        kept = [_uniform(rng) < share for _ in words]
    runs: list[Run] = []
    for is_kept, group in groupby(zip(kept, words, strict=True), key=lambda pair: pair[0]):
        for place, (_, word) in enumerate(group if is_kept else ()):
            if not place or _uniform(rng) < _EMPTY_GAP_RATE:
                runs.append(())
            runs[-1] += tuple(word)
    if not runs:
        return Given()
    opens, closes = (has and _uniform(rng) >= _EMPTY_GAP_RATE for has in (kept[0], kept[-1]))
    return Given(tuple(runs), opens, closes and is_ended)


def _uniform(rng: torch.Generator) -> float:
    return torch.rand((), generator=rng).item()
