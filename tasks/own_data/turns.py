"""A list of turns: texts, objects or pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kgdg_agents.agents.messages import SILENCE
from kgdg_agents.files.fields import Schema, is_blank
from kgdg_agents.files.text import Place

from .advice import without_text
from .transcripts import Reader, TranscriptTurn

_NOTHING_SAID = {SILENCE.casefold(), "none", "null", "nan"}


def listed_turns(
    items: list[Any], schema: Schema, place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    for number, item in enumerate(items, 1):
        yield from turns_of(item, schema, place.at(f"turn {number}"), reader, opens=number == 1)


def turns_of(
    item: Any, schema: Schema, place: Place, reader: Reader, opens: bool
) -> Iterator[TranscriptTurn]:
    """What one item of a list holds: a turn, a pair of turns, or none if it only calls a tool."""
    if isinstance(item, list):
        yield from _pair(item, place, reader, opens)
    elif not isinstance(item, dict):
        yield reader.turn({"text": item}, place)
    elif "text" in (fields := reader.fields(schema, item, place)):
        yield from _with_tools(fields, place, reader)
    elif not fields.get("tool_calls"):
        raise place.at("text").error(without_text(item, schema, reader.names))


def _with_tools(fields: dict[str, Any], place: Place, reader: Reader) -> Iterator[TranscriptTurn]:
    """Some APIs give the calls and results of tools as parts of a turn's content."""
    parts = fields["text"]
    if not (isinstance(parts, list) and parts):
        yield reader.turn(fields, place)
        return
    said = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind == "tool_result" and part.get("content"):
            yield reader.turn({"speaker": "tool", "text": part["content"]}, place)
        elif kind not in ("tool_use", "tool_result"):
            said.append(part)
    if said:
        yield reader.turn(fields | {"text": said}, place)


def _pair(pair: list[Any], place: Place, reader: Reader, opens: bool) -> Iterator[TranscriptTurn]:
    if len(pair) != 2 or any(isinstance(part, list | dict) for part in pair):
        raise place.error(
            "the turn is a list, but no pair of texts. "
            "Give each turn as a text or an object, or give [question, reply]."
        )
    question, reply = pair
    if opens and str(question).replace(" ", "").casefold() in _NOTHING_SAID:
        reader.notes.add(place, f"an opening {question!r} is read as: the bot speaks first.")
    elif not is_blank(question):
        yield replace(reader.turn({"text": question}, place), by_bot=False)
    if not is_blank(reply):
        yield replace(reader.turn({"text": reply}, place), by_bot=True)
