"""The dual loop of §3.4 at inference, as our default has it: the backward model ranks drafts.

The paper's own loop, which selects again by Eq. 8, is in `as_published.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from kgdg_agents.dialogue import Evidence, Example
from kgdg_agents.models.backbones.sentence_encoder import cosines
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.selector import Candidates, Selector
from kgdg_agents.models.conddl.writer import Generation, Writer
from kgdg_agents.models.decoding import Search

# In the search for the sentence behind a reply: the weight of their cosine, the cosine that no
# knowledge is given, how many sentences the backward model then reads, and its weight.
_COSINE_WEIGHT, _NO_KNOWLEDGE_COSINE, _SHORTLIST, _BACKWARD_WEIGHT = 15.0, 0.3, 8, 2.0


@dataclass
class LoopState:
    """One turn on its way through a loop, which updates it in place."""

    example: Example
    pool: Candidates
    logits: Tensor
    evidence: tuple[Evidence, ...]
    reply: Generation | None = None
    draft: Generation | None = None


def rank_drafts(writer: Writer, turns: Sequence[LoopState], search: Search, traces: bool) -> None:
    """One draft for each of the best few pieces, ranked by the prior and both likelihoods."""
    settings = writer.settings
    each = ((turn, _contenders(turn, settings)) for turn in turns)
    if not (contested := [(turn, own) for turn, own in each if len(own) > 1]):
        return
    turns, indices = zip(*contested, strict=True)
    # All best pieces come first, then all second best, because a swap exchanges neighbouring rows.
    rows = [
        (row, int(own[rank]))
        for rank in range(settings.num_drafts)
        for row, own in enumerate(indices)
        if rank < len(own)
    ]
    examples = [turns[row].example for row, _ in rows]
    pieces = [turns[row].pool.pieces[index] for row, index in rows]
    alone = [(Evidence(piece, 0.0),) for piece in pieces]
    drafts = writer.respond(examples, alone, search, traces, drafts=True)
    contexts, texts = [example.context for example in examples], [d.text for d in drafts]
    backward = writer.knowledge_likelihoods(contexts, texts, pieces)
    backward = torch.stack(writer.swap("backward", list(backward)))
    forward = backward.new_tensor([draft.likelihood for draft in drafts])
    gains = settings.forward_factor * forward + settings.backward_factor * backward

    for row, turn in enumerate(turns):
        own = [index for index, (owner, _) in enumerate(rows) if owner == row]
        turn.draft = replace(drafts[own[0]], evidence=turn.evidence[:1])
        turn.logits = _reranked(turn.logits, indices[row], gains[own])
        turn.evidence = turn.pool.choose(turn.logits, settings.num_evidence)
        chosen = [item.piece for item in turn.evidence]
        if settings.num_samples == 1:  # The winning draft is the reply.
            written = (drafts[index] for index in own if drafts[index].pieces == chosen)
            turn.reply = next((replace(d, evidence=turn.evidence) for d in written), None)


def _contenders(turn: LoopState, settings: Settings) -> Tensor:
    """A piece that is much less likely than the best seldom wins, and its draft would cost time."""
    indices = turn.pool.best_indices(turn.logits, settings.num_drafts if turn.evidence else 0)
    logits = turn.logits[indices]
    return indices[logits >= logits[:1] + math.log(settings.draft_ratio)]


def _reranked(logits: Tensor, indices: Tensor, gains: Tensor) -> Tensor:
    """The pieces at these indices share the probability that they had, in new proportions."""
    before = logits[indices]
    return logits.index_put((indices,), (before + gains).log_softmax(0) + before.logsumexp(0))


def write_missing(
    writer: Writer, turns: Sequence[LoopState], search: Search | None, traces: bool
) -> None:
    """Gives a reply to each turn that has none."""
    missing = [turn for turn in turns if turn.reply is None]
    examples, evidence = [t.example for t in missing], [t.evidence for t in missing]
    replies = writer.respond(examples, evidence, search, traces)
    for turn, reply in zip(missing, replies, strict=True):
        turn.reply = reply


def source_logits(writer: Writer, selector: Selector, pool: Candidates, reply: str) -> Tensor:
    """Logits [N + 1] for the piece behind a person's reply, for the backward agent."""
    closeness = cosines(pool.sentences, selector.encoder([reply])[0])
    closeness = F.pad(closeness, (0, 1), value=_NO_KNOWLEDGE_COSINE)
    logits = selector.prior(pool) / 2 + _COSINE_WEIGHT * closeness
    indices = pool.best_indices(logits, _SHORTLIST)
    if not (pieces := [pool.pieces[index] for index in indices.tolist()]):
        return logits
    count = len(pieces)
    likelihoods = writer.knowledge_likelihoods([pool.context] * count, [reply] * count, pieces)
    return _reranked(logits, indices, _BACKWARD_WEIGHT * likelihoods)
