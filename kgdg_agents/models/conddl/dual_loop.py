"""How the backward model takes part in selection (§3.4). Each loop gives replies and logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kgdg_agents.dialogue import Evidence, Example
from kgdg_agents.models.conddl.candidates import Candidates
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.replies import Reply
from kgdg_agents.models.conddl.selector import Selector, Stage
from kgdg_agents.models.conddl.writer import Writer
from kgdg_agents.models.decoding import Search


@dataclass
class Turn:
    """One example on its way through a loop."""

    example: Example
    pool: Candidates
    logits: Tensor
    evidence: tuple[Evidence, ...]
    reply: Reply | None = None
    draft: Reply | None = None


def write_missing(
    writer: Writer, turns: Sequence[Turn], search: Search | None, traces: bool
) -> None:
    missing = [turn for turn in turns if turn.reply is None]
    examples, evidence = [t.example for t in missing], [t.evidence for t in missing]
    for turn, reply in zip(
        missing, writer.respond(examples, evidence, search, traces), strict=True
    ):
        turn.reply = reply


def rank_drafts(writer: Writer, turns: Sequence[Turn], search: Search, traces: bool) -> None:
    """One draft for each of the best few pieces, ranked by the prior and both likelihoods."""
    settings = writer.settings
    each = ((turn, _contenders(turn, settings)) for turn in turns)
    if not (contested := [(turn, own) for turn, own in each if len(own) > 1]):
        return
    turns, places = zip(*contested, strict=True)
    # Rank by rank, so that neighbouring rows are of different turns.
    rows = [
        (row, int(own[rank]))
        for rank in range(settings.num_drafts)
        for row, own in enumerate(places)
        if rank < len(own)
    ]
    examples = [turns[row].example for row, _ in rows]
    pieces = [turns[row].pool.pieces[place] for row, place in rows]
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
        turn.logits = reranked(turn.logits, places[row], gains[own])
        turn.evidence = turn.pool.choose(turn.logits, settings.num_evidence)
        chosen = [item.piece for item in turn.evidence]
        if settings.num_samples == 1:
            written = (drafts[index] for index in own if drafts[index].pieces == chosen)
            turn.reply = next((replace(d, evidence=turn.evidence) for d in written), None)


def _contenders(turn: Turn, settings: Settings) -> Tensor:
    """A piece that is much less likely than the best seldom wins, and its draft would cost time."""
    places = turn.pool.best_places(turn.logits, settings.num_drafts if turn.evidence else 0)
    logits = turn.logits[places]
    return places[logits >= logits[:1] + math.log(settings.draft_ratio)]


def reranked(logits: Tensor, places: Tensor, gains: Tensor) -> Tensor:
    """The pieces at these places share the probability that they had, in new proportions."""
    before = logits[places]
    return logits.index_put((places,), (before + gains).log_softmax(0) + before.logsumexp(0))


def reselect_by_vector(
    writer: Writer, selector: Selector, turns: Sequence[Turn], search: Search, traces: bool
) -> None:
    """Eq. 8 with the vector that the backward model makes of one draft."""
    unsettled = [turn for turn in turns if turn.pool.leaves_a_choice]
    if not unsettled:
        return
    write_missing(writer, turns, search, traces)
    for turn in unsettled:
        turn.draft = turn.reply
    for _ in range(writer.settings.dual_iterations):
        if not unsettled:
            break
        drafts = [turn.reply for turn in unsettled if turn.reply]
        contexts, texts = [turn.example.context for turn in unsettled], [d.text for d in drafts]
        _, summaries = writer.generate_knowledge(contexts, texts, None)
        for turn, draft, summary in zip(unsettled, drafts, summaries, strict=True):
            turn.logits = selector.posterior(turn.pool, Stage.DRAFT, draft.text, summary)
            turn.evidence = turn.pool.choose(turn.logits, writer.settings.num_evidence)
            # Noise is seeded by the source, so the same selection would give the same reply again.
            kept = replace(draft, evidence=turn.evidence)
            turn.reply = kept if kept.pieces == draft.pieces else None
        unsettled = [turn for turn in unsettled if turn.reply is None]
        write_missing(writer, unsettled, search, traces)
