"""What the selector weighs besides Eq. 9: shared words, what was said already, and a reranker."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.cross_encoder import Reranker
from kgdg_agents.models.conddl.selector import Candidates
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import on_host, sent
from kgdg_agents.words import content_stems

# Cues are worked out for this many of Eq. 9's best pieces, and the reranker reads fewer still.
_SHORTLIST, _RERANKED = 128, 8
_TURN_CUES, _PIECE_CUES, _HIDDEN = 5, 26, 64
# A sentence's subject is most often among its first content words.
_SUBJECT_WORDS = 3
# Most cues vary by tenths. Scaled up, their weights all learn at one rate.
_CUE_SCALE = 4.0
_INVERSE_TEMPERATURE = 15.0
_RERANKER_RANGE = 12.0

Stems = frozenset[str]
Cue = Callable[[Context, Piece], float]


class ExtraCues(nn.Module):
    """A subclass's own cues. Each is added to the logits with a weight that starts at zero."""

    def __init__(self, cues: Mapping[str, Cue]) -> None:
        super().__init__()
        self._cues = dict(cues)
        self.weights = nn.ParameterDict({name: nn.Parameter(torch.zeros(())) for name in cues})

    def forward(self, pool: Candidates, logits: Tensor) -> Tensor:
        for name, cue in self._cues.items():
            values = [float(cue(pool.context, piece)) for piece in pool.pieces]
            if not all(map(math.isfinite, values)):
                raise InputError(f"The cue {name} must give a finite number for every piece.")
            logits = logits + self.weights[name] * logits.new_tensor([*values, 0.0])
        return logits


class Cues(nn.Module):
    """A small network whose output is added to the selector's logits. It starts at zero."""

    def __init__(self, width: int, reranker: Reranker | None) -> None:
        super().__init__()
        self.hidden = nn.Linear(_PIECE_CUES + _TURN_CUES, _HIDDEN)
        self.output = nn.Parameter(torch.zeros(_HIDDEN + _PIECE_CUES))
        self.no_knowledge = nn.Parameter(torch.zeros(_TURN_CUES))
        # Directions among sentence vectors: those that people use at all, and early in a dialogue.
        self.appeal = nn.Parameter(torch.zeros(2, width))
        self.reranker = reranker
        if reranker is not None:
            self.reranker_weights = nn.Parameter(torch.zeros(1 + _TURN_CUES))

    def forward(self, pool: Candidates, logits: Tensor) -> Tensor:
        """Logits [N + 1], corrected."""
        if not pool.leaves_a_choice:
            return logits
        with in_float32(logits.device):
            turn = logits.new_tensor(_turn_cues(pool))
            indices = sent(torch.arange(len(pool.pieces)), logits.device)
            if len(indices) > _SHORTLIST:
                indices = pool.best_indices(logits, _SHORTLIST)
            cues = _CUE_SCALE * torch.cat([_by_meaning(pool, indices), _by_words(pool, indices)], 1)
            hidden = self.hidden(torch.cat([cues, turn.expand(len(cues), -1)], dim=1)).tanh()
            gains = torch.cat([hidden, cues], dim=1) @ self.output
            appeal = self.appeal[0] + turn[0] * self.appeal[1]
            gains = gains + pool.sentences[indices] @ appeal / 2
            no_knowledge = _CUE_SCALE * turn @ self.no_knowledge
            # Pieces outside the shortlist gain as little as the worst one in it.
            rest = gains.min().expand(len(pool.pieces))
            logits = logits + torch.cat([rest.index_put((indices,), gains), no_knowledge[None]])
        if self.reranker is None or not pool.turns:
            return logits
        indices = pool.best_indices(logits, _RERANKED)
        texts = [pool.pieces[index].text for index in indices.tolist()]
        fits = self.reranker(pool.turns[-1].text, texts) / _RERANKER_RANGE
        with in_float32(logits.device):
            weight = F.pad(turn, (1, 0), value=1.0) @ self.reranker_weights
            return logits.index_add(0, indices, weight * (fits - fits.mean()))


def _turn_cues(pool: Candidates) -> list[float]:
    """What all pieces share: how far the dialogue has come, and what the last message is like."""
    replies, heard = len(pool.replies), pool.turns[-1].text if pool.turns else ""
    length = math.log1p(len(_stems(heard))) / 3
    return [1 / (1 + replies), not replies, "?" in heard, length, bool(pool.context.topic)]


def _by_meaning(pool: Candidates, indices: Tensor) -> Tensor:
    """[pieces, 14]: cosines with the context, and with the knowledge of earlier replies."""
    sentences, views = pool.sentences[indices], pool.views
    titles = pool.titles[pool.title_of[indices]] @ views.T
    # For each earlier reply, how likely each piece is to be what it rested on.
    replies = pool.replies if len(pool.replies) else torch.zeros_like(views[:1])
    rested = (_INVERSE_TEMPERATURE * sentences @ replies.T).softmax(0) * bool(len(pool.replies))
    earlier_knowledge = torch.stack([rested[:, -1], rested.mean(1)]) @ sentences
    used = pool.use_cues[indices]
    parts = [sentences @ views.T, titles - titles.amax(0), sentences @ earlier_knowledge.T, used]
    return torch.cat([*parts, rested.amax(1, keepdim=True)], dim=1)


def _by_words(pool: Candidates, indices: Tensor) -> Tensor:
    """[pieces, 12]: shared words, weighted by BM25's IDF within the shortlist."""
    pieces = [pool.pieces[index] for index in on_host(indices).tolist()]
    uses = Counter(stem for piece in pieces for stem in _stems(piece.text))

    @cache
    def weight(stems: Stems) -> float:
        odds = ((len(pieces) - uses[stem] + 0.5) / (uses[stem] + 0.5) for stem in stems)
        return math.fsum(map(math.log1p, odds))

    def share(whole: Stems, other: Stems) -> float:
        return weight(whole & other) / (weight(whole) or 1)

    *rest, before, last = map(_stems, ["", "", *(turn.text for turn in pool.turns)])
    earlier, topic = Stems().union(*rest), _stems(pool.context.topic)
    replies = [_stems(turn.text) for turn in pool.turns if turn.by_bot]
    new, spent = last - before - earlier, Stems().union(*replies)
    everything = last | before | earlier | topic

    def cues(piece: Piece) -> list[float]:
        own, subject = _stems(piece.text), _stems(piece.text, _SUBJECT_WORDS)
        return [
            *(share(said, own) for said in (last, new, before, earlier, topic)),
            *(share(own, said) for said in (last, spent)),
            max((share(reply, own) for reply in replies), default=0.0),
            *(len(subject & said) / (2 * _SUBJECT_WORDS) for said in (last, everything)),
            math.log1p(len(piece.text.split())) / 4 - 0.75,
            any(map(str.isdigit, piece.text)) / 4,
        ]

    return pool.sentences.new_tensor(list(map(cues, pieces)))


@lru_cache(maxsize=2**16)
def _stems(text: str, first: int | None = None) -> Stems:
    return frozenset(content_stems(text)[:first])
