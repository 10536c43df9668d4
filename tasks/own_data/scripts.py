"""A dialogue in one text, with `Name:` before each turn."""

import re
from collections.abc import Iterator

from kgdg_agents.files.text import Place, tidy

from .transcripts import Reader, TranscriptTurn

# Up to three words and a colon, perhaps in Markdown's emphasis. `12:30` and `http://` are not.
_LABEL = re.compile(r"[\s*_>-]*(\w[\w.'-]{0,29}(?: [\w.'-]{1,30}){0,2})[ *_]*:(?![\d/])[\s*_]*")
_STAGE_DIRECTION = re.compile(r"\(.*\)|\[.*\]")


def is_script(value: object) -> bool:
    return isinstance(value, str) and sum(bool(_label(line)) for line in value.split("\n")) > 1


def script_turns(script: str, place: Place, reader: Reader) -> Iterator[TranscriptTurn]:
    """A line that names no speaker goes on with the turn before it."""
    said: list[tuple[str, list[str]]] = []
    for line in filter(lambda line: any(map(str.isalnum, line)), script.split("\n")):
        if label := _label(line):
            said.append((label[1], [line[label.end() :]]))
        elif not said or _STAGE_DIRECTION.fullmatch(tidy(line)):
            reader.notes.add(place, "a line with no speaker, in brackets or on top, is not read.")
        else:
            reader.notes.add(place, "a line with no speaker is added to the turn before it.")
            said[-1][1].append(line)
    for number, (speaker, lines) in enumerate(said, 1):
        yield reader.turn(
            {"speaker": speaker, "text": "\n".join(lines)}, place.at(f"turn {number}")
        )


def _label(line: str) -> re.Match[str] | None:
    """With nothing after its colon, a line leads in to a list."""
    label = _LABEL.match(line)
    return label if label and label.end() < len(line) else None
