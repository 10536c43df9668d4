"""Makes logs of transcripts: what is left out, the order of turns, the bot, knowledge and gold.

Every export has its own names for times, ratings and internal notes. These are therefore among the
fields that no schema knows, and are recognised by their words and values.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice, pairwise
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import plain_name
from kgdg_agents.files.knowledge import Knowledge, find_gold, read_knowledge
from kgdg_agents.files.reasoning import without_reasoning
from kgdg_agents.files.text import Notes, Place, tidy, wording

from ..episodes import Utterance, digest
from .fields import (
    BOTS,
    CALL_ROLES,
    CHAT_API_ROLES,
    DAY_OR_MONTH,
    DOCUMENT_ROLES,
    NOTE_KINDS,
    PARTNERS,
    SILENT_ROLES,
    Names,
    listed,
    number,
    seconds,
    to_ignore,
    verdict,
)
from .turns import Reader, Transcript, TranscriptTurn

# An id, an address or a file's name.
_REFERENCE = re.compile(r"[!-~]*[\d_/#][!-~]*|.{1,80}\.(pdf|docx?|md|txt|html?)")
_TITLE = re.compile(r"[^.!?]{,100}\w")
_SHOWN = {"public", "published", "visible"}
_HIDDEN = {"private", "internal", "hidden", "note", "whisper"}
_KINDS = {"type", "kind", "visibility", "element", "channel"}
_UNSAID = NOTE_KINDS | {"reasoning", "thinking", "thought", "analysis"}
_BAD = {"bad", "rejected", "down"}
_RATINGS = {"weight", "label", "rating", "feedback", "vote", "thumbs", "good", "correct", "helpful"}
_RATINGS |= {"desirable", "accepted", "approved", "preferred", "chosen", "kto", *_BAD}
# With any other word, as in `internal_id` or `vote_count`, a name is about something else.
_FILLERS = {"is", "was", "to", "only", "up", "tag", "message", "comment", "reply", "response"}
_FILLERS |= {"jsd"}  # Jira's service desk writes `jsdPublic`.
_PEOPLE = {"speaker", "sender", "author", "role", "from", "by", "who", "actor", *BOTS, *PARTNERS}
_SIDES = _PEOPLE | {"side", "direction", "inbound", "incoming", "outbound", "outgoing"}
_TIME_NAMES = ("time", "timestamp", "datetime", "createdat", "created", "sentat", "ts", "date")
_MAKING = {"create", "created", "creation", "sent", "posted", "timestamp"}
_DATE_AND_CLOCK = re.compile(r"\d{4}.*\d:\d\d")
_DAY = 24 * 3600
# Fewer seconds since 1970 are no date: a time of day, a count, or how long a reply took.
_EARLIEST_DATE = 1e8

_Unit = list[TranscriptTurn]
# A turn, and whether it is the bot's.
_Side = tuple[TranscriptTurn, bool]
# A load looks at each turn several times, and logs that grow repeat it. It is cleared after.
words_of = cache(wording)


def clean(transcripts: Sequence[Transcript], reader: Reader) -> None:
    """Changes the transcripts of one file in place."""
    _check_knowledge(transcripts, reader.notes)
    for transcript in transcripts:
        transcript.as_filed = tuple(transcript.turns)
    _leave_out_internal(transcripts, reader)
    _sort_by_time(transcripts, reader)
    _mark_rejected(transcripts, reader)
    _refuse_unread_speakers(transcripts, reader.names)
    for name, (place, schema) in reader.unknown.items():
        if name not in reader.used:
            reader.notes.add(place, schema.unread_note(name))


def _check_knowledge(transcripts: Sequence[Transcript], notes: Notes) -> None:
    """A field such as `document` may hold only what each document is called."""
    given = (each for transcript in transcripts for each in transcript.scopes())
    texts = {p.text: each.place for each in given if each.knowledge for p in each.knowledge.pieces}
    remedy = "Put the text here, or in --kgdg-knowledge with --kgdg-fields topic=NAME."
    for text, place in islice(texts.items(), 1):
        if all(map(_REFERENCE.fullmatch, texts)):
            raise place.at("knowledge").error(f"{text!r:.60} is a document's name. {remedy}")
        if all(map(_TITLE.fullmatch, texts)):
            notes.add(place.at("knowledge"), f"it has no sentence. Is it only a title? {remedy}")


def _leave_out_internal(transcripts: Sequence[Transcript], reader: Reader) -> None:
    """Internal notes and a model's reasoning were never said to the partner."""
    found = [
        (transcript, [(unit, set(_marks(unit[-1], reader.names))) for unit in transcript.units()])
        for transcript in transcripts
    ]
    # `private` may describe a whole chat. It hides turns if it sets some apart from the others.
    hiding = {
        name
        for transcript, units in found
        for _, marks in units
        for name, is_sure in marks
        if is_sure
        or any((name, is_sure) not in others for _, others in units)
        or len({(turn.speaker, turn.by_bot) for turn in transcript.turns}) == 1
    }
    for transcript, units in found if hiding else ():
        transcript.turns, knowledge = [], None
        for (first, *rest), marks in units:
            knowledge = first.knowledge or knowledge  # A table may give it on its first row alone.
            if name := min(hiding & {name for name, _ in marks}, default=""):
                note = f"`{name}` marks a turn as internal, so it is left out."
                note += f" {to_ignore(name)}" * (name != first.speaker)
                reader.use(name, first.place, note)
            else:
                first.knowledge, knowledge = knowledge, None
                transcript.turns += [first, *rest]
    if hiding and not any(transcript.turns for transcript in transcripts):
        name = min(hiding)
        raise transcripts[0].place.error(f"`{name}` marks all turns as internal. {to_ignore(name)}")


