"""Reads a file by the layout of its records, each of which is a dialogue, an exchange or a turn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby, islice, pairwise, repeat
from pathlib import Path
from typing import Any

from kgdg_agents.agents.messages import SILENCE
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, as_text, is_blank, plain_name
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.tables import cell_value, open_table
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, tidy

from ..episodes import FOLDS
from .fields import BOTS, PARTNERS, SILENT_ROLES, Names, found, listed, number, seconds, text_of
from .turns import (
    Reader,
    Transcript,
    TranscriptTurn,
    in_sentences,
    is_chat,
    is_named_history,
    is_reasoning,
    is_script,
    listed_turns,
    opener,
    refuse_unclear_lines,
    script_turns,
)

_ROLE = "dialogue file"
_FOLD_NAMES = {"training": "train", "validation": "valid", "val": "valid", "dev": "valid"}
_WRAPPERS = {"data", "dialogues", "dialogs", "examples", "records", "tasks"}
_MAY_BE_LISTS = {"knowledge", "gold", "turns", "history", "question", "reply", "candidates"}
_SAMPLE_SIZE = 50
_ANSWERABLE = {"true": True, "answerable": True, "false": False, "unanswerable": False}
# One sentence may be split in two. More is a document, of which the reply used an unknown part.
_MOST_PIECES_OF_IMPLIED_GOLD = 2

_Record = tuple[Place, dict[str, Any]]


def read_transcripts(path: Path, reader: Reader) -> list[Transcript]:
    if path.suffix.lower() not in JSON_SUFFIXES + TABLE_SUFFIXES:
        raise InputError(
            f"{path} is not a .jsonl, .json, .csv or .tsv file. Save it as one of these."
        )
    read = _from_json if path.suffix.lower() in JSON_SUFFIXES else _from_table
    transcripts = list(read(path, reader))
    refuse_unclear_lines(reader)
    return transcripts


def fold_named(name: str) -> str:
    return name.lower() if name.lower() in FOLDS else _FOLD_NAMES.get(name.lower(), "")


def _from_json(path: Path, reader: Reader) -> Iterator[Transcript]:
    """A file that is one object may hold its records by column, by split or by id."""
    values = json_values(path, _ROLE)
    first = list(islice(values, 2))
    whole = first[0][1]
    if len(first) > 1 or not isinstance(whole, dict):
        yield from _from_values(chain(first, values), reader)
    elif rows := _rows_of_columns(whole, Place(path), reader.names):
        yield from _from_values(_numbered(rows, Place(path), "row"), reader)
    elif _schema_of(whole, reader.names):
        yield from _from_values(first, reader)
    elif any(_is_wrapper(key, value) for key, value in whole.items()):
        for key, value in whole.items():
            if _is_wrapper(key, value):
                for transcript in _from_values(
                    _numbered(value, Place(path, 0, key), "item"), reader
                ):
                    transcript.fold = fold_named(key)
                    yield transcript
            elif isinstance(value, list) and value:
                reader.notes.add(Place(path), f"`{key}` is not read.")
    elif _is_keyed_by_id(whole):
        for key, value in whole.items():
            for transcript in _from_values([(Place(path, 0, key), value)], reader):
                transcript.id = transcript.id or key
                yield transcript
    else:
        yield from _from_values(first, reader)


def _numbered(values: Iterable[Any], place: Place, word: str) -> list[tuple[Place, Any]]:
    return [(place.at(f"{word} {n}"), value) for n, value in enumerate(values, 1)]


def _is_wrapper(key: str, value: Any) -> bool:
    return bool(isinstance(value, list) and value and (fold_named(key) or key.lower() in _WRAPPERS))


def _is_keyed_by_id(whole: dict[str, Any]) -> bool:
    kinds = {type(value) for value in whole.values()}
    # A lone list under a word is more likely the turns under a name of their own.
    has_ids = any(char.isdigit() for key in whole for char in key) or len(whole) > 2
    return kinds == {dict} or (kinds == {list} and has_ids)


def _rows_of_columns(whole: dict[str, Any], place: Place, names: Names) -> list[dict[str, Any]]:
    """The rows of pandas' `to_json()` or of `Dataset.to_dict()`. Empty for any other object."""
    columns = list(whole.values())
    if columns and all(isinstance(each, dict) for each in columns):
        index = columns[0].keys()
        if all(map(str.isdecimal, index)) and all(each.keys() == index for each in columns):
            return [{name: column[key] for name, column in whole.items()} for key in index]
    are_lists = all(isinstance(each, list) and len(each) == len(columns[0]) > 1 for each in columns)
    return _transposed(whole, place) if are_lists and _are_columns(whole, names) else []


