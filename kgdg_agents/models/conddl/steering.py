"""Steering: the words that a person gives a reply, and the search that puts them in it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

import torch
from torch import Tensor

from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.decoding import Decoding, repeating_tokens
from kgdg_agents.words import content_words

GAP = "___"
# People also type a gap as __ or dots, which count where they stand alone.
_GAP = r"(?:_{3,}|(?<!\S)(?:__(?!\w)|(?:\.{3}|\u2026)(?!\S)))"
GAPS = re.compile(rf"{_GAP}(?:\s*{_GAP})*")
_WORD_TAIL = re.compile(r"[\w'\u2019-]")
_WORD_OR_MARK = re.compile(r"\s*(?:\S*\w|\S)")

_BEAM_SIZE, _BRANCHES, _MOST_REPLIES = 8, 4, 6
_LENGTH_PENALTY = 0.65
# The rest are in nats. A hypothesis that falls this far behind the best reply is dropped.
_MARGIN = 8.0
_EMPTY_GAP_COST, _COPY_CREDIT = 4.0, 2.5
# About what a forced token costs. It counts only when hypotheses compete for the beam.
_GIVEN_TOKEN_CREDIT = 2.0


_SHARE_WITH_TWO_KEYWORDS = 0.25
# Of the sketches drawn for training. The rest keep words from all over the reply.
_SHARE_WHOLE, _SHARE_OPENING = 0.1, 0.15
# A gap may stay empty, so training has some gaps where nothing is missing.
_EMPTY_GAP_RATE = 0.04

Run = tuple[int, ...]


class Phrases:
    """What may fill one gap, as a trie of tokens."""

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer, opens: bool) -> None:
        if opens:
            self.whole = {tokenizer.encode(text[0].upper() + text[1:]) for text in texts}
        else:  # After "£" or a bracket, a phrase has no space before it.
            self.whole = {tokenizer.encode(f" {text}") for text in texts}
            self.whole |= set(map(tokenizer.encode_joined, texts))
        self.following: dict[Run, set[int]] = defaultdict(set)
        for run in self.whole:
            for index, token in enumerate(run):
                self.following[run[:index]].add(token)


@dataclass(frozen=True)
class Given:
    """Runs of tokens, with a gap of any length between each two."""

    runs: tuple[Run, ...] = ()
    # Whether the first run starts the reply, and whether the last ends it.
    opens: bool = False
    closes: bool = False
    # Only for keywords, which may come in any order and open a sentence: the ways to spell each.
    spellings: tuple[tuple[Run, ...], ...] = ()
    # Only for a sketch whose gaps must each hold one of some phrases.
    phrases: tuple[Phrases, ...] = ()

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
    windows = (range(start, start + len(run)) for start in range(len(tokens)))
    return [window for window in windows if tuple(tokens[window.start : window.stop]) == run]


def from_sketch(sketch: str, tokenizer: Tokenizer, fillings: Sequence[Sequence[str]] = ()) -> Given:
    parts = [part.rstrip() for part in GAPS.split(" ".join(sketch.split()))]
    # "___Puffins" is a word after a gap, whereas "___," is a comma after one.
    parts[1:] = [" " * part[:1].isalnum() + part for part in parts[1:]]
    encoded = [tokenizer.encode(parts[0]), *map(tokenizer.encode_joined, parts[1:])]
    runs = tuple(filter(None, encoded))
    phrases = (
        Phrases(texts, tokenizer, not (gap or parts[0])) for gap, texts in enumerate(fillings)
    )
    return Given(runs, opens=bool(parts[0]), closes=bool(parts[-1]), phrases=tuple(phrases))


def from_keywords(keywords: Sequence[str], tokenizer: Tokenizer) -> Given:
    # Inside a sentence, a word's first token includes the space before it.
    forms = ((f" {w}", f" {w[0].upper()}{w[1:]}", w[0].upper() + w[1:]) for w in keywords)
    spellings = tuple(tuple(dict.fromkeys(map(tokenizer.encode, each))) for each in forms)
    return Given(tuple(each[0] for each in spellings), spellings=spellings)


def editable_sketch(reply: str, *sketches: str) -> str:
    """The reply, with a gap for each stretch that is in no sketch that it was written from.

    So a plan's word fragments, and the words that the decoder mended, are never offered.
    """
    said, kept = _WORD_OR_MARK.findall(reply), set[int]()
    for sketch in sketches:
        both = said, _WORD_OR_MARK.findall(GAPS.sub(" ", sketch))
        first, second = ([word.strip().lower() for word in words] for words in both)
        for start, _, size in SequenceMatcher(None, first, second, False).get_matching_blocks():
            kept.update(range(start, start + size))
    text = "".join(word if index in kept else f" {GAP}" for index, word in enumerate(said))
    return GAPS.sub(GAP, text).strip() or GAP


@dataclass(frozen=True)
class _Hypothesis:
    # The runs that it has not begun, by their index, and the rest of the one that it is in.
    pending: tuple[int, ...]
    forced: Run = ()
    tokens: Run = ()
    score: float = 0.0
    given_tokens: int = 0
    # What it has written in the gap that it is in.
    fill: Run = ()
    # The row of the decoder that it goes on from.
    parent: int = 0


@dataclass(frozen=True)
class ConstrainedSearch:
    """Lexically constrained beam search, with dynamic beam allocation (Post and Vilar, 2018).

    The given runs are forced. The decoder chooses what fills each gap, and when to move on.
    """

    given: Given
    tokenizer: Tokenizer
    max_length: int
    # Runs that no gap may hold.
    blocked: Sequence[Run] = ()
    # Tokens that each earn a credit, once. Without it, a keyword tends to replace one of them.
    kept: frozenset[int] = frozenset()

    def __call__(self, decoding: Decoding) -> list[Run]:
        """Replies to a single source, best first. If no phrase fits a gap, one empty reply."""
        beam = [_Hypothesis(tuple(range(len(self.given.runs))))]
        scores: dict[Run, float] = {}
        while beam:
            logits, longer = decoding.logits(), []
            for row, log_probabilities in enumerate(logits.float().log_softmax(-1).cpu()):
                for each in self._extensions(beam[row], log_probabilities, decoding):
                    if each.tokens[-1] == decoding.end:
                        scores[each.tokens] = max(each.score, scores.get(each.tokens, -math.inf))
                    else:
                        longer.append(replace(each, parent=row))
            least = max(scores.values(), default=-math.inf) - _MARGIN
            if beam := _allocate([each for each in longer if each.score >= least]):
                steps = [(each.parent, each.tokens[-1]) for each in beam]
                decoding.advance(*torch.tensor(steps, device=logits.device).T.contiguous())
        if self.given.phrases:  # Where the likeliest phrases are false, the next ones are garbled.
            return [max(scores, key=scores.__getitem__, default=())[:-1]]
        close = [tokens for tokens, score in scores.items() if score >= least]
        close.sort(key=lambda tokens: -scores[tokens] / (5 + len(tokens)) ** _LENGTH_PENALTY)
        return [tokens[:-1] for tokens in close[:_MOST_REPLIES]] or [()]

    def _extensions(
        self, old: _Hypothesis, log_probabilities: Tensor, decoding: Decoding
    ) -> Iterator[_Hypothesis]:
        given, tokens, spell = self.given, old.tokens, self.tokenizer.spell

        def after(token: int, cost: float = 0.0) -> _Hypothesis:
            score = old.score + log_probabilities[token].item() - cost
            return replace(old, tokens=(*tokens, token), score=score)

        def forcing(run: Run, pending: tuple[int, ...], cost: float = 0.0) -> _Hypothesis:
            new, count = after(run[0], cost), old.given_tokens + 1
            return replace(new, pending=pending, forced=run[1:], given_tokens=count, fill=())

        if old.forced:
            yield forcing(old.forced, old.pending)
            return

        # It may leave the gap, for the next run or the end of the reply.
        has_gap = not ((given.opens and not tokens) or (given.closes and not old.pending))
        gap = len(given.runs) - len(old.pending) - given.opens
        phrases = given.phrases[gap] if has_gap and given.phrases else None
        has_word = any(map(str.isalnum, "".join(map(spell, old.fill))))
        cost = _EMPTY_GAP_COST * (has_gap and not given.spellings and not has_word)
        if not phrases or old.fill in phrases.whole:
            for index in old.pending if given.spellings else old.pending[:1]:
                others = tuple(other for other in old.pending if other != index)
                for run in given.spellings[index] if given.spellings else [given.runs[index]]:
                    yield forcing(run, others, cost)
            if not old.pending:
                yield after(decoding.end, cost)

        # Or it may write on, while the rest has room.
        needed = sum(len(given.runs[index]) for index in old.pending)
        if not has_gap or len(tokens) + needed >= self.max_length:
            return
        barred = {decoding.end, *repeating_tokens(tokens, 3)}
        barred |= {run[-1] for run in self.blocked if (*tokens, run[-1])[-len(run) :] == run}
        # A given word stays whole: "tea" may not become "teapot" or "tea's".
        ends_a_word = bool(tokens) and not old.fill and spell(tokens[-1])[-1:].isalnum()
        if phrases:
            likeliest = sorted(
                phrases.following[old.fill], key=lambda t: -log_probabilities[t].item()
            )
        else:
            likeliest = log_probabilities.topk(3 * _BRANCHES).indices.tolist()
        spelled = {token: spell(token) for token in likeliest if token not in barred}
        free = [t for t, text in spelled.items() if not (ends_a_word and _WORD_TAIL.match(text))]
        for token in free[:_BRANCHES]:
            credit = _COPY_CREDIT * (token in self.kept and token not in tokens)
            yield replace(after(token, -credit), fill=(*old.fill, token))


def _allocate(candidates: Sequence[_Hypothesis]) -> list[_Hypothesis]:
    """The best for each count of given tokens, then the second best, until the beam is full.

    By score alone, the hypotheses that put the given words off would push out all others.
    """
    seen, ranked = Counter[int](), []
    for each in sorted(candidates, key=lambda h: -h.score - _GIVEN_TOKEN_CREDIT * h.given_tokens):
        ranked.append((seen[each.given_tokens], each))
        seen[each.given_tokens] += 1
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])[:_BEAM_SIZE]]


def draw_keywords(target: Run, tokenizer: Tokenizer, room: int, rng: torch.Generator) -> Given:
    """For training: one or two of the target's content words, in `room` tokens at most."""
    words = from_keywords(content_words(tokenizer.decode(list(target))), tokenizer).runs
    found_at = {w: found[0] for w in words if (found := spans(w, target)) and 2 * len(w) <= room}
    usable, count = list(found_at), 1 + int(_uniform(rng) < _SHARE_WITH_TWO_KEYWORDS)
    drawn = [usable[i] for i in torch.randperm(len(usable), generator=rng)[:count].tolist()]
    # One word can be the start of another, and then they would overlap.
    by_start = {found_at[word].start: word for word in drawn}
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
        kept = [index <= share * len(words) / 2 for index in range(len(words))]
    else:
        kept = [_uniform(rng) < share for _ in words]
    runs: list[Run] = []
    for is_kept, group in groupby(zip(kept, words, strict=True), key=lambda pair: pair[0]):
        for index, (_, word) in enumerate(group if is_kept else ()):
            if not index or _uniform(rng) < _EMPTY_GAP_RATE:
                runs.append(())
            runs[-1] += tuple(word)
    if not runs:
        return Given()
    opens, closes = (has and _uniform(rng) >= _EMPTY_GAP_RATE for has in (kept[0], kept[-1]))
    return Given(tuple(runs), opens, closes and is_ended)


def _uniform(rng: torch.Generator) -> float:
    return torch.rand((), generator=rng).item()