def _marks(turn: TranscriptTurn, names: Names) -> Iterator[tuple[str, bool]]:
    """The fields that call a turn internal, and whether they can mean nothing else."""
    if plain_name(turn.speaker) in _UNSAID:
        yield turn.speaker, True
    for name, value in turn.unread.items():
        words = names.words(name) - _FILLERS
        if words & _SHOWN and words <= _SHOWN | _PEOPLE and verdict(value) is False:
            yield name, True
        elif words and words <= _HIDDEN and verdict(value, is_strict=True):
            yield name, words not in ({"private"}, {"note"})
        # An internal author is staff, whose replies are the ones to learn.
        elif words & (_KINDS | _SHOWN) and not words & _PEOPLE:
            yield from [(name, False)] * (plain_name(str(value)) in _UNSAID | _HIDDEN)


def _sort_by_time(transcripts: Sequence[Transcript], reader: Reader) -> None:
    """Where the times show that the order is wrong, but not what is right, this refuses."""
    sortable = [transcript for transcript in transcripts if len(transcript.units()) > 1]
    dialogues = [transcript.units() for transcript in sortable]
    names, is_known = _time_fields(dialogues, reader.names)
    if not names:
        return
    reader.used.update(names)
    name = names[-1]
    texts = [[_time_of(unit, names) for unit in units] for units in dialogues]
    distinct = {text for own in texts for text in own if text}
    # The day comes first in all of a file or in none. Each reading that parses most is kept.
    ways = (True, False) if any(map(DAY_OR_MONTH.search, distinct)) else (None,)
    readings = [{t: s for t in distinct if (s := seconds(t, way)) is not None} for way in ways]
    readings = [each for each in readings if len(each) == max(map(len, readings))]
    if len(readings[0]) < len(distinct) and is_known:
        reader.use(name, transcripts[0].place, f"`{name}` is read only where it holds a time.")
    # Both are indexed by reading, dialogue and turn.
    times = [[[reading.get(text) for text in own] for own in texts] for reading in readings]
    steps = [[_steps(*pair) for pair in zip(dialogues, own, strict=True)] for own in times]
    if any(all(step >= 0 for own in each for step in own) for each in steps):
        return
    is_backwards = all(step <= 0 for own in steps[0] for step in own)
    for index, (transcript, units) in enumerate(zip(sortable, dialogues, strict=True)):
        is_tied = is_backwards and all(unit[-1].position is None for unit in units)
        if not (is_tied or any(step < 0 for each in steps for step in each[index])):
            continue
        first, *others = (_order(units, own[index], is_backwards) for own in times)
        if not (is_known and first and all(order == first for order in others)):
            raise transcript.place.error(
                f"by `{name}`, the turns are out of order, but it does not settle their order. "
                "Sort them oldest first, or give each a time such as 2024-02-01 10:05 and name "
                f"that field with --kgdg-fields turn=NAME or time=NAME. {to_ignore(name)}"
            )
        transcript.turns = [turn for position in first for turn in units[position]]
        reader.use(name, transcript.place, f"the turns are sorted by `{name}`.")


