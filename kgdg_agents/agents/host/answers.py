"""Reads a reply, with all that its turn's message knows, for scoring."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgdg_agents.agents.messages import read_evidence, read_gold, read_labels
from kgdg_agents.dialogue import Piece
from kgdg_agents.metrics.scorer import Answer


def read_answer(
    message: Mapping[str, Any], pool: Sequence[Piece], reply: Mapping[str, Any]
) -> Answer:
    gold = read_gold(message, pool)
    gold_text = message.get("gold_passage") or message.get("checked_sentence")
    if gold_text is None and gold is not None:
        gold_text = " ".join(dict.fromkeys(piece.text for piece in gold))
    evidence = read_evidence(reply)
    return Answer(reply.get("text"), read_labels(message), pool, evidence, gold, gold_text)
