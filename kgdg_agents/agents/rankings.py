"""The two rankings that a reply can carry: of its turn's pool, and of its candidates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kgdg_agents.agents.messages import clean
from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.models.losses import Loss

CandidateLosses = Callable[[Context, Sequence[Piece], Sequence[str]], Loss]


def add_pool_ranking(reply: dict[str, Any], message: Mapping[str, Any], is_unranked: bool) -> None:
    """Turns the model's `ranked_pieces` into places in the pool, if it chose from all of it."""
    pieces = reply.pop("ranked_pieces", None)
    pool = message["pool"]
    if pieces is None or is_unranked or "eval_labels" not in message:
        return
    if "request" not in message or set(pieces) == set(pool):
        first_places = {piece: place for place, piece in reversed(list(enumerate(pool)))}
        reply["ranking"] = [first_places[piece] for piece in pieces]


def add_candidate_ranking(
    reply: dict[str, Any], message: Mapping[str, Any], losses_of: CandidateLosses
) -> None:
    """Adds the fields that ParlAI's generators give under --rank-candidates."""
    # Corpora put the label last, so neither a tie nor a rounding error may depend on the order.
    # Going by length saves padding.
    candidates = sorted(message.get("label_candidates") or (), key=lambda text: (len(text), text))
    if not candidates:
        return
    evidence = [field.evidence().piece for field in reply.get("evidence") or ()]
    losses = losses_of(message["example"].context, evidence, list(map(clean, candidates)))
    best_first = sorted(zip((losses.total / losses.count).tolist(), candidates, strict=True))
    reply["text_candidates"] = [text for _, text in best_first]
    reply["cand_scores"] = [loss for loss, _ in best_first]