def _time_fields(dialogues: list[list[_Unit]], names: Names) -> tuple[list[str], bool]:
    """The fields that seem to time the turns, and whether their names leave no doubt of it."""
    steps = [pair for units in dialogues for pair in pairwise(u[-1].unread for u in units)]
    changing = {n: v for a, b in steps for n, v in b.items() if n in a and a[n] != v}
    spelled = {plain_name(names.ours(name)): name for pair in steps for name in pair[0]}
    known = [spelled[name] for name in _TIME_NAMES if spelled.get(name) in changing]
    if known and plain_name(known[0]) in ("time", "date") and spelled.keys() >= {"time", "date"}:
        # Spreadsheets have the day in one column, and the time of day in another.
        clock = seconds(str(steps[0][0].get(spelled["time"])))
        if clock is not None and clock < _DAY:
            return [spelled["date"], spelled["time"]], True
    dated = [name for name, value in changing.items() if _DATE_AND_CLOCK.search(str(value)[:40])]
    made = [name for name in changing if names.words(name) & _MAKING]
    known += [name for name in made if name in dated or (number(changing[name]) or 0) > 1e9]
    return (known or dated)[:1], bool(known)


def _time_of(unit: _Unit, names: list[str]) -> str:
    unread = unit[-1].unread
    return " ".join(str(unread[name]) for name in names) if unread.keys() >= set(names) else ""


def _steps(units: list[_Unit], times: list[float | None]) -> list[float]:
    """Seconds from turn to turn. A turn's number outranks its time, and clocks pass midnight."""
    timed = [(u[-1].position, t) for u, t in zip(units, times, strict=True) if t is not None]
    return [
        end - start
        for (position, start), (following, end) in pairwise(timed)
        if position == following and not (start < _DAY and start - end > _DAY / 2)
    ]


def _order(units: list[_Unit], times: list[float | None], is_backwards: bool) -> list[int]:
    """Empty if a date is missing, or if turns share a day and have no time of day."""
    dates = [time for time in times if time and time > _EARLIEST_DATE]
    if len(dates) < len(units) or (
        len(set(dates)) < len(dates) and not any(t % _DAY for t in dates)
    ):
        return []
    indices = range(len(units))[:: -1 if is_backwards else 1]
    return sorted(indices, key=lambda index: (units[index][-1].position or 0, dates[index]))


def _mark_rejected(transcripts: Sequence[Transcript], reader: Reader) -> None:
    """A verdict on a whole dialogue holds for all of its replies."""
    ratings: dict[str, list[Any]] = {}
    for unread in (each.unread for t in transcripts for each in t.scopes()):
        for name, value in unread.items():
            if (words := reader.names.words(name) - _FILLERS - PARTNERS) and words <= _RATINGS:
                ratings.setdefault(name, []).append(value)
    for name, values in ratings.items():
        if not (bad := _bad(values, reader.names.words(name))):
            continue
        note = f"`{name}` marks a reply as bad, so it is not learned. {to_ignore(name)}"
        starts = set()
        for transcript in transcripts:
            is_bad = str(transcript.unread.get(name)) in bad
            for turn in transcript.turns:
                if _may_be_learned(turn, reader) and (is_bad or str(turn.unread.get(name)) in bad):
                    turn.is_rejected = True
                    reader.use(name, turn.place, note)
            if is_bad:
                starts.add(tuple(turn.text for turn in transcript.turns))
        # A later log of the conversation holds the same reply, under a verdict on its own last one.
        for turns in (transcript.turns for transcript in transcripts if starts):
            for stop in range(2, len(turns)):
                if tuple(turn.text for turn in turns[:stop]) in starts:
                    turns[stop - 1].is_rejected = True
        if not any(_may_be_learned(turn, reader) for each in transcripts for turn in each.turns):
            raise transcripts[0].place.error(
                f"`{name}` marks all replies as bad. {to_ignore(name)}"
            )


def _may_be_learned(turn: TranscriptTurn, reader: Reader) -> bool:
    is_partner = turn.by_bot is False or turn.speaker in PARTNERS - reader.speakers
    return not (is_partner or turn.is_history or turn.is_rejected)