def _are_columns(lists: dict[str, list[Any]], names: Names) -> bool:
    """The lists of a single dialogue or exchange may have one length by chance."""
    first = {name: column[0] for name, column in lists.items()}
    dialogue, exchange = names.dialogue.glance(first), names.exchange.glance(first)
    if isinstance(turns := dialogue.get("turns"), list):
        return "id" in dialogue or len(turns) != 2 or isinstance(turns[0], dict)
    if "question" in exchange:
        return not isinstance(exchange["question"], dict)
    if "history" in exchange:
        return isinstance(exchange["history"], list)
    return turns is None and ("reply" in exchange or "text" in names.row.glance(first))


def _transposed(columns: Mapping[str, Any], place: Place) -> list[dict[str, Any]]:
    """A record for each position in the lists."""
    lists = {name: value for name, value in columns.items() if isinstance(value, list)}
    if len(set(map(len, lists.values()))) != 1:
        raise place.error(
            f"{listed(lists or columns)} are read as columns, but are not lists of one length. "
            "Give each an item for every turn."
        )
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _schema_of(record: dict[str, Any], names: Names) -> Schema | None:
    turns = names.dialogue.glance(record).get("turns")
    if isinstance(turns, list):
        return names.dialogue
    if _is_exchange(record, names):
        return names.exchange
    row = names.row.glance(record)
    if "text" in row and row.keys() & {"dialogue_id", "speaker"} and not is_script(turns):
        return names.row
    return None if turns is None else names.dialogue


def _is_exchange(record: Mapping[str, Any], names: Names) -> bool:
    fields = names.exchange.glance(record).keys()
    return bool(fields & {"history", "question"} and fields & {"reply", "candidates"})


def _unknown_layout(names: Iterable[str]) -> str:
    return (
        "the dialogue has no list of `turns`, no `question` or `history` with a `reply`, and no "
        f"`text` with a `dialogue_id`. {found(names)} Nested records must be flattened first, "
        "and a table needs a header."
    )


def _from_values(values: Iterable[tuple[Place, Any]], reader: Reader) -> Iterator[Transcript]:
    names = reader.names
    header: dict[str, Any] = {}
    exchanges: list[_Record] = []
    rows: list[_Record] = []
    for place, value in values:
        schema = _schema_of(value, names) if isinstance(value, dict) else names.dialogue
        if schema is None:
            raise place.at("turns").error(_unknown_layout(value))
        if schema is names.dialogue:
            yield from _from_json_dialogue(value, place, reader)
        else:
            records = exchanges if schema is names.exchange else rows
            records.append((place, reader.fields(schema, value, place)))
            header |= value
    yield from _from_exchanges(exchanges, reader)
    if rows:
        yield from _from_rows(rows, list(header), reader)


