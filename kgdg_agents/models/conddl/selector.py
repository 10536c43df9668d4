"""The context and knowledge encoders, and the selector of Eq. 8 and 9."""

import math
from collections.abc import Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder, cosines
from kgdg_agents.models.conddl.candidates import USE_CUES, Candidates
from kgdg_agents.models.conddl.cues import Cues
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.precision import in_float32

_TURNS_READ = 16
# Gathering the vectors of a larger pool takes longer than waiting for the device.
_MOST_ON_THE_HOST = 512

# Starting weights, which make the selector plain cosine retrieval by the last utterance.
_VIEWS = {"last turn": 1.0, "turn before": 0.0, "earlier turns": 0.0, "topic": 0.0, "reply": 0.0}
_CUES = (0.0,) * (2 + USE_CUES)
_NO_KNOWLEDGE_SCORE = 0.15
_SHARPNESS = 12.0
_WEIGHT_OF_A_REAL_REPLY = 3.0
_SHARPNESS_OF_A_REAL_REPLY, _CLOSENESS_OF_NO_KNOWLEDGE = 15.0, 0.3


class Stage(IntEnum):
    """What the selector has seen besides the context. A draft deserves less trust than a reply."""

    PRIOR = 0
    REPLY = 1
    DRAFT = 2


class _Index(NamedTuple):
    """The part of `Candidates` that stays the same from turn to turn."""

    pieces: tuple[Piece, ...]
    sentences: Tensor
    titles: Tensor
    title_of: Tensor