def _bad(values: list[Any], words: frozenset[str]) -> set[str]:
    """On a scale or among numbered classes, 0 is no verdict. Nor is a `label` of sentiment."""
    texts = set(map(str, values))
    bad = {text for text in texts if verdict(text) is bool(words & _BAD)}
    is_scale = any(verdict(text) != verdict(text, is_strict=True) for text in texts)
    if is_scale and "weight" not in words:
        return {text for text in bad if text.isalpha()}
    return {text for text in bad if "label" not in words or plain_name(text) != "negative"}


def _refuse_unread_speakers(transcripts: Sequence[Transcript], names: Names) -> None:
    """Turns with no speaker alternate from the partner, unless a field shows that they do not."""
    columns: dict[str, list[tuple[Transcript, list[str]]]] = {}
    for transcript in transcripts:
        turns = transcript.turns
        if turns and not any(turn.speaker or turn.by_bot is not None for turn in turns):
            for name in turns[0].unread:
                values = [str(turn.unread.get(name)).casefold() for turn in turns]
                columns.setdefault(name, []).append((transcript, values))
    for name, dialogues in columns.items():
        seen = {value for _, values in dialogues for value in values}
        changes = [a != b for _, values in dialogues for a, b in pairwise(values)]
        is_named = names.words(name) & _SIDES and 2 * sum(changes) >= len(changes)
        if not (is_named or len(seen & _SIDES) > 1):
            continue
        for transcript, values in dialogues:
            opens = values[0] in BOTS | {"outbound", "outgoing"}
            opens |= len(seen) == 2 and values[0] != dialogues[0][1][0]
            if opens or any(a == b for a, b in pairwise(values)):
                raise transcript.place.error(
                    f"no turn has a `speaker`, and `{name}` shows that they do not alternate from "
                    f"the partner. Name it with --kgdg-fields speaker=NAME. {to_ignore(name)}"
                )


def find_bots(transcripts: Sequence[Transcript], given: str | None) -> set[str]:
    """All files of a folder are judged together, so that train and test cannot disagree."""
    places: dict[str, Place] = {}
    repliers: dict[str, Place] = {}
    for transcript in transcripts:
        for turn in transcript.as_filed if given else transcript.turns:
            if turn.speaker and turn.by_bot is not False:
                (repliers if turn.by_bot else places).setdefault(turn.speaker, turn.place)
    if given:
        return _named_bots(given, list(places | repliers), transcripts[0].place)

    speakers = set(places) - SILENT_ROLES
    bots, partners, others = speakers & BOTS, speakers & PARTNERS, speakers - BOTS - PARTNERS
    # A third name beside `user` and `assistant` may be a slip for either. `Agent Bo` may be a bot.
    alike = [n for n in places if n in others and BOTS.intersection(re.split(r"[\W\d_]", n))]
    if not places or (bots and not alike and not (partners and others)):
        return BOTS  # Also those who wrote only internal notes, which a fingerprint reads.
    if partners and not bots and len(others) == 1:
        return others
    unclear = next((name for name in [*alike, *places] if name in others), list(places)[-1])
    raise (places[unclear].at("speaker")).error(
        f"it is not clear whether `{unclear}` is the bot. The speakers are: {listed(places)}. "
        "Name the bot with --kgdg-bot. Commas separate several names."
    )


def _named_bots(given: str, speakers: list[str], file: Place) -> set[str]:
    whole = tidy(given).casefold()
    bots = {whole} if whole in speakers else {name.strip() for name in whole.split(",")}
    for name in sorted(bots - set(speakers)):
        remedy = (
            f"Give one of: {listed(speakers)}."
            if speakers
            else "No turn names its speaker. Leave the flag out, or add --kgdg-fields speaker=NAME."
        )
        raise InputError(f"--kgdg-bot {name} is no speaker in {file.path}. {remedy}")
    return bots


@dataclass(slots=True, eq=False)
class Log:
    """A dialogue, or the start of one that another log goes on with."""

    place: Place
    end: Place
    name: str
    topic: str
    conversation: Hashable
    turns: list[Utterance]
    fingerprint: str
    # Its leakage group: the fingerprint that decides the fold, which related logs share.
    group: str


