"""Gives each reply of a corpus the one passage that our search finds for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from random import Random

from kgdg_agents.chat import passages
from kgdg_agents.dialogue import STOCK_FALLBACK, Piece
from kgdg_agents.files.sentences import split_sentences
from kgdg_agents.words import content_stems

from ..episodes import Episode, Utterance, history
from . import replies
from .searching import Searcher

# Of the answerable turns: those whose evidence is taken away, so that the search finds a near miss.
_SHARE_HIDDEN = 0.2
# SQuAD has as many unanswerable questions as others, far more than people ask.
_SHARE_OF_THE_UNANSWERABLE = 0.35
# Of the questions that stand alone: those that come after another, as in a chat.
_SHARE_AFTER_ANOTHER = 0.4
_SHARE_UNTITLED = 0.5
_SHARE_WIDE = 0.5
_EARLIER_TURNS = 4
# A passage with this much of a reply's words may answer too, so it is not taught as a miss.
_MAY_ANSWER = 0.5
_MOST_NEIGHBOURS, _MOST_WORDS_OF_A_WINDOW = 3, 60


@dataclass(frozen=True)
class PassageTurn:
    """One reply to learn. Its passage is searched for only when it is drawn."""

    name: str
    # The turns so far, of which the last is the question.
    said: tuple[str, ...]
    answer: Utterance
    pool: tuple[Piece, ...]

    def episode(self, searcher: Searcher) -> Episode:
        random = Random(self.name)
        indices, pool, reply = self._example(searcher, random)
        passage = _as_one(pool, indices)
        shown = (replace(passage, title="") if random.random() < _SHARE_UNTITLED else passage,)
        answer = Utterance(reply or STOCK_FALLBACK, True, shown, shown, answerable=bool(reply))
        return Episode(self.name, [*history(self.said, shown), answer])

    @cached_property
    def gold_reply(self) -> str:
        """From the passage that suits it best. Empty: none supports the corpus's answer."""
        if self.answer.answerable is False:
            return STOCK_FALLBACK
        return self._reply_from(self._gold_passage, self._main)

    def _example(
        self, searcher: Searcher, random: Random
    ) -> tuple[list[int], tuple[Piece, ...], str]:
        """The passage's indices in a pool, that pool, and the reply. An empty reply declines."""
        pool, gold = self.pool, self.answer.gold
        find = partial(searcher.find, said=self.said, is_wide=random.random() < _SHARE_WIDE)
        if self.answer.answerable is False:
            return find(pool)[1], pool, ""
        if gold or self._is_phrase:
            left = _as_paragraphs(
                [p for p in pool if p not in (gold or ()) and p != pool[self._main]]
            )
            if left and random.random() < _SHARE_HIDDEN:
                indices = find(left)[1]
                if not self._may_answer(_as_one(left, indices)):
                    return indices, left, ""
        best, indices = find(pool)
        if replies.is_verdict(self.answer.text):
            if gold and pool[best] not in gold:
                return self._gold_passage, pool, self.gold_reply
            # With no mark of the reason, a wider passage is likelier to hold it.
            indices = indices if gold else max(_windows(pool, best), key=len)
        if reply := self._reply_from(indices, best):
            return indices, pool, reply
        if self._is_phrase and not self._may_answer(_as_one(pool, indices)):
            return indices, pool, ""
        return self._gold_passage, pool, self.gold_reply

    def _reply_from(self, indices: Sequence[int], best: int) -> str:
        question, answer = self.said[-1], self.answer.text
        if replies.is_verdict(answer):
            return replies.with_reason(answer, question, self.pool[best].text)
        if self._is_phrase:
            holding = [p for p in indices if replies.holds(self.pool[p].text, answer)]
            if not holding:
                return ""
            index = self._main if self._main in holding else holding[0]
            return replies.around_phrase(answer, question, self.pool[index].text)
        passage = _as_one(self.pool, indices)
        # A reply may echo the question, but that alone does not show that the passage answers.
        if not self._may_answer(passage):
            return ""
        return replies.supported_part(answer, f"{question} {passage.title} {passage.text}")

    def _may_answer(self, passage: Piece) -> bool:
        answer, question = self.answer.text, self.said[-1]
        if self._is_phrase:
            is_alike = replies.shared(question, passage.text) == 1
            return is_alike or replies.holds(passage.text, answer)
        claims = (claim for claim in split_sentences(answer) if not replies.is_verdict(claim))
        told = next(claims, question)
        return replies.shared(_without_title(told, passage.title), passage.text) >= _MAY_ANSWER

    @cached_property
    def _is_phrase(self) -> bool:
        text = self.answer.text
        return not replies.is_verdict(text) and replies.is_phrase(text, self.pool)

    @cached_property
    def _main(self) -> int:
        """The index of the piece that the answer rests on most."""
        question, answer, gold = self.said[-1], self.answer.text, self.answer.gold

        def fit(index: int) -> tuple[bool, float, float]:
            text = self.pool[index].text
            has_phrase = self._is_phrase and replies.holds(text, answer)
            return has_phrase, replies.shared(answer, text), replies.shared(question, text)

        indices = [index for index, piece in enumerate(self.pool) if piece in (gold or ())]
        return max(indices or range(len(self.pool)), key=fit)

    @cached_property
    def _gold_passage(self) -> list[int]:
        def support(indices: list[int]) -> float:
            return replies.shared(self.answer.text, _as_one(self.pool, indices).text)

        return max(_windows(self.pool, self._main), key=support)


