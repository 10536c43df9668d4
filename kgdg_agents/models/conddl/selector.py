"""The context and knowledge encoders, and the selector of Eq. 8 and 9."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Context, Evidence, Example, Piece, Turn
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder, cosines
from kgdg_agents.models.runtime.lru_cache import LruCache
from kgdg_agents.models.runtime.precision import in_float32

_TURNS_READ = 16
# Gathering the vectors of a larger pool takes longer than waiting for the device.
_MOST_ON_THE_HOST = 512
# A reply that only shares a subject with a sentence has not used it up; a close one has.
_USED_ABOVE = (0.0, 0.5, 0.7)

# Starting weights, which make the selector plain cosine retrieval by the last utterance.
_VIEWS = {"last turn": 1.0, "turn before": 0.0, "earlier turns": 0.0, "topic": 0.0, "reply": 0.0}
_TERMS = (0.0,) * (2 + len(_USED_ABOVE))
_NO_KNOWLEDGE_SCORE, _INVERSE_TEMPERATURE = 0.15, 12.0
REPLY_VIEW = list(_VIEWS).index("reply")

_EncodedPool = tuple[tuple[Piece, ...], Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class Candidates:
    """One turn's pool of N distinct pieces, in an order of our own, and its encoded context."""

    pieces: tuple[Piece, ...]
    sentences: Tensor  # h_k [N, D]
    titles: Tensor  # [distinct titles, D]
    title_of: Tensor  # [N]
    context: Context
    views: Tensor  # h_u [4, D]: the last turn, the one before, the earlier ones, and the topic
    replies: Tensor  # [the bot's earlier replies, D]
    used: Tensor  # [N], the similarity to the closest of those

    @property
    def turns(self) -> tuple[Turn, ...]:
        return self.context.turns[-_TURNS_READ:]

    @property
    def no_knowledge(self) -> int:
        """The index after the last piece, which stands for using none."""
        return len(self.pieces)

    @property
    def leaves_a_choice(self) -> bool:
        return len(self.pieces) > self.context.needs_knowledge

    @property
    def use_cues(self) -> Tensor:
        """[N, 3]: how far each piece's `used` is above each threshold."""
        return (self.used[:, None] - self.used.new_tensor(_USED_ABOVE)).relu()

    def choose(self, logits: Tensor, count: int) -> tuple[Evidence, ...]:
        """The best pieces, or none if no knowledge is likelier than all pieces together."""
        probabilities = logits.detach().softmax(0)
        if probabilities[-1] > 0.5 and not self.context.needs_knowledge:
            return ()
        return self.rank(probabilities, count)

    def rank(self, probabilities: Tensor, count: int) -> tuple[Evidence, ...]:
        best = self.best_indices(probabilities, count).tolist()
        return tuple(Evidence(self.pieces[index], probabilities[index].item()) for index in best)

    def best_indices(self, logits: Tensor, count: int) -> Tensor:
        return logits[:-1].argsort(descending=True, stable=True)[:count]


@dataclass(frozen=True)
class Selection:
    """The selector's scores for a training example, and the answer that it is trained towards."""

    example: Example
    pool: Candidates
    logits: Tensor  # [N + 1], for `pool.pieces` and for no knowledge
    label: int
    # What the selector would choose, and what the reply is trained on.
    picked: tuple[Piece, ...]
    knowledge: tuple[Piece, ...]

    @property
    def target(self) -> Piece | None:
        return None if self.label == self.pool.no_knowledge else self.pool.pieces[self.label]