def _from_table(path: Path, reader: Reader) -> Iterator[Transcript]:
    """Titles may stand above the header, so each layout looks for a header of its own."""
    names = reader.names
    header = _sample(path, names.row, ["text"])[0]
    if not header:
        raise InputError(f"The {_ROLE} {path} is empty. Check that it is the right file.")
    columns = names.row.glance(header)
    if not {"text", "dialogue_id"} <= columns.keys():
        keys = ["reply", "candidates"]
        if _is_exchange(_sample(path, names.exchange, keys)[0], names):
            return _from_exchanges(_records(path, names.exchange, keys, reader), reader)
        sample = _sample(path, names.dialogue, ["turns"])
        cells = (names.dialogue.glance(row).get("turns", "") for row in sample)
        if any(is_script(cell) or cell.startswith("[") for cell in cells):
            records = _records(path, names.dialogue, ["turns"], reader)
            return (each for at, fields in records for each in _from_dialogue(fields, at, reader))
    if "text" not in columns:
        raise Place(path).error(_unknown_layout(header))
    return _from_rows(_records(path, names.row, ["text"], reader), list(header), reader)


def _sample(path: Path, schema: Schema, keys: list[str]) -> list[dict[str, str]]:
    """The first rows under the header that names one of `keys`. There is at least a blank one."""
    _, header, rows = open_table(path, _ROLE, schema, keys, Notes())
    start: list[list[str]] = []
    with suppress(InputError):  # The header may be the wrong one. If not, reading will say so.
        start.extend(cells for _, cells in islice(rows, _SAMPLE_SIZE))
    return [_row(header, cells) for cells in start or [[]]]


def _row(header: list[str], cells: list[str]) -> dict[str, str]:
    return dict(zip(header, chain(cells, repeat("")), strict=False))


def _records(path: Path, schema: Schema, keys: list[str], reader: Reader) -> list[_Record]:
    place, header, rows = open_table(path, _ROLE, schema, keys, reader.notes)
    schema.layout(reader.names.kept(header), place, Notes())
    reader.fields(schema, dict.fromkeys(header), place)  # Notes on a column name the header's line.
    records = []
    for at, cells in rows:
        fields = reader.fields(schema, _row(header, cells), at)
        records.append((at, {name: _value(name, cell, at) for name, cell in fields.items()}))
    if not records:
        raise InputError(f"{path} has a header and no rows. Add the dialogues below it.")
    return records


def _value(field: str, cell: str, place: Place) -> Any:
    if field not in _MAY_BE_LISTS:
        return cell
    value = cell_value(cell, place.at(field))
    # An answer may well be a list of numbers.
    is_numbers = isinstance(value, list) and any(isinstance(item, int) for item in value)
    return cell if is_numbers and field in ("question", "reply") else value


# A record is a whole dialogue.


def _from_json_dialogue(value: Any, place: Place, reader: Reader) -> Iterator[Transcript]:
    """`value` is a record with `turns`, or the turns alone."""
    names, is_record = reader.names, isinstance(value, dict)
    is_plain = _is_plain(
        names.plain_dialogue.glance(value).get("turns") if is_record else value, names
    )
    schema = names.plain_dialogue if is_plain else names.dialogue
    fields = reader.fields(schema, value, place) if is_record else {"turns": value}
    if is_plain:
        transcript = _without_turns(fields, place, reader)
        transcript.turns += listed_turns(fields["turns"], names.plain_turn, place, reader)
        return iter([transcript])
    if isinstance(turns := fields.get("turns"), dict):
        turns = fields["turns"] = _transposed(turns, place.at("turns"))
    if not (turns and isinstance(turns, list | str)):
        raise place.at("turns").error(_unknown_layout(value if is_record else []))
    return _from_dialogue(fields, place, reader)


def _is_plain(turns: object, names: Names) -> bool:
    """Whether it is a list of texts, or of objects with a text."""
    if not (isinstance(turns, list) and turns):
        return False
    if isinstance(turns[0], dict):
        return not is_blank(names.plain_turn.glance(turns[0]).get("text"))
    return not isinstance(turns[0], list)