def passage_turns(episodes: Sequence[Episode]) -> list[PassageTurn]:
    """Those of their replies that answer from a pool, or say that it has no answer."""
    turns = [turn for episode in episodes for turn in _of_episode(episode)]
    chained = turns[:1]
    for before, turn in pairwise(turns):
        is_drawn = Random(f"{turn.name} after").random() < _SHARE_AFTER_ANOTHER
        follows = is_drawn and len(turn.said) == 1
        said = (before.said[-1], before.gold_reply, *turn.said)
        chained.append(replace(turn, said=said) if follows else turn)
    return chained


def _of_episode(episode: Episode) -> Iterator[PassageTurn]:
    said, asked_for = list[str](), set(episode.replies())
    for index, utterance in enumerate(episode.turns):
        pool, text = utterance.pool + episode.common_pool, utterance.text
        name = f"{episode.dialogue_id}-{index + 1}"
        has_question = index > 0 and _asks(episode.turns[index - 1])
        if index in asked_for and pool and has_question and _is_wanted(utterance, name):
            turn = PassageTurn(
                name, tuple(said[-1 - _EARLIER_TURNS :]), utterance, _as_paragraphs(pool)
            )
            if turn.gold_reply:
                # In a chat, the history has the model's own whole replies.
                text = turn.gold_reply
                yield turn
        said.append(text)


def _asks(utterance: Utterance) -> bool:
    """Where a bot asks back, the partner's "No, I don't" is nothing to search for."""
    is_question = utterance.text.endswith("?") or len(content_stems(utterance.text)) > 1
    return is_question and not utterance.by_bot


def _is_wanted(utterance: Utterance, name: str) -> bool:
    if utterance.answerable is False:
        return Random(f"{name} kept").random() < _SHARE_OF_THE_UNANSWERABLE
    return utterance.gold != () and not utterance.is_placeholder


def _as_one(pool: Sequence[Piece], indices: Sequence[int]) -> Piece:
    return passages.as_one([pool[index] for index in indices])


def _windows(pool: Sequence[Piece], index: int) -> list[list[int]]:
    """The piece alone, and with each choice of its neighbours that fits, the shortest first."""
    passage = next((p for p in passages.split(pool) if index in p), range(index, index + 1))
    near = [p for p in passage if abs(p - index) <= _MOST_NEIGHBOURS]
    runs = (list(range(a, b + 1)) for a in near for b in near if a <= index <= b)
    fitting = (run for run in runs if passages.length(pool, run) <= _MOST_WORDS_OF_A_WINDOW)
    return sorted(fitting, key=len) or [[index]]


def _as_paragraphs(pool: Sequence[Piece]) -> tuple[Piece, ...]:
    """A corpus lists sentences. Those under one title are taken to run on, as in a paragraph."""
    if any(piece.layout.gap for piece in pool):
        return tuple(pool)
    return tuple(replace(piece, layout=replace(piece.layout, gap=" ")) for piece in pool)


def _without_title(text: str, title: str) -> str:
    named = set(title.lower().split())
    return " ".join(word for word in text.split() if word.lower().strip(".,?!") not in named)
