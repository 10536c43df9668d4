"""Records that are saved column by column, as lists or objects that run in parallel."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgdg_agents.files.text import Place

from .names import Names, listed
from .transcripts import Record

# The rest, such as the knowledge, is for the whole conversation.
_OF_ONE_REPLY = ("gold", "answerable", "weight")


def transposed(columns: Mapping[str, Any], place: Place) -> list[dict[str, Any]]:
    """A record for each position in the lists."""
    lists = {name: value for name, value in columns.items() if isinstance(value, list)}
    if len(set(map(len, lists.values()))) != 1:
        raise place.error(
            f"{listed(lists or columns)} are read as columns, but are not lists of one length. "
            "Give each an item for every turn."
        )
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def table_rows(whole: dict[str, Any], place: Place, names: Names) -> list[dict[str, Any]]:
    """The rows of pandas' `to_json()` or of `Dataset.to_dict()`. Empty for any other object."""
    columns = list(whole.values())
    if columns and all(isinstance(each, dict) for each in columns):
        index = columns[0].keys()
        if all(map(str.isdecimal, index)) and all(each.keys() == index for each in columns):
            return [{name: column[key] for name, column in whole.items()} for key in index]
    are_lists = all(isinstance(each, list) and len(each) == len(columns[0]) > 1 for each in columns)
    return transposed(whole, place) if are_lists and _are_columns(whole, names) else []


def _are_columns(lists: dict[str, list[Any]], names: Names) -> bool:
    """The lists of a single dialogue or exchange may have one length by chance."""
    first = {name: column[0] for name, column in lists.items()}
    dialogue, exchange = names.other_dialogue.glance(first), names.exchange.glance(first)
    if isinstance(turns := dialogue.get("turns"), list):
        return "id" in dialogue or len(turns) != 2 or isinstance(turns[0], dict)
    if "question" in exchange:
        return not isinstance(exchange["question"], dict)
    if "history" in exchange:
        return isinstance(exchange["history"], list)
    return turns is None and ("reply" in exchange or "text" in names.row.glance(first))


def are_parallel(records: Sequence[Record]) -> bool:
    """Whether lists of questions go with lists of replies, and are no histories.

    Most records must agree, since a history may have as many turns as its reply has references.
    """
    votes = [
        any(isinstance(each, list) and len(each) == len(asked) for each in _replies(fields))
        for _, fields in records
        if isinstance(asked := fields.get("question"), list) and len(asked) > 1
        if all(isinstance(question, str) for question in asked)
    ]
    return 2 * sum(votes) > len(votes)


def _replies(fields: Mapping[str, Any]) -> list[Any]:
    reply = fields.get("reply")
    return list(reply.values()) if isinstance(reply, dict) else [reply]


def one_by_one(place: Place, fields: dict[str, Any]) -> list[Record]:
    """The exchanges of a record whose questions and replies run in parallel."""
    if isinstance(fields.get("reply"), dict):
        fields = fields | {"reply": transposed(fields["reply"], place.at("reply"))}
    own = {name: fields[name] for name in ("question", "reply", *_OF_ONE_REPLY) if name in fields}
    rows = transposed(own, place)
    shared = {name: value for name, value in fields.items() if name != "turn"}
    return [(place.at(f"turn {number}"), shared | row) for number, row in enumerate(rows, 1)]