def _from_dialogue(fields: dict[str, Any], place: Place, reader: Reader) -> Iterator[Transcript]:
    """The turns are a script, or a list of pairs, of exchanges or of turns."""
    turns, knowledge, names = fields.get("turns", ""), fields.get("knowledge"), reader.names
    beside = []
    are_lists = isinstance(turns, list) and isinstance(knowledge, list)
    if are_lists and [type(each) for each in fields["knowledge"]] == [list] * len(turns):
        beside = [{"knowledge": in_sentences(each)} for each in fields.pop("knowledge")]
    elif "knowledge" in fields:
        fields["knowledge"] = in_sentences(knowledge)
    transcript = _without_turns(fields, place, reader)
    if isinstance(turns, str):
        transcript.turns += script_turns(turns, place, reader)
    elif all(isinstance(item, dict) and _is_exchange(item, names) for item in turns):
        items = zip(_numbered(turns, place, "turn"), beside or repeat({}), strict=False)
        records = [(at, own | reader.fields(names.exchange, item, at)) for (at, item), own in items]
        return _conversation(records, transcript, reader)
    else:
        transcript.turns += listed_turns(turns, names.turn, place, reader, beside)
    return iter([transcript])


def _without_turns(fields: dict[str, Any], place: Place, reader: Reader) -> Transcript:
    name, topic = text_of(fields, "id", place), text_of(fields, "topic", place)
    return Transcript(place, name, topic, reader.knowledge(fields, place), fields.get("unread", {}))


# A record is one turn, as the rows of a table are.


def _from_rows(rows: list[_Record], header: list[str], reader: Reader) -> Iterator[Transcript]:
    for name, dialogue in _by_dialogue(rows, header, reader).items():
        transcript = Transcript(dialogue[0][0], name)
        for place, cells in _by_number(dialogue):
            topic = text_of(cells, "topic", place)
            if topic and transcript.topic and topic != transcript.topic:
                note = "a dialogue has several topics. Its first is used."
                reader.notes.add(place.at("topic"), note)
            transcript.topic = transcript.topic or topic
            transcript.turns.append(reader.turn(cells, place))
        yield transcript


def _by_dialogue(
    rows: list[_Record], header: list[str], reader: Reader
) -> dict[str, list[_Record]]:
    remedy = "Give a `dialogue_id` column, with the same value on all rows of one dialogue. "
    remedy += found(header)
    given = [str(cells["dialogue_id"]) for _, cells in rows if "dialogue_id" in cells]
    # Merged cells leave an id on a dialogue's first row alone.
    fills_down = len(set(given)) == len(given)
    # A channel has messages outside its threads. Anywhere else, a gap is a mistake.
    column = reader.names.row.glance({name: name for name in header}).get("dialogue_id", "")
    is_channel = "thread" in column.casefold() or len(list(groupby(given))) > len(set(given))
    dialogues: dict[str, list[_Record]] = {}
    previous = ""
    for place, cells in rows:
        if name := text_of(cells, "dialogue_id", place) or (previous if fills_down else ""):
            if name != previous and name in dialogues and "turn" not in cells:
                note = "rows with one dialogue_id lie apart. They are read as one dialogue."
                reader.notes.add(place, note)
            dialogues.setdefault(name, []).append((place, cells))
            previous = name
        elif is_channel and given:
            reader.notes.add(place, "the row belongs to no dialogue, and is left out.")
        else:
            raise place.at("dialogue_id").error(f"the row belongs to no dialogue. {remedy}")
    if len(dialogues) == len(rows):
        place = rows[0][0].at("dialogue_id")
        raise place.error(f"no two rows share one, so it must name a message. {remedy}")
    return dialogues


