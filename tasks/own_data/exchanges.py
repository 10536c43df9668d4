"""Records of one reply each, with the question or the history that it answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from kgdg_agents.agents.messages import SILENCE
from kgdg_agents.files.fields import as_text, is_blank, plain_name
from kgdg_agents.files.text import Place, tidy

from .columns import are_parallel, one_by_one
from .order import by_number
from .scripts import is_chat, is_named_history, opener, script_turns
from .speakers import PARTNERS, SILENT_ROLES, is_side_of
from .transcripts import Reader, Record, Transcript, TranscriptTurn, is_reasoning, text_of
from .turns import in_sentences, listed_turns

_ANSWERABLE = {"true": True, "answerable": True, "false": False, "unanswerable": False}
# One sentence may be split in two. More is a document, of which the reply used an unknown part.
_MOST_PIECES_OF_IMPLIED_GOLD = 2


def is_exchange(fields: Mapping[str, Any]) -> bool:
    return bool(fields.keys() & {"history", "question"} and fields.keys() & {"reply", "candidates"})


def from_exchanges(records: Sequence[Record], reader: Reader) -> Iterator[Transcript]:
    """Records that share a `dialogue_id` are of one conversation."""
    groups: dict[str | int, list[Record]] = {}
    is_parallel = are_parallel(records)
    for number, (place, fields) in enumerate(records):
        group = groups.setdefault(text_of(fields, "dialogue_id", place) or number, [])
        group += one_by_one(place, fields) if is_parallel else [(place, fields)]
    # A log of one line does not look like a script, but opens as the longer logs do.
    openers = {
        opener(fields[name])
        for _, fields in records
        for name in ("history", "question")
        if _is_script(fields, name, reader)
    }
    reader = replace(reader, speakers=reader.speakers | openers - SILENT_ROLES - {""})
    _refuse_broken_turns(records, reader)
    for name, group in groups.items():
        about = Transcript(group[0][0], name if isinstance(name, str) else "")
        yield from conversation_of(group, about, reader)


def _refuse_broken_turns(records: Sequence[Record], reader: Reader) -> None:
    """A history with no names has a turn a line, unless it holds a turn that has several."""

    def line_pairs(value: object) -> set[tuple[str, str]]:
        lines = value.split("\n") if isinstance(value, str) else []
        return set(pairwise(filter(None, map(tidy, lines))))

    said = {p for _, own in records for n in ("question", "reply") for p in line_pairs(own.get(n))}
    for place, fields in records if said else ():
        if said & line_pairs(fields.get("history")) and not _is_script(fields, "history", reader):
            raise place.at("history").error(
                "a turn has several lines, so lines do not tell the turns apart. Give a list."
            )


def conversation_of(
    records: Sequence[Record], about: Transcript, reader: Reader
) -> Iterator[Transcript]:
    """Bare questions follow one another. Records with a history are logs, to be merged later."""
    topics = (text_of(fields, "topic", place) for place, fields in records)
    about.topic = about.topic or next(filter(None, topics), "")
    if not any(_has_history(fields) for _, fields in records):
        ordered = by_number(list(records)) if len(records) > 1 else records
        yield replace(about, turns=[t for record in ordered for t in _turns(*record, reader)])
        return
    conversation = object() if len(records) > 1 else None
    for place, fields in records:
        turns = _turns(place, fields, reader)
        yield replace(about, place=place, turns=turns, conversation=conversation)


def _has_history(fields: Mapping[str, Any]) -> bool:
    question = fields.get("question")
    return "history" in fields or isinstance(question, list) or is_chat(question)


def _is_script(fields: Mapping[str, Any], name: str, reader: Reader) -> bool:
    looks_like_one = is_named_history if name == "history" else is_chat
    return looks_like_one(fields.get(name)) or opener(fields.get(name)) in reader.speakers


def _turns(place: Place, fields: dict[str, Any], reader: Reader) -> list[TranscriptTurn]:
    reply = _reply(place, fields, reader)
    history = list(_said(fields, "history", place, reader))
    question = list(_said(fields, "question", place, reader))
    if history and [turn.text for turn in question] == [history[-1].text]:
        question = []
    before = list(_with_sides(history + question, reply.speaker))
    before += list(_input(fields, before, place, reader))
    if not before:
        reader.notes.add(place, "the reply answers nothing, so the bot speaks first.")
    if before and not before[-1].by_bot:
        before[-1] = replace(before[-1], knowledge=reply.knowledge or before[-1].knowledge)
    return [*before, reply]


def _input(
    fields: Mapping[str, Any], before: list[TranscriptTurn], place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    """Beside an instruction, `input` holds what it is about, unless a template has put it in."""
    for name, value in fields["unread"].items():
        is_input = reader.names.words(name) - {"user", "text"} == {"input"}
        if is_input and type(value) in (str, int, float):
            reader.use(name)
            text = as_text(value, place.at(name))
            is_asked = any(f" {text} " in f" {tidy(turn.text)} " for turn in before[-1:])
            if not (is_asked or plain_name(text) == "noinput"):
                yield TranscriptTurn(place.at(name), text, by_bot=False, hashed_text="")


def _said(
    fields: Mapping[str, Any], name: str, place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    value, place = fields.get(name, []), place.at(name)
    if isinstance(value, list):
        turns = listed_turns(value, reader.names.other_turn, place, reader)
        yield from (turn for turn in turns if turn.text.replace(" ", "") != SILENCE)
    elif _is_script(fields, name, reader):
        yield from script_turns(value, place, reader)
    elif name == "history" and isinstance(value, str):
        lines = [line for line in value.split("\n") if line.strip()]
        if len(lines) > 1:
            reader.notes.add(place, "each line is read as a turn.")
        yield from listed_turns(lines, reader.names.other_turn, place, reader)
    else:
        yield replace(reader.turn({"text": value}, place), by_bot=False)


def _with_sides(turns: Sequence[TranscriptTurn], replier: str) -> Iterator[TranscriptTurn]:
    """The partner spoke last, and unnamed turns alternate. The bot's are only history here."""
    asker = turns[-1].speaker if turns else ""
    named = [turn.speaker for turn in turns if turn.speaker and turn.speaker not in SILENT_ROLES]
    if len(set(named)) > 1 and not (asker or replier) and PARTNERS.isdisjoint(named):
        replier = named[-1]  # A question with no name follows a turn of the bot.
    for index, turn in enumerate(turns):
        by_bot = turn.by_bot
        if turn.speaker:
            by_bot = is_side_of(turn.speaker, replier, asker)
        elif by_bot is None:
            by_bot = (len(turns) - index) % 2 == 0
        yield replace(turn, by_bot=by_bot, is_history=by_bot)