class Selector(nn.Module):
    def __init__(self, encoder: SentenceEncoder, cues: nn.Module | None, width: int | None) -> None:
        """`cues` corrects the logits (see `cues.py`). `width` is the backward model's, if any."""
        super().__init__()
        self.encoder, self.cues = encoder, cues
        self.extra_cues: nn.Module | None = None
        self._pools: LruCache[_EncodedPool] = LruCache()
        start = [*_VIEWS.values(), *_TERMS, _NO_KNOWLEDGE_SCORE, math.log(_INVERSE_TEMPERATURE)]
        self.prior_weights = nn.Parameter(torch.tensor(start))
        self.context_update = nn.Parameter(torch.zeros(encoder.width, encoder.width))  # W_u - I
        if width is not None:
            self.to_knowledge_space = nn.Linear(width, encoder.width)

    def train(self, mode: bool = True) -> "Selector":
        if mode and self.encoder.trainable:
            self._pools.clear()
        return super().train(mode)

    def read(self, context: Context) -> Candidates:
        if self.encoder.training:
            pool = self._encode_pool(context.pool)
        else:
            pool = self._pools.by_identity(context.pool, lambda: self._encode_pool(context.pool))
        turns = context.turns[-_TURNS_READ:]
        # Two empty texts, whose vectors are zero, stand in for the turns that a new dialogue lacks.
        vectors = self.encoder([context.topic, "", "", *(turn.text for turn in turns)])
        topic, said = vectors[0], vectors[1:]
        views = torch.stack([said[-1], said[-2], F.normalize(said[:-2].sum(0), dim=0), topic])
        own = said[[0, *(2 + index for index, turn in enumerate(turns) if turn.by_bot)]]
        return Candidates(*pool, context, views, own[1:], cosines(pool[1], own.T).amax(1))

    def _encode_pool(self, pool: Sequence[Piece]) -> _EncodedPool:
        """The first four fields of `Candidates`, which stay the same from turn to turn."""
        # Sorted, so that neither a tie nor a rounding error depends on the pool's order.
        ordered = sorted(pool, key=attrgetter("text", "title", "source"), reverse=True)
        pieces = tuple(reversed({(piece.text, piece.title): piece for piece in ordered}.values()))
        index_of = {title: index for index, title in enumerate(sorted({p.title for p in pieces}))}
        vectors = self.encoder([*(piece.text for piece in pieces), *index_of, ""])
        sentences, titles, _ = vectors.split([len(pieces), len(index_of), 1])
        title_of = vectors.new_tensor([index_of[piece.title] for piece in pieces], dtype=torch.long)
        return pieces, sentences, titles, title_of

    def prior(self, pool: Candidates) -> Tensor:
        """Logits [N + 1] from the context alone."""
        nothing = torch.zeros_like(pool.views[0])
        return self.score(pool, self.prior_weights, nothing, nothing)

    def score(self, pool: Candidates, weights: Tensor, reply: Tensor, generated: Tensor) -> Tensor:
        """Eq. 8 and 9. Only `as_published.py` has a reply's vector, and W_k z_0^k (`generated`)."""
        view_weights, term_weights, no_knowledge, log_scale = weights.split(
            [len(_VIEWS), len(_TERMS), 1, 1]
        )
        with in_float32(weights.device):
            h_u = view_weights @ torch.cat([pool.views, reply[None]])
            query = torch.tanh(h_u + F.linear(h_u, self.context_update) + generated)  # Eq. 8
            query = F.normalize(query, dim=0)
            scores = pool.sentences @ query  # Eq. 9
            scores = scores + _terms(pool, query) @ term_weights
        logits = torch.cat([scores, no_knowledge]) * log_scale.exp()
        for cues in (self.extra_cues, self.cues):
            logits = cues(pool, logits) if cues else logits
        return logits

    def generated_knowledge(self, summary: Tensor) -> Tensor:
        """h'_k of Eq. 7, which is also z_0^k of Eq. 8, from the backward model's mean state."""
        return F.normalize(self.to_knowledge_space(summary).float(), dim=-1)

    def label(
        self, pool: Candidates, gold: Sequence[Piece] | None, reply: str | None, threshold: float
    ) -> int:
        """The index of the piece closest to the reply, among the gold ones if there are any."""
        wanted = {(piece.text, piece.title) for piece in gold or ()}
        indices = [i for i, piece in enumerate(pool.pieces) if (piece.text, piece.title) in wanted]
        if len(indices) == 1:
            return indices[0]
        if gold == () or not pool.pieces:
            return pool.no_knowledge
        if self.encoder.training or len(pool.pieces) > _MOST_ON_THE_HOST:
            similarities = cosines(pool.sentences, self.encoder([reply or ""])[0]).cpu()
        else:
            vectors = self.encoder.on_host([reply or "", *(piece.text for piece in pool.pieces)])
            similarities = cosines(vectors[1:], vectors[0])
        if indices:
            return indices[int(similarities[indices].argmax())]
        similarity, best = similarities.max(0)
        return int(best) if similarity >= threshold else pool.no_knowledge


def _terms(pool: Candidates, query: Tensor) -> Tensor:
    """[N, 5]: how well each title fits the query and the topic, and how used each piece is."""
    title_fit = (pool.titles @ torch.stack([query, pool.views[-1]]).T)[pool.title_of]
    if pool.pieces:
        # Relative to the best, so that a document without titles scores as high as one with them.
        title_fit = title_fit - title_fit.amax(0)
    return torch.cat([title_fit, pool.use_cues], dim=1)
