"""Reads a reply, with all that its turn's message knows, for scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kgdg_agents.agents.messages import read_evidence, read_gold, read_labels
from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.metrics.declining import declines
from kgdg_agents.metrics.scorer import Answer

# The fields of a reply that are scored.
REPLY_FIELDS = ("text", "evidence", "ranking", "text_candidates", "declined", "origin")


def read_answer(
    message: Mapping[str, Any], pool: Sequence[Piece], reply: Mapping[str, Any]
) -> Answer:
    return with_reply(read_turn(message, pool), reply)


def read_turn(message: Mapping[str, Any], pool: Sequence[Piece]) -> Answer:
    """What the scorer needs of a teacher's message. The reply is added later."""
    gold = read_gold(message, pool)
    gold_text = message.get("gold_passage") or message.get("checked_sentence")
    if gold_text is None and gold is not None:
        gold_text = " ".join(dict.fromkeys(piece.text for piece in gold))
    return Answer(
        None,
        read_labels(message),
        pool,
        gold=gold,
        gold_text=gold_text,
        answerable=_truth(message, "answerable"),
        has_placeholder=bool(message.get("placeholder_label")),
    )


def with_reply(turn: Answer, reply: Mapping[str, Any]) -> Answer:
    text = reply["text"] if isinstance(reply.get("text"), str) else None
    declined = _truth(reply, "declined")
    if declined is None:
        declined = reply.get("origin") == "fallback" or declines(text or "")
    return replace(
        turn,
        text=text,
        evidence=read_evidence(reply),
        ranking=_ranking(reply.get("ranking"), turn.pool),
        candidate=next(map(str, reply.get("text_candidates") or ()), None),
        declined=declined,
    )


def _truth(message: Mapping[str, Any], field: str) -> bool | None:
    if not isinstance(value := message.get(field), bool | None):
        raise InputError(f"`{field}` is {value!r:.80}. Give true or false.")
    return value


def _ranking(indices: object, pool: Sequence[Piece]) -> list[Piece] | None:
    if indices is None:
        return None
    if isinstance(indices, list | tuple) and all(
        isinstance(index, int) and 0 <= index < len(pool) for index in indices
    ):
        return [pool[index] for index in indices]
    raise InputError(
        f"`ranking` is {indices!r:.80}. Give a list of positions, from 0, in the turn's "
        f"{len(pool)} pieces of knowledge."
    )
