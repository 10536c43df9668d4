"""Finds the pieces of a person's document that bear on their message."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.chat.subjects import Subjects
from kgdg_agents.dialogue import SUBHEADING, Evidence, Piece, Turn
from kgdg_agents.files.sentences import split_question
from kgdg_agents.metrics.grounding import content_stems
from kgdg_agents.metrics.words import plain_words
from kgdg_agents.models.backbones import Tokenizer
from kgdg_agents.models.sentence_encoder import SentenceEncoder, cosines

_WORDS_WEIGHT = 0.2
_ASPECT_BONUS = 0.05
_EARLIER_WEIGHT = 0.25
_ALONE_WEIGHT = 0.5
# Pieces this close to the best are left to the model's own choice.
_MARGIN = 0.01
_MOST_CLOSE_PIECES = 4
_SHORTLIST = 12
_FEWEST_WORDS_OF_AN_ANSWER = 4
_MOST_WORDS_READ = 45
_POINTERS = frozenset(["it", "its", "that", "this", "they", "them", "those", "there", "one"])
_PLEASANTRIES = """
thanks thank lot much cheers please bye goodbye good morning afternoon evening night great nice cool
wow interesting tell more else go see know sure right no something anything today sounds
"""
_SMALL_TALK = frozenset(content_stems(_PLEASANTRIES))
_ASKS = re.compile(r"\?|^\W*(who|what|where|when|why|how|which|is|can|does)\b", re.IGNORECASE)


class _Index(NamedTuple):
    subjects: Subjects
    title_of: Tensor  # [N]
    vectors: Tensor  # [N, D]
    words: TfidfVectorizer
    word_weights: Any  # Sparse, [N, stems]


def is_small_talk(message: str) -> bool:
    """It names nothing to look for, as with "Hello" or "Tell me more"."""
    is_social = not {"you", "else", "more", "going", "up"}.isdisjoint(plain_words(message))
    asks = _ASKS.search(message) and not is_social
    return not asks and _SMALL_TALK.issuperset(content_stems(message))


class Document:
    def __init__(
        self, pieces: tuple[Piece, ...], encoder: SentenceEncoder, tokenizer: Tokenizer
    ) -> None:
        self.pieces, self._encoder, self._tokenizer = pieces, encoder, tokenizer

    def prepare(self) -> None:
        """Do now what the first message would have to wait for."""
        _ = self._index

    @cached_property
    @torch.no_grad()
    def _index(self) -> _Index:
        subjects = Subjects(self.pieces, self._tokenizer)
        places = {title: place for place, title in enumerate(subjects.titles)}
        texts = [_titled(piece) for piece in self.pieces]
        words = TfidfVectorizer(analyzer=content_stems, binary=True)
        # One more text, as the vectorizer refuses a document with no content word.
        weights = words.fit_transform([*texts, "word"])[:-1]
        title_of = torch.tensor([places[piece.title] for piece in self.pieces])
        return _Index(subjects, title_of, self._encoder(texts).cpu(), words, weights)

    @torch.no_grad()
    def find(self, turns: Sequence[Turn], threshold: float) -> tuple[Evidence, ...]:
        """The best first. A score is the cosine similarity to the last message."""
        index, message = self._index, last_message(turns)
        if not message:
            return ()
        names, aspects = index.subjects.follow(turn.text for turn in turns if not turn.by_bot)
        # Every piece that is left is about the name, so the rest of the message must decide.
        query, rest = self._encoder([message, index.subjects.without(names, message)]).cpu()
        ranks = self._ranks(turns, query)
        ranks += _ASPECT_BONUS * torch.tensor(index.subjects.under(aspects))[index.title_of]
        allowed = torch.tensor(index.subjects.allowed(names))[index.title_of].nonzero()[:, 0]
        best = allowed[ranks[allowed].argsort(descending=True, stable=True)[:_SHORTLIST]]
        pieces = [self.pieces[place] for place in best.tolist()]
        # A long title waters a short sentence down, so the sentence alone counts too.
        alone = self._encoder([piece.text for piece in pieces]).cpu()
        scores = torch.maximum(cosines(index.vectors[best], query), cosines(alone, query))
        found = [Evidence(*pair) for pair in zip(pieces, scores.tolist(), strict=True)]
        if is_small_talk(message):
            return tuple(found)
        ranks = ranks[best] + _ALONE_WEIGHT * cosines(alone, rest)
        order = ranks.argsort(descending=True, stable=True)[:_MOST_CLOSE_PIECES].tolist()
        close = (found[place] for place in order if ranks[place] > ranks.max() - _MARGIN)
        return tuple(item for item in close if item.score >= threshold)

    @torch.no_grad()
    def part_to_read(self, piece: Piece, message: str) -> Piece:
        """Models copy from a piece's start, so they get a FAQ's answer without its question."""
        question, answer = split_question(piece.text)
        title = piece.title.rpartition(SUBHEADING)[2]
        if not question or _length(answer) < _FEWEST_WORDS_OF_AN_ANSWER:
            return Piece(piece.text, title, piece.source)
        if _length(answer) > _MOST_WORDS_READ:
            fits = cosines(self._encoder([question, *answer]), self._encoder([message])[0])
            answer = answer[max(0, int(fits.argmax()) - 1) :]
        return Piece(" ".join(answer), title, piece.source)

    def _ranks(self, turns: Sequence[Turn], query: Tensor) -> Tensor:
        index, message = self._index, last_message(turns)
        if _SMALL_TALK.issuperset(content_stems(message)) or not _POINTERS.isdisjoint(
            plain_words(message)
        ):
            earlier = self._encoder(["", *(turn.text for turn in turns[-3:-1])]).cpu().sum(0)
            query = query + _EARLIER_WEIGHT * F.normalize(earlier, dim=0)
        shared_words = (index.word_weights @ index.words.transform([message]).T).toarray()[:, 0]
        return cosines(index.vectors, query) + _WORDS_WEIGHT * torch.from_numpy(shared_words)


def last_message(turns: Sequence[Turn]) -> str:
    return turns[-1].text if turns and not turns[-1].by_bot else ""


def _titled(piece: Piece) -> str:
    return f"{piece.title.replace(SUBHEADING, ', ')}: {piece.text}" if piece.title else piece.text


def _length(sentences: Sequence[str]) -> int:
    return sum(len(sentence.split()) for sentence in sentences)
