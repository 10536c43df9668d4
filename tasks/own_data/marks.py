"""Fields that mark a turn as an internal note, or a reply as a bad one, or that name a speaker.

Every export has its own names for these, so they are known by their words and values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from kgdg_agents.files.fields import plain_name

from .names import Names, to_ignore
from .speakers import BOTS, PARTNERS
from .transcripts import Reader, Transcript, TranscriptTurn, verdict

_SHOWN = {"public", "published", "visible"}
_HIDDEN = {"private", "internal", "hidden", "note", "whisper"}
_KINDS = {"type", "kind", "visibility", "element", "channel"}
# What a turn may be called, if it was never said to the partner.
NOTE_KINDS = {"note", "internalnote", "privatenote", "worknote", "worknotes", "internalcomment"}
_UNSAID = NOTE_KINDS | {"reasoning", "thinking", "thought", "analysis"}
_BAD = {"bad", "rejected", "down"}
_RATINGS = {"weight", "label", "rating", "feedback", "vote", "thumbs", "good", "correct", "helpful"}
_RATINGS |= {"desirable", "accepted", "approved", "preferred", "chosen", "kto", *_BAD}
# With any other word, as in `internal_id` or `vote_count`, a name is about something else.
_FILLERS = {
    "is",
    "was",
    "to",
    "only",
    "up",
    "tag",
    "jsd",
    "message",
    "comment",
    "reply",
    "response",
}
_PEOPLE = {"speaker", "sender", "author", "role", "from", "by", "who", "actor", *BOTS, *PARTNERS}
_SIDES = _PEOPLE | {"side", "direction", "inbound", "incoming", "outbound", "outgoing"}


def leave_out_internal(transcripts: Sequence[Transcript], reader: Reader) -> None:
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
                transcript.turns += [replace(first, knowledge=knowledge), *rest]
                knowledge = None
    if hiding and not any(transcript.turns for transcript in transcripts):
        name = min(hiding)
        raise transcripts[0].place.error(f"`{name}` marks all turns as internal. {to_ignore(name)}")


def _marks(turn: TranscriptTurn, names: Names) -> Iterator[tuple[str, bool]]:
    """The fields that call a turn internal, and whether they can mean nothing else."""
    if plain_name(turn.speaker) in _UNSAID:
        yield turn.speaker, True
    for name, value in (turn.unread or {}).items():
        words = names.words(name) - _FILLERS
        if words & _SHOWN and words <= _SHOWN | _PEOPLE and verdict(value) is False:
            yield name, True
        elif words and words <= _HIDDEN and verdict(value, is_strict=True):
            yield name, words not in ({"private"}, {"note"})
        # An internal author is staff, whose replies are the ones to learn.
        elif words & (_KINDS | _SHOWN) and not words & _PEOPLE:
            yield from [(name, False)] * (plain_name(str(value)) in _UNSAID | _HIDDEN)


def mark_rejected(transcripts: Sequence[Transcript], reader: Reader) -> None:
    """A verdict on a whole dialogue holds for all of its replies."""
    ratings: dict[str, list[Any]] = {}
    for unread in (each.unread or {} for t in transcripts for each in t.scopes()):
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
            for index, turn in enumerate(transcript.turns):
                if _may_be_learned(turn, reader) and (
                    is_bad or str((turn.unread or {}).get(name)) in bad
                ):
                    transcript.turns[index] = replace(turn, is_rejected=True)
                    reader.use(name, turn.place, note)
            if is_bad:
                starts.add(tuple(turn.text for turn in transcript.turns))
        # A later log of the conversation holds the same reply, under a verdict on its own last one.
        for turns in (transcript.turns for transcript in transcripts if starts):
            for stop in range(2, len(turns)):
                if tuple(turn.text for turn in turns[:stop]) in starts:
                    turns[stop - 1] = replace(turns[stop - 1], is_rejected=True)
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


def refuse_unread_speakers(transcripts: Sequence[Transcript], names: Names) -> None:
    """Turns with no speaker alternate from the partner, unless a field shows that they do not."""
    columns: dict[str, list[tuple[Transcript, list[str]]]] = {}
    for transcript in transcripts:
        turns = transcript.turns
        if turns and not any(turn.speaker or turn.by_bot is not None for turn in turns):
            for name in turns[0].unread or {}:
                values = [str((turn.unread or {}).get(name)).casefold() for turn in turns]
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