class Selector(nn.Module):
    def __init__(
        self,
        encoder: SentenceEncoder,
        cues: Cues | None,
        generated_width: int | None,
        rereads: bool,
    ) -> None:
        """`generated_width` is the backward model's. With `rereads`, Eq. 8 takes its vector."""
        super().__init__()
        self.encoder, self.cues = encoder, cues
        self._indexes: LruCache[_Index] = LruCache()
        width = encoder.width
        start = [*_VIEWS.values(), *_CUES, _NO_KNOWLEDGE_SCORE, math.log(_SHARPNESS)]
        self.prior_weights = nn.Parameter(torch.tensor(start))
        self.context_update = nn.Parameter(torch.zeros(width, width))  # W_u, less the identity
        if generated_width is not None:
            self.to_knowledge_space = nn.Linear(generated_width, width)
        if rereads:
            corrections = torch.zeros(len(Stage) - 1, len(start))
            corrections[Stage.REPLY - 1, len(_VIEWS) - 1] = _WEIGHT_OF_A_REAL_REPLY
            self.stage_weights = nn.Parameter(corrections)
            self.generated_update = nn.Parameter(torch.zeros(width, width))  # W_k

    def train(self, mode: bool = True) -> "Selector":
        if mode and self.encoder.trainable:
            self._indexes.clear()
        return super().train(mode)

    def read(self, context: Context) -> Candidates:
        pool = context.pool
        if self.encoder.training:
            index = self._index(pool)
        else:
            index = self._indexes.by_identity(pool, lambda: self._index(pool))
        turns = context.turns[-_TURNS_READ:]
        vectors = self.encoder([context.topic, "", "", *(turn.text for turn in turns)])
        topic, said = vectors[0], vectors[1:]
        views = torch.stack([said[-1], said[-2], F.normalize(said[:-2].sum(0), dim=0), topic])
        own = said[[0, *(2 + place for place, turn in enumerate(turns) if turn.by_bot)]]
        used = cosines(index.sentences, own.T).amax(1)
        return Candidates(
            *index, views, used, own[1:], turns, context.topic, context.needs_knowledge
        )

    def _index(self, pool: Sequence[Piece]) -> _Index:
        # Sorted, so that neither a tie nor a rounding error depends on the pool's order.
        ordered = sorted(pool, key=attrgetter("text", "title", "source"), reverse=True)
        pieces = tuple(reversed({(piece.text, piece.title): piece for piece in ordered}.values()))
        places = {title: place for place, title in enumerate(sorted({p.title for p in pieces}))}
        vectors = self.encoder([*(piece.text for piece in pieces), *places, ""])
        sentences, titles, _ = vectors.split([len(pieces), len(places), 1])
        title_of = vectors.new_tensor([places[piece.title] for piece in pieces], dtype=torch.long)
        return _Index(pieces, sentences, titles, title_of)

    def generated_knowledge(self, summary: Tensor) -> Tensor:
        """h'_k of Eq. 7, which is also z_0^k of Eq. 8, from the backward decoder's states."""
        return F.normalize(self.to_knowledge_space(summary).float(), dim=-1)

    def prior(self, candidates: Candidates) -> Tensor:
        """Logits [N + 1] from the context alone."""
        nothing = torch.zeros_like(candidates.views[0])
        return self._logits(candidates, self.prior_weights, nothing, nothing)

    def given_reply(self, candidates: Candidates, reply: str) -> Tensor:
        """The prior, and how close each piece is to a reply that a person wrote."""
        closeness = cosines(candidates.sentences, self.encoder([reply])[0])
        closeness = F.pad(closeness, (0, 1), value=_CLOSENESS_OF_NO_KNOWLEDGE)
        return self.prior(candidates) / 2 + _SHARPNESS_OF_A_REAL_REPLY * closeness

    def posterior(
        self, candidates: Candidates, stage: Stage, reply: str, summary: Tensor
    ) -> Tensor:
        """Logits [N + 1], given a reply and what the backward model generated from it."""
        weights = self.prior_weights.detach() + self.stage_weights[stage - 1]
        generated = F.linear(self.generated_knowledge(summary), self.generated_update)
        return self._logits(candidates, weights, self.encoder([reply])[0], generated)

    def label(
        self, candidates: Candidates, gold: Sequence[Piece] | None, reply: str, threshold: float
    ) -> int:
        """The index of the piece closest to the reply, among the gold ones if there are any."""
        wanted = {(piece.text, piece.title) for piece in gold or ()}
        places = [i for i, p in enumerate(candidates.pieces) if (p.text, p.title) in wanted]
        if len(places) == 1:
            return places[0]
        if gold == () or not candidates.pieces:
            return candidates.no_knowledge
        if self.encoder.training or len(candidates.pieces) > _MOST_ON_THE_HOST:
            similarities = cosines(candidates.sentences, self.encoder([reply])[0]).cpu()
        else:
            vectors = self.encoder.on_host([reply, *(piece.text for piece in candidates.pieces)])
            similarities = cosines(vectors[1:], vectors[0])
        if places:
            return places[int(similarities[places].argmax())]
        similarity, best = similarities.max(0)
        return int(best) if similarity >= threshold else candidates.no_knowledge

    def _logits(
        self, candidates: Candidates, weights: Tensor, reply: Tensor, generated: Tensor
    ) -> Tensor:
        view_weights, cue_weights, no_knowledge, log_sharpness = weights.split(
            [len(_VIEWS), len(_CUES), 1, 1]
        )
        with in_float32(weights.device):
            context = view_weights @ torch.cat([candidates.views, reply[None]])
            query = context + F.linear(context, self.context_update) + generated
            query = F.normalize(torch.tanh(query), dim=0)  # Eq. 8
            scores = candidates.sentences @ query  # Eq. 9
            scores = scores + _terms(candidates, query) @ cue_weights
        logits = torch.cat([scores, no_knowledge]) * log_sharpness.exp()
        return self.cues(candidates, logits) if self.cues else logits


def _terms(candidates: Candidates, query: Tensor) -> Tensor:
    """[N, cues]: how well each title fits the query and the topic, and how used each piece is."""
    title_fit = (candidates.titles @ torch.stack([query, candidates.views[-1]]).T)[
        candidates.title_of
    ]
    if candidates.pieces:
        # Relative to the best, so that a document without titles scores as high as one with them.
        title_fit = title_fit - title_fit.amax(0)
    return torch.cat([title_fit, candidates.use_cues], dim=1)
