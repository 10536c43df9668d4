"""Reads the turns of a ParlAI world log, whichever agent and teacher wrote it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kgdg_agents.agents.host.answers import read_answer
from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.dialogue import Context
from kgdg_agents.errors import InputError
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.text import Place
from kgdg_agents.files.writing import replacing
from kgdg_agents.metrics.scorer import Answer
from kgdg_agents.metrics.statistics import ReferenceLoss

LOG_AGAIN = "Write it with `parlai eval_model --world-logs FILE.jsonl`"
_LARGE = ("knowledge", "gold_passage")
# Names the fields that a message leaves out, as they are those of the message before.
_AS_BEFORE = "as_before"


@dataclass(frozen=True)
class LoggedTurn:
    place: Place
    # Counts the log's episodes.
    episode: int
    # Only our teachers give one.
    example_id: str | None
    context: Context
    answer: Answer
    # A smaller test set that has this turn too, or empty.
    subset: str
    # The reply's own fields.
    reply: Mapping[str, Any]


def logged_turns(path: Path) -> Iterator[LoggedTurn]:
    return turns_of(json_values(path, "world log"))


def turns_of(episodes: Iterable[tuple[Place, Any]]) -> Iterator[LoggedTurn]:
    for number, (place, episode) in enumerate(episodes):
        conversation, passage = Conversation((), size=-1), None
        # A `Conversation` keeps its pool until another comes, so a repeated pool is not read again.
        # That saves most of the time and memory.
        for message, reply in _without_repeats(_exchanges(episode, place)):
            if "gold_passage" in message.get(_AS_BEFORE, ()):
                message["gold_passage"] = passage
            passage = message.get("gold_passage")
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
            answer, subset = replace(answer, loss=_loss(reply)), str(message.get("subset") or "")
            yield LoggedTurn(place, number, name, context, answer, subset, reply)


def compact(path: Path) -> None:
    """Rewrites a log without the knowledge that a turn repeats, which is most of its size."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for place, episode in json_values(path, "world log"):
            dialog = list(_without_repeats(_exchanges(episode, place)))
            file.write(json.dumps(episode | {"dialog": dialog}) + "\n")


def _without_repeats(exchanges: list[list[dict[str, Any]]]) -> Iterator[list[dict[str, Any]]]:
    """Applies only to our teachers, since others' pools are made of more than these fields."""
    last: dict[str, Any] = {}
    for message, reply in exchanges:
        same = [name for name in _LARGE if message.get(name) and message[name] == last.get(name)]
        last = message if "text_lines" in message else {}
        kept = {name: value for name, value in message.items() if name not in same}
        yield [kept | {_AS_BEFORE: [*message.get(_AS_BEFORE, ()), *same]} if same else kept, reply]


def _loss(reply: Mapping[str, Any]) -> ReferenceLoss | None:
    match reply.get("metrics"):
        case {"ppl": _, "loss": float(mean), "llen": float(length) | int(length)}:
            # ParlAI gives the length before any cut.
            cut = reply["metrics"].get("ltrunclen", 0)
            tokens = round(length - cut)
            return ReferenceLoss(mean * tokens, tokens, cut > 0) if tokens > 0 else None
    return None


def _exchanges(episode: Any, place: Place) -> list[list[dict[str, Any]]]:
    match episode:
        case {"dialog": [_, *_] as exchanges} if all(map(_is_exchange, exchanges)):
            return list(exchanges)
    raise place.error(f"this is no world log: it has no `dialog` of message pairs. {LOG_AGAIN}.")


def _is_exchange(exchange: object) -> bool:
    return isinstance(exchange, list) and [*map(type, exchange)] == [dict, dict]
