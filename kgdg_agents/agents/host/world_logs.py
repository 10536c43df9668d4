"""Reads the turns of a ParlAI world log, whichever agent and teacher wrote it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kgdg_agents.agents.host.answers import read_answer
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.dialogue import Context
from kgdg_agents.errors import InputError
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.text import Place
from kgdg_agents.metrics.scorer import Answer
from kgdg_agents.metrics.statistics import Mean

LOG_AGAIN = "Write it with `parlai eval_model --world-logs FILE.jsonl`"


@dataclass(frozen=True)
class LoggedTurn:
    place: Place
    # Counts the log's episodes.
    episode: int
    # Only our teachers give one.
    example_id: str | None
    context: Context
    answer: Answer
    # Over the reference's tokens, from an agent that scores them.
    loss: Mean | None
    # The reply's own fields.
    reply: Mapping[str, Any]


def logged_turns(path: Path) -> Iterator[LoggedTurn]:
    for number, (place, episode) in enumerate(json_values(path, "world log")):
        conversation = Conversation((), size=-1)
        for message, reply in _exchanges(episode, place):
            try:
                conversation.update_history(message)
                context = conversation.context()
                answer = read_answer(message, context.pool, reply)
            except InputError as error:
                raise place.error(str(error)) from error
            if not answer.references:
                raise place.error(f"a turn has no `eval_labels`. {LOG_AGAIN}, with all fields.")
            conversation.add_reply(answer.references[0])
            name = None if message.get("example_id") is None else str(message["example_id"])
            yield LoggedTurn(place, number, name, context, answer, _loss(reply), reply)


def _loss(reply: Mapping[str, Any]) -> Mean | None:
    match reply.get("metrics"):
        case {"ppl": _, "loss": float(mean), "llen": float(length) | int(length)}:
            # ParlAI gives the length before any cut.
            tokens = round(length - reply["metrics"].get("ltrunclen", 0))
            return Mean(mean * tokens, tokens) if tokens > 0 else None
    return None


def _exchanges(episode: Any, place: Place) -> list[list[dict[str, Any]]]:
    match episode:
        case {"dialog": [_, *_] as exchanges} if all(map(_is_exchange, exchanges)):
            return list(exchanges)
    raise place.error(f"this is no world log: it has no `dialog` of message pairs. {LOG_AGAIN}.")


def _is_exchange(exchange: object) -> bool:
    return isinstance(exchange, list) and [*map(type, exchange)] == [dict, dict]