def _by_number(rows: list[_Record]) -> list[_Record]:
    """A sorted sheet still has its turn numbers. A question and its answer may share one."""
    if not any("turn" in cells for _, cells in rows):
        return rows
    for place, cells in rows:
        cells["position"] = seconds(str(cells.get("turn", "")))
        if cells["position"] is None:
            raise place.at("turn").error(
                f"{cells.get('turn', '')!r} is not a number, nor a time such as 2024-02-01 10:05. "
                "Give every turn one, or name a column of other times with --kgdg-fields time=NAME."
            )
    if number(rows[0][1]["turn"]) is None and rows[0][1]["position"] > rows[-1][1]["position"]:
        rows = rows[::-1]  # Newest first, so rows of one minute are backwards too.
    rows = sorted(rows, key=lambda row: row[1]["position"])
    for (first, cells), (place, following) in pairwise(rows):
        is_shared = cells["position"] == following["position"]
        if is_shared and any(first.line < p.line < place.line for p, _ in rows):
            raise place.at("turn").error(
                f"line {first.line} has the same dialogue_id and turn. Give each dialogue its own."
            )
    return rows


# A record is an exchange: one reply, with the question or the history that it answers.


def _from_exchanges(records: Sequence[_Record], reader: Reader) -> Iterator[Transcript]:
    """Records that share a `dialogue_id` are of one conversation."""
    groups: dict[str | int, list[_Record]] = {}
    is_parallel = _are_parallel(records)
    for index, (place, fields) in enumerate(records):
        group = groups.setdefault(text_of(fields, "dialogue_id", place) or index, [])
        group += _one_by_one(place, fields) if is_parallel else [(place, fields)]
    # A history of one line does not look like a script, but opens as the longer ones do.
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
        yield from _conversation(group, about, reader)


def _are_parallel(records: Sequence[_Record]) -> bool:
    """Whether lists of questions go with lists of replies, and are no histories.

    Most records must agree, since a history may have as many turns as its reply has references.
    """
    votes = []
    for _, fields in records:
        asked, reply = fields.get("question"), fields.get("reply")
        if isinstance(asked, list) and len(asked) > 1 and all(isinstance(q, str) for q in asked):
            replies = reply.values() if isinstance(reply, dict) else [reply]
            votes.append(any(isinstance(r, list) and len(r) == len(asked) for r in replies))
    return 2 * sum(votes) > len(votes)


def _one_by_one(place: Place, fields: dict[str, Any]) -> list[_Record]:
    """Questions and replies run in parallel. Other fields, such as knowledge, are shared."""
    if isinstance(fields.get("reply"), dict):
        fields = fields | {"reply": _transposed(fields["reply"], place.at("reply"))}
    own = ("question", "reply", "gold", "answerable", "weight")
    rows = _transposed({name: fields[name] for name in own if name in fields}, place)
    shared = {name: value for name, value in fields.items() if name != "turn"}
    return _numbered((shared | row for row in rows), place, "turn")


def _refuse_broken_turns(records: Sequence[_Record], reader: Reader) -> None:
    """Each line of a bare history is a turn, which fails if some record's turn has several."""

    def line_pairs(value: object) -> set[tuple[str, str]]:
        lines = value.split("\n") if isinstance(value, str) else []
        return set(pairwise(filter(None, map(tidy, lines))))

    said = {p for _, own in records for n in ("question", "reply") for p in line_pairs(own.get(n))}
    for place, fields in records if said else ():
        if said & line_pairs(fields.get("history")) and not _is_script(fields, "history", reader):
            raise place.at("history").error(
                "a turn has several lines, so lines do not tell the turns apart. Give a list."
            )


def _conversation(
    records: Sequence[_Record], about: Transcript, reader: Reader
) -> Iterator[Transcript]:
    """Bare questions follow one another. Records with a history are logs, to be merged later."""
    topics = (text_of(fields, "topic", place) for place, fields in records)
    about.topic = about.topic or next(filter(None, topics), "")
    if not any(_has_history(fields) for _, fields in records):
        ordered = _by_number(list(records)) if len(records) > 1 else records
        yield replace(about, turns=[t for record in ordered for t in _exchange(*record, reader)])
        return
    conversation = object() if len(records) > 1 else None
    for place, fields in records:
        turns = _exchange(place, fields, reader)
        yield replace(about, place=place, turns=turns, conversation=conversation)