def settle(transcript: Transcript, bots: set[str], common: Knowledge, notes: Notes) -> Log | None:
    """None if there is nothing to learn. A rejected log is kept, as it bears on the split."""
    sides = list(_sides(transcript.turns, bots))
    turns = list(_utterances(transcript, sides, common, notes))
    is_rejected = any(by_bot and turn.is_rejected for turn, by_bot in sides)
    if not any(turn.by_bot and (is_rejected or not turn.is_history) for turn in turns):
        notes.add(
            transcript.place, "the dialogue has no turn by the bot to learn, and is left out."
        )
        return None
    speakers = {turn.speaker for turn, by_bot in sides if not by_bot}
    if len(speakers - SILENT_ROLES) > 1:
        notes.add(transcript.place, "all speakers but the bot are read as one partner.")
    names_knowledge = transcript.knowledge or any(turn.knowledge for turn in transcript.turns)
    if not (names_knowledge or common.pieces or any(turn.pool for turn in turns)):
        notes.add(
            transcript.place,
            "the dialogue has no `knowledge`. If another field holds it, add --kgdg-fields "
            "knowledge=NAME. If none is meant, give it as [].",
        )
    fingerprint = _fingerprint(list(_sides(transcript.as_filed, bots)))
    return Log(
        transcript.place,
        transcript.turns[-1].place,
        transcript.id or fingerprint[:12],
        transcript.topic,
        transcript.conversation,
        turns,
        fingerprint,
        group=fingerprint,
    )


def _sides(turns: Sequence[TranscriptTurn], bots: set[str]) -> Iterator[_Side]:
    is_named = any(turn.speaker for turn in turns)
    for index, turn in enumerate(turns):
        if turn.by_bot is not None:
            yield turn, turn.by_bot
        elif not is_named:
            yield turn, index % 2 == 1
        elif turn.speaker:
            yield turn, turn.speaker in bots
        else:
            raise turn.place.at("speaker").error(
                "other turns of this dialogue name their speaker, and this one does not. Name it."
            )


def _fingerprint(sides: Sequence[_Side]) -> str:
    """Splits and ids rest on this, so it may not change, even where a file's reading does."""
    said = [
        (text, by_bot)
        for turn, by_bot in sides
        if by_bot or turn.speaker not in CHAT_API_ROLES
        if (text := turn.text if turn.hashed_text is None else turn.hashed_text)
    ]
    runs = (run for _, run in groupby(said, key=lambda side: side[1]))
    return digest("\n".join(words_of(tidy(" ".join(text for text, _ in run))) for run in runs))


def _utterances(
    transcript: Transcript, sides: Sequence[_Side], common: Knowledge, notes: Notes
) -> Iterator[Utterance]:
    """A turn's knowledge lasts until a later turn brings other. It adds to the dialogue's."""
    lasting, recent = [transcript.knowledge or Knowledge()], Knowledge()
    pool = lasting[0].pieces
    for turn, by_bot in sides:
        is_document = turn.speaker in DOCUMENT_ROLES and not by_bot
        if is_document:
            lasting.append(read_knowledge(turn.text, turn.place, notes))
        if is_document or turn.knowledge:
            recent = turn.knowledge or recent
            pool = tuple(dict.fromkeys(p for scope in (recent, *lasting) for p in scope.pieces))
        if is_document or (turn.speaker in CALL_ROLES and not by_bot):
            continue
        text = tidy(without_reasoning(turn.text) if by_bot else turn.text)
        if not text:
            notes.add(turn.place, "the turn holds only reasoning, and is left out.")
            continue
        gold = None
        if by_bot and turn.gold is not None:
            gold = find_gold(turn.gold, (recent, *lasting, common), turn.place.at("gold"))
        elif turn.gold and (turn.speaker or turn.by_bot is not None):
            notes.add(turn.place, "`gold` on a turn of the partner is not read.")
        elif turn.gold:
            raise turn.place.at("gold").error(
                "only the bot's turns have gold, and turns alternate from the partner. "
                "If the bot speaks here, give each turn a `speaker`."
            )
        yield Utterance(
            text,
            by_bot,
            pool,
            gold,
            candidates=tuple(filter(None, map(without_reasoning, turn.candidates))),
            answerable=turn.answerable,
            other_references=tuple(filter(None, map(without_reasoning, turn.other_references))),
            is_history=by_bot and (turn.is_history or turn.is_rejected),
        )
