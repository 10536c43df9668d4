"""A dialogue in one text, with `Name:` before each turn."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import plain_name
from kgdg_agents.files.text import Place, tidy

from .marks import NOTE_KINDS
from .speakers import BOTS, PARTNERS, SILENT_ROLES
from .transcripts import Reader, TranscriptTurn

# Up to three words and a colon, perhaps in Markdown's emphasis. `12:30` and `http://` are not.
_LABEL = re.compile(r"[\s*_>-]*(\w[\w.'-]{0,29}(?: [\w.'-]{1,30}){0,2})[ *_]*:(?![\d/])[\s*_]*")
_STAGE_DIRECTION = re.compile(r"\(.*\)|\[.*\]")
_ASIDE = re.compile(r"note|nb|ps|tip|hint|warning|example|source|(step|option)\d+")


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
