"""Records of one turn each, as the rows of a table are."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from .names import found
from .order import by_number
from .transcripts import Reader, Record, Transcript, text_of


def from_rows(rows: list[Record], header: Iterable[str], reader: Reader) -> Iterator[Transcript]:
    for name, dialogue in _by_dialogue(rows, list(header), reader).items():
        transcript = Transcript(dialogue[0][0], name)
        for place, cells in by_number(dialogue):
            topic = text_of(cells, "topic", place)
            if topic and transcript.topic and topic != transcript.topic:
                note = "a dialogue has several topics. Its first is used."
                reader.notes.add(place.at("topic"), note)
            transcript.topic = transcript.topic or topic
            transcript.turns.append(reader.turn(cells, place))
        yield transcript


def _by_dialogue(rows: list[Record], header: list[str], reader: Reader) -> dict[str, list[Record]]:
    remedy = "Give a `dialogue_id` column, with the same value on all rows of one dialogue. "
    remedy += found(header)
    given = [str(cells["dialogue_id"]) for _, cells in rows if "dialogue_id" in cells]
    # Merged cells leave an id on a dialogue's first row alone.
    fills_down = len(set(given)) == len(given)
    # A channel has messages outside its threads. Anywhere else, a gap is a mistake.
    column = reader.names.row.glance({name: name for name in header}).get("dialogue_id", "")
    is_channel = "thread" in column.casefold() or len(list(groupby(given))) > len(set(given))
    dialogues: dict[str, list[Record]] = {}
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
