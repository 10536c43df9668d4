"""Records that hold a whole dialogue each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kgdg_agents.files.fields import is_blank
from kgdg_agents.files.text import Place

from .columns import transposed
from .exchanges import conversation_of, is_exchange
from .names import unknown_layout
from .scripts import script_turns
from .transcripts import Reader, Transcript, TranscriptTurn, text_of
from .turns import in_sentences, listed_turns, turns_of


def from_dialogue(value: Any, place: Place, reader: Reader) -> Iterator[Transcript]:
    """`value` is a record with `turns`, or the turns alone."""
    names = reader.names
    is_record = isinstance(value, dict)
    if _opens_with_a_turn(
        names.dialogue.glance(value).get("turns") if is_record else value, reader
    ):
        fields = reader.fields(names.dialogue, value, place) if is_record else {"turns": value}
        transcript = _about(fields, place, reader)
        transcript.turns += listed_turns(fields["turns"], names.turn, place, reader)
        yield transcript
        return
    fields = reader.fields(names.other_dialogue, value, place) if is_record else {"turns": value}
    if isinstance(fields.get("turns"), dict):
        fields["turns"] = transposed(fields["turns"], place.at("turns"))
    turns = fields.get("turns")
    if not (turns and isinstance(turns, list | str)):
        raise place.at("turns").error(unknown_layout(value if is_record else []))
    yield from from_fields(fields, place, reader)


def from_fields(fields: dict[str, Any], place: Place, reader: Reader) -> Iterator[Transcript]:
    """The turns are a script, or a list of pairs, of exchanges or of turns under other names."""
    turns, names = fields.get("turns", ""), reader.names
    beside = fields.pop("knowledge") if _is_beside(fields.get("knowledge"), turns) else None
    if "knowledge" in fields:
        fields["knowledge"] = in_sentences(fields["knowledge"])
    transcript = _about(fields, place, reader)
    if isinstance(turns, str):
        transcript.turns += script_turns(turns, place, reader)
    elif all(isinstance(item, dict) and is_exchange(names.exchange.glance(item)) for item in turns):
        places = [place.at(f"turn {number}") for number in range(1, len(turns) + 1)]
        own = (
            [{"knowledge": in_sentences(each)} for each in beside] if beside else [{}] * len(turns)
        )
        records = [
            (at, knowledge | reader.fields(names.exchange, item, at))
            for at, knowledge, item in zip(places, own, turns, strict=True)
        ]
        yield from conversation_of(records, transcript, reader)
        return
    elif beside:
        transcript.turns += _with_knowledge(turns, beside, place, reader)
    else:
        transcript.turns += listed_turns(turns, names.other_turn, place, reader)
    yield transcript


def _opens_with_a_turn(turns: object, reader: Reader) -> bool:
    if not (isinstance(turns, list) and turns):
        return False
    if isinstance(turns[0], dict):
        return not is_blank(reader.names.turn.glance(turns[0]).get("text"))
    return not isinstance(turns[0], list)


def _about(fields: dict[str, Any], place: Place, reader: Reader) -> Transcript:
    name, topic = text_of(fields, "id", place), text_of(fields, "topic", place)
    knowledge = reader.knowledge(fields, place)
    return Transcript(place, name, topic, knowledge, unread=fields.get("unread", {}))


def _is_beside(knowledge: object, turns: object) -> bool:
    """Whether there is a list of knowledge for each item of `turns`."""
    if not (isinstance(knowledge, list) and isinstance(turns, list)):
        return False
    return len(knowledge) == len(turns) and all(isinstance(each, list) for each in knowledge)


def _with_knowledge(
    items: list[Any], beside: list[list[Any]], place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    for number, (item, own) in enumerate(zip(items, beside, strict=True), 1):
        at_turn = place.at(f"turn {number}")
        knowledge = reader.knowledge({"knowledge": in_sentences(own)}, at_turn)
        for turn in turns_of(item, reader.names.other_turn, at_turn, reader, opens=number == 1):
            yield replace(turn, knowledge=turn.knowledge or knowledge)
