"""The turns inside one record: a list of texts, objects or pairs, or a script of `Name:` lines."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kgdg_agents.agents.messages import SILENCE
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, as_text, is_blank, plain_name
from kgdg_agents.files.knowledge import LONG_PIECE, Knowledge, read_knowledge
from kgdg_agents.files.stable.documents import split_document
from kgdg_agents.files.text import Notes, Place, tidy

from .fields import (
    BOTS,
    NOTE_KINDS,
    PARTNERS,
    SILENT_ROLES,
    Names,
    found,
    text_of,
    to_ignore,
    verdict,
)

_NOTHING_SAID = {SILENCE.casefold(), "none", "null", "nan"}
_PASSAGE = Schema(
    text="content passage body",
    sentences="",
    id="",
    title="heading",
    source="document_id doc_id url",
)
# Up to three words and a colon, perhaps in Markdown's emphasis. `12:30` and `http://` are not.
_LABEL = re.compile(r"[\s*_>-]*(\w[\w.'-]{0,29}(?: [\w.'-]{1,30}){0,2})[ *_]*:(?![\d/])[\s*_]*")
_STAGE_DIRECTION = re.compile(r"\(.*\)|\[.*\]")
_ASIDE = re.compile(r"note|nb|ps|tip|hint|warning|example|source|(step|option)\d+")


@dataclass(slots=True)
class TranscriptTurn:
    place: Place
    text: str
    speaker: str = ""
    knowledge: Knowledge | None = None
    gold: Any = None
    # None, unless the layout of the record settles it.
    by_bot: bool | None = None
    is_history: bool = False
    is_rejected: bool = False
    candidates: tuple[str, ...] = ()
    other_references: tuple[str, ...] = ()
    answerable: bool | None = None
    # A record may give several turns. The last has its number, and the fields that no schema knows.
    ends_record: bool = False
    position: float | None = None
    unread: Mapping[str, Any] = field(default_factory=dict)
    # What the dialogue's fingerprint reads, where that is not `text`.
    hashed_text: str | None = None


@dataclass(slots=True)
class Transcript:
    """A dialogue as the file gives it, before it is settled who the bot is."""

    place: Place
    id: str = ""
    topic: str = ""
    knowledge: Knowledge | None = None
    unread: Mapping[str, Any] = field(default_factory=dict)
    turns: list[TranscriptTurn] = field(default_factory=list)
    # The turns before any is moved or left out. The split rests on these.
    as_filed: tuple[TranscriptTurn, ...] = ()
    # Shared by records that the file says are of one conversation.
    conversation: Hashable = None
    # Given if the file itself says train, valid or test.
    fold: str = ""

    def scopes(self) -> "list[Transcript | TranscriptTurn]":
        """All that a field may be about."""
        return [self, *self.turns]

    def units(self) -> list[list[TranscriptTurn]]:
        """The turns of each record, which are moved or left out together."""
        units: list[list[TranscriptTurn]] = [[]]
        for turn in self.turns:
            units[-1].append(turn)
            if turn.ends_record:
                units.append([])
        return list(filter(None, units))


@dataclass(frozen=True, slots=True)
class Reader:
    """Reads the parts that all layouts have, and keeps what is judged at the end of a file."""

    names: Names
    notes: Notes
    # Names that are known to be speakers, wherever a text has them.
    speakers: frozenset[str]
    # Where each field that no schema knows first stands, and those that had a use after all.
    unknown: dict[str, tuple[Place, Schema]] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    # The lines of scripts that name no speaker, each with the `Word:` that opens it, if any.
    further_lines: list[tuple[Place, str]] = field(default_factory=list)

    def fields(self, schema: Schema, record: Mapping[str, Any], place: Place) -> dict[str, Any]:
        """The fields that have a value, and under "unread" those that the schema does not know."""
        self.names.seen.update(dict.fromkeys(record))
        names = self.names.kept(record)
        known = {names[i]: field for field, i in schema.layout(names, place, Notes()).items()}
        fields: dict[str, Any] = {"unread": {}}
        for name in names:
            if name not in known:
                self.unknown.setdefault(name, (place, schema))
            if not is_blank(value := record[name]):
                (fields if name in known else fields["unread"])[known.get(name, name)] = value
        return fields

    def use(self, name: str, place: Place, note: str) -> None:
        """Says what an unknown field was taken for."""
        self.used.add(name)
        self.notes.add(place, note)

    def knowledge(self, fields: Mapping[str, Any], place: Place) -> Knowledge | None:
        if "knowledge" not in fields:
            return None
        return read_knowledge(fields["knowledge"], place.at("knowledge"), self.notes)

    def turn(
        self, fields: Mapping[str, Any], place: Place, by_bot: bool | None = None
    ) -> TranscriptTurn:
        value = said = fields.get("text", "")
        if isinstance(value, list):  # Chat APIs give `content` as parts.
            said = _joined([part for part in value if not is_reasoning(part)], place)
            value = _joined(value, place)
        if not as_text(value, place.at("text")):
            raise place.at("text").error("the turn has no text. Fill it in, or remove the turn.")
        weight = str(fields.get("weight", 1)).casefold()
        weight = "1" if weight == "nan" else weight  # A gap in a table of numbers.
        if verdict(weight) is None:
            raise place.at("weight").error(
                f"{weight!r:.60} is no weight. Give 1 to learn a reply, and 0 not to. "
                + to_ignore(self.names.given.get("weight", "weight"))
            )
        if verdict(weight, is_strict=True) is None:
            self.notes.add(place.at("weight"), "any weight above 0 is read as 1.")
        return TranscriptTurn(
            place,
            str(said),  # Line breaks stay for now, since a system message is read as a document.
            text_of(fields, "speaker", place).casefold(),
            self.knowledge(fields, place),
            fields.get("gold"),
            by_bot,
            is_history=not verdict(weight),
            ends_record="unread" in fields,
            position=fields.get("position"),
            unread=fields.get("unread", {}),
            hashed_text=None if said == value else value,
        )


def is_reasoning(part: Any) -> bool:
    kinds = ("thinking", "redacted_thinking", "reasoning")
    return isinstance(part, dict) and (part.get("type") in kinds or part.get("thought") is True)


def _joined(parts: list[Any], place: Place) -> str:
    texts = (part.get("text", part) if isinstance(part, dict) else part for part in parts)
    return "\n".join(as_text(text, place.at("text")) for text in texts)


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


def listed_turns(
    items: list[Any], schema: Schema, place: Place, reader: Reader, beside: Sequence[Any] = ()
) -> Iterator[TranscriptTurn]:
    """An item is a text, an object or a pair. `beside` has the knowledge of each, if any."""
    for index, item in enumerate(items):
        at = place.at(f"turn {index + 1}")
        knowledge = reader.knowledge(beside[index], at) if beside else None
        if isinstance(item, list):
            turns = _pair(item, at, reader, opens=index == 0)
        elif isinstance(item, dict):
            turns = _message(item, schema, at, reader)
        else:
            turns = iter([reader.turn({"text": item}, at)])
        for turn in turns:
            turn.knowledge = turn.knowledge or knowledge
            yield turn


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
        yield reader.turn({"text": question}, place, by_bot=False)
    if not is_blank(reply):
        yield reader.turn({"text": reply}, place, by_bot=True)


def _message(
    item: dict[str, Any], schema: Schema, place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    """A call of a tool gives no turn. Some APIs give calls and results as parts of the content."""
    fields = reader.fields(schema, item, place)
    if "text" not in fields:
        if fields.get("tool_calls"):
            return
        remedy = "Fill it in, or remove the turn." if "text" in schema.glance(item) else found(item)
        raise place.at("text").error(f"the turn has no text. {remedy}")
    if not (isinstance(parts := fields["text"], list) and parts):
        yield reader.turn(fields, place)
        return
    said = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        is_bare_reasoning = is_reasoning(part) and "text" not in part
        if kind == "tool_result" and part.get("content"):
            yield reader.turn({"speaker": "tool", "text": part["content"]}, place)
        elif kind not in ("tool_use", "tool_result") and not is_bare_reasoning:
            said.append(part)
    if said:
        yield reader.turn(fields | {"text": said}, place)


def is_script(value: object) -> bool:
    return isinstance(value, str) and sum(bool(_name(line)) for line in value.split("\n")) > 1


def is_chat(value: object) -> bool:
    """A stricter test, for a question, which may well quote a script or list `Key: value`."""
    if opener(value) not in PARTNERS | {"system"}:
        return False
    names = {_name(line, may_be_bare=True) for line in str(value).split("\n")}
    return bool(names & BOTS and names & PARTNERS)


def is_named_history(value: object) -> bool:
    """Unlike a history of bare lines, some of which happen to hold a colon."""
    if not is_script(value):
        return opener(value) in PARTNERS
    return bool(opener(value)) or not PARTNERS.isdisjoint(map(_name, str(value).split("\n")))


def opener(value: object) -> str:
    return _name(value.lstrip(), may_be_bare=True) if isinstance(value, str) else ""


def script_turns(script: str, place: Place, reader: Reader) -> Iterator[TranscriptTurn]:
    """A line that names no speaker goes on with the turn before it."""
    lines = [line for line in script.split("\n") if any(map(str.isalnum, line))]
    if lines and _LABEL.fullmatch(lines[-1]):  # A prompt ends with the name of who is to reply.
        lines.pop()
    said: list[tuple[str, list[str]]] = []
    speakers = _speakers(lines, reader)
    for index, (line, speaker) in enumerate(zip(lines, speakers, strict=True)):
        if speaker:
            said.append((speaker, [_LABEL.sub("", line, count=1)]))
        elif not said or _STAGE_DIRECTION.fullmatch(tidy(line)):
            reader.notes.add(place, "a line with no speaker, in brackets or on top, is not read.")
        else:
            name = _name(line)
            if name not in SILENT_ROLES and not _ASIDE.fullmatch(plain_name(name)):
                following = next(filter(None, speakers[index:]), "")
                if name and (following == said[-1][0] or plain_name(name) in NOTE_KINDS):
                    raise _may_be_a_speaker(place, name)
                reader.further_lines.append((place, name))
            reader.notes.add(place, "a line with no speaker is added to the turn before it.")
            said[-1][1].append(line)
    for number, (speaker, own) in enumerate(said, 1):
        if text := "\n".join(own).strip():
            yield reader.turn({"speaker": speaker, "text": text}, place.at(f"turn {number}"))


def refuse_unclear_lines(reader: Reader) -> None:
    """Where no other turn has several lines, one that starts with `Word:` may be someone's turn."""
    if reader.further_lines and all(name for _, name in reader.further_lines):
        raise _may_be_a_speaker(*reader.further_lines[0])