def _has_history(fields: Mapping[str, Any]) -> bool:
    question = fields.get("question")
    return "history" in fields or isinstance(question, list) or is_chat(question)


def _is_script(fields: Mapping[str, Any], name: str, reader: Reader) -> bool:
    looks_like_one = is_named_history if name == "history" else is_chat
    return looks_like_one(fields.get(name)) or opener(fields.get(name)) in reader.speakers


def _exchange(place: Place, fields: dict[str, Any], reader: Reader) -> list[TranscriptTurn]:
    reply = _reply(place, fields, reader)
    before = list(_said(fields, "history", place, reader))
    question = list(_said(fields, "question", place, reader))
    if not before or [turn.text for turn in question] != [before[-1].text]:
        before += question
    _give_sides(before, reply.speaker)
    before += list(_input(fields, before, place, reader))
    if not before:
        reader.notes.add(place, "the reply answers nothing, so the bot speaks first.")
    elif not before[-1].by_bot:
        before[-1].knowledge = reply.knowledge or before[-1].knowledge
    return [*before, reply]


def _said(
    fields: Mapping[str, Any], name: str, place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    value, place = fields.get(name, []), place.at(name)
    if isinstance(value, list):
        turns = listed_turns(value, reader.names.turn, place, reader)
        yield from (turn for turn in turns if turn.text.replace(" ", "") != SILENCE)
    elif _is_script(fields, name, reader):
        yield from script_turns(value, place, reader)
    elif name == "history" and isinstance(value, str):
        lines = [line for line in value.split("\n") if line.strip()]
        if len(lines) > 1:
            reader.notes.add(place, "each line is read as a turn.")
        yield from listed_turns(lines, reader.names.turn, place, reader)
    else:
        yield reader.turn({"text": value}, place, by_bot=False)


def _give_sides(turns: Sequence[TranscriptTurn], replier: str) -> None:
    """The partner spoke last, and unnamed turns alternate. The bot's are only history here."""
    asker = turns[-1].speaker if turns else ""
    named = [turn.speaker for turn in turns if turn.speaker and turn.speaker not in SILENT_ROLES]
    if len(set(named)) > 1 and not (asker or replier) and PARTNERS.isdisjoint(named):
        replier = named[-1]  # A question with no name follows a turn of the bot.
    for index, turn in enumerate(turns):
        if name := turn.speaker:
            is_other = name != asker and name not in PARTNERS | SILENT_ROLES
            turn.by_bot = name in BOTS or (name == replier if replier else is_other)
        elif turn.by_bot is None:
            turn.by_bot = (len(turns) - index) % 2 == 0
        turn.is_history = turn.by_bot


def _input(
    fields: Mapping[str, Any], before: list[TranscriptTurn], place: Place, reader: Reader
) -> Iterator[TranscriptTurn]:
    """Beside an instruction, `input` holds what it is about, unless a template has put it in."""
    for name, value in fields["unread"].items():
        is_input = reader.names.words(name) - {"user", "text"} == {"input"}
        if is_input and type(value) in (str, int, float):
            reader.used.add(name)
            text = as_text(value, place.at(name))
            is_asked = any(f" {text} " in f" {tidy(turn.text)} " for turn in before[-1:])
            if not (is_asked or plain_name(text) == "noinput"):
                yield TranscriptTurn(place.at(name), text, by_bot=False, hashed_text="")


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
    turn = reader.turn(fields, place, by_bot=True)
    if candidates and texts[0] not in candidates:
        candidates.append(texts[0])
    turn.gold = fields.get("gold", _implied_gold(fields, turn))
    turn.candidates, turn.other_references = tuple(candidates), tuple(texts[1:])
    turn.answerable = _ANSWERABLE.get(str(fields.get("answerable")).strip("[]'").casefold())
    return turn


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
