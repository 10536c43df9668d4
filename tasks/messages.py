"""The one message shape of our teachers. `docs/data.md` describes its fields."""

from collections.abc import Sequence
from typing import Any

from parlai.core.message import Message

from kgdg_agents.agents.messages import SILENCE
from kgdg_agents.dialogue import Piece

from .episodes import Episode, Utterance


def message_for(episode: Episode, number: int, knowledge_in_text: str) -> Message:
    """Asks for the episode's reply of that number, with all that was said since the last one."""
    replies = episode.replies()
    index, start = replies[number], replies[number - 1] + 1 if number else 0
    reply = episode.turns[index]
    pool = reply.pool + episode.common_pool

    shown: Sequence[Piece] = ()
    if knowledge_in_text == "gold":
        shown = reply.gold or ()
    elif knowledge_in_text == "pool" and (not start or episode.turns[start - 1].pool != reply.pool):
        shown = pool
    lines = [(_titled(piece), {"speaker": None}) for piece in shown]
    heard = [(turn.text, _about(turn, reply, episode)) for turn in episode.turns[start:index]]
    # ParlAI's agents pass over a message with no text.
    lines += heard if any(text for text, _ in heard) else [(SILENCE, {"speaker": None})]

    message = Message(
        text="\n".join(text for text, _ in lines),
        text_lines=[about for _, about in lines],
        labels=(reply.text, *reply.other_references),
        knowledge=_fields(pool),
        example_id=f"{episode.dialogue_id}/{index + 1}",
        episode_done=number == len(replies) - 1,
    )
    if reply.gold is not None:
        message["gold"] = _fields(reply.gold)
    if reply.answerable is not None:
        message["answerable"] = reply.answerable
    known = {
        "gold_passage": reply.gold_passage,
        "chosen_topic": episode.topic,
        "label_candidates": reply.candidates,
        "placeholder_label": reply.is_placeholder,
        "subset": reply.subset,
    }
    message.update({field: value for field, value in known.items() if value})
    return message


def _about(turn: Utterance, reply: Utterance, episode: Episode) -> dict[str, Any]:
    about: dict[str, Any] = {"speaker": "bot" if turn.by_bot else "partner"}
    if turn.pool != reply.pool:
        about["knowledge"] = _fields(turn.pool + episode.common_pool)
    return about


def _fields(pieces: Sequence[Piece]) -> list[dict[str, str]]:
    given = ({"text": p.text, "title": p.title, "source": p.source} for p in pieces)
    return [{name: value for name, value in fields.items() if value} for fields in given]


def _titled(piece: Piece) -> str:
    text = " ".join(piece.text.split())  # Code has line breaks, and a line is one turn.
    return f"{piece.title}: {text}" if piece.title else text