def _may_be_a_speaker(place: Place, name: str) -> InputError:
    return place.error(
        f"it is not clear whether `{name}:` starts a turn. If the bot says it, add the name to "
        "--kgdg-bot. If not, join the line to the one before it, or give the turns as a list."
    )


def _speakers(lines: Sequence[str], reader: Reader) -> list[str]:
    """Who starts a turn on each line, if anyone. `Note:` within a reply is nobody."""
    counts = Counter(name for name in map(_name, lines) if name and name not in SILENT_ROLES)
    names = [_name(line, may_be_bare=True) for line in lines]
    cast = BOTS | PARTNERS | reader.speakers
    if BOTS.isdisjoint(names) or PARTNERS.isdisjoint(names):
        # Other names speak if they recur, or are needed to make two.
        for name, count in counts.most_common():
            if count > 1 or len(cast & counts.keys()) < 2:
                cast.add(name)
        if len(cast & counts.keys()) < 2:  # Some corpora call the bot `System`.
            cast |= SILENT_ROLES
    first = next((index for index, name in enumerate(names) if name in cast), 0)
    speakers, is_answered = [], False
    for index, name in reversed(list(enumerate(names))):
        if name in cast:
            is_answered = name in BOTS or name not in PARTNERS | {names[first]}
        # Instructions and results come on top, or before the reply that uses them.
        is_role = name in SILENT_ROLES and (is_answered or index < first)
        speakers.append(name if name in cast or is_role else "")
    return speakers[::-1]


def _name(line: str, may_be_bare: bool = False) -> str:
    """With nothing after its colon, a line may only lead in to a list."""
    label = _LABEL.match(line)
    return label[1].casefold() if label and (may_be_bare or label.end() < len(line)) else ""
