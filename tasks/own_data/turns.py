"""The lists inside a record: of turns (texts, objects or pairs), and of retrieved passages."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kgdg_agents.agents.messages import SILENCE
from kgdg_agents.files.fields import Schema, is_blank
from kgdg_agents.files.knowledge import LONG_PIECE
from kgdg_agents.files.stable.documents import split_document
from kgdg_agents.files.text import Place

from .names import found
from .transcripts import Reader, TranscriptTurn, is_reasoning

_NOTHING_SAID = {SILENCE.casefold(), "none", "null", "nan"}
_PASSAGE = Schema(
    text="content passage body",
    sentences="",
    id="",
    title="heading",
    source="document_id doc_id url",
)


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
        remedy = "Fill it in, or remove the turn." if "text" in schema.glance(item) else found(item)
        raise place.at("text").error(f"the turn has no text. {remedy}")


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
        elif kind not in ("tool_use", "tool_result") and not (
            is_reasoning(part) and "text" not in part
        ):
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


def in_sentences(knowledge: Any) -> Any:
    """The same knowledge, with the long items of a list split."""
    if not isinstance(knowledge, list):
        return knowledge
    return [piece for item in knowledge for piece in _pieces(item)]


def _pieces(item: Any) -> Iterator[Any]:
    fields = _PASSAGE.glance(item) if isinstance(item, dict) else {"text": item}
    text, sentences = fields.pop("text", None), fields.pop("sentences", None)
    # Gold may name an id, which then has to stay one piece.
    if "id" in fields or not (text or sentences):
        yield item
    elif sentences and isinstance(sentences, list):
        yield from (fields | {"text": sentence} for sentence in sentences)
    elif isinstance(text, str) and text.count(" ") >= LONG_PIECE:
        yield from (fields | {"text": piece.text} for _, piece in split_document(text))
    else:
        yield fields | {"text": text}