def _reply(place: Place, fields: dict[str, Any], reader: Reader) -> TranscriptTurn:
    candidates = _texts(fields.get("candidates", []), place.at("candidates"))
    given, at_reply = fields.get("reply", candidates[-1:]), place.at("reply")
    replies = [
        reader.fields(reader.names.reply, item, at_reply)
        if isinstance(item, dict)
        else {"text": item}
        for item in (given if isinstance(given, list) else [given])
        if not is_reasoning(item)
    ]
    if any(str(reply.get("speaker")).casefold() in PARTNERS for reply in replies[:-1]):
        raise at_reply.error("this is a whole dialogue. Name it with --kgdg-fields turns=NAME.")
    replies = [reply for reply in replies if not is_blank(reply.get("text"))]
    texts = list(dict.fromkeys(t for reply in replies for t in _texts(reply["text"], at_reply)))
    if not texts:
        raise at_reply.error(
            "the reply is empty. Write what the bot should say, even if it is "
            '"I don\'t know", or remove the record.'
        )
    unread = fields["unread"] | replies[0].get("unread", {})
    fields = fields | replies[0] | {"text": texts[0], "unread": unread}
    if "knowledge" in fields:
        fields["knowledge"] = in_sentences(fields["knowledge"])
    turn = reader.turn(fields, place)
    if candidates and texts[0] not in candidates:
        candidates.append(texts[0])
    return replace(
        turn,
        by_bot=True,
        gold=fields.get("gold", _implied_gold(fields, turn)),
        candidates=tuple(candidates),
        other_references=tuple(texts[1:]),
        answerable=_ANSWERABLE.get(str(fields.get("answerable")).strip("[]'").casefold()),
    )


def _texts(value: Any, place: Place) -> list[str]:
    values = value if isinstance(value, list) else [value]
    worded = (("Yes." if each else "No.") if isinstance(each, bool) else each for each in values)
    return [as_text(each, place) for each in worded if not is_blank(each)]


def _implied_gold(fields: Mapping[str, Any], reply: TranscriptTurn) -> list[str] | None:
    """A sentence that is given for just one reply of a conversation is what that reply used."""
    pieces = reply.knowledge.pieces if reply.knowledge else ()
    is_sentence = 0 < len(pieces) <= _MOST_PIECES_OF_IMPLIED_GOLD
    if is_sentence and isinstance(fields["knowledge"], str) and _has_history(fields):
        return [piece.text for piece in pieces]
    return None
