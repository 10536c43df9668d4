"""Records of one turn each, as the rows of a table are."""

from collections.abc import Iterator

from kgdg_agents.files.text import Notes

from .order import in_order
from .transcripts import Reader, Record, Transcript, text_of


def from_rows(rows: list[Record], advice: str, reader: Reader) -> Iterator[Transcript]:
    """`advice` is for rows that turn out to make no dialogues."""
    remedy = (
        f"Give a `dialogue_id` column, with the same value on all rows of one dialogue. {advice}"
    )
    for name, dialogue in _by_dialogue(rows, remedy, reader.notes).items():
        transcript = Transcript(dialogue[0][0], name)
        for place, cells in in_order(dialogue, reader.notes):
            topic = text_of(cells, "topic", place)
            if topic and transcript.topic and topic != transcript.topic:
                note = "a dialogue has several topics. Its first is used."
                reader.notes.add(place.at("topic"), note)
            transcript.topic = transcript.topic or topic
            transcript.turns.append(reader.turn(cells, place))
        yield transcript


def _by_dialogue(rows: list[Record], remedy: str, notes: Notes) -> dict[str, list[Record]]:
    given = [str(cells["dialogue_id"]) for _, cells in rows if "dialogue_id" in cells]
    # Merged cells leave an id on a dialogue's first row alone. Otherwise a gap is a mistake.
    fills_down = len(set(given)) == len(given)
    dialogues: dict[str, list[Record]] = {}
    previous = ""
    for place, cells in rows:
        name = text_of(cells, "dialogue_id", place) or (previous if fills_down else "")
        if not name:
            raise place.at("dialogue_id").error(f"the row belongs to no dialogue. {remedy}")
        if name != previous and name in dialogues and "turn" not in cells:
            notes.add(place, "rows with one dialogue_id lie apart. They are read as one dialogue.")
        dialogues.setdefault(name, []).append((place, cells))
        previous = name
    if len(dialogues) == len(rows):
        place = rows[0][0].at("dialogue_id")
        raise place.error(f"no two rows share one, so it must name a message. {remedy}")
    return dialogues
