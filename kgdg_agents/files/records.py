"""Knowledge from JSON values and table rows: texts, questions with answers, or plain records."""

from collections.abc import Iterator, Mapping
from typing import Any

from kgdg_agents.dialogue import SUBHEADING, Piece
from kgdg_agents.files.documents import split_document
from kgdg_agents.files.fields import Schema, as_text, is_blank
from kgdg_agents.files.limits import check_lines
from kgdg_agents.files.sentences import has_stop
from kgdg_agents.files.text import Notes, Place

RECORD = Schema(
    text="answer answers a response reply sentence content body knowledge passage fact",
    question="questions q",
    name="product item model title heading section topic subject category",
    source="",
    id="",
)
_MOST_WORDS_OF_A_PIECE = 60


def record_pieces(
    value: Any, place: Place, notes: Notes, titles: tuple[str, ...] = (), is_listed: bool = True
) -> Iterator[tuple[Any, Piece]]:
    """Each piece comes with the value that it was made from, by which its line can be found."""
    if isinstance(value, list | tuple):
        for number, item in enumerate(value, 1):
            yield from record_pieces(item, place.at(f"item {number}"), notes, titles)
    elif isinstance(value, Mapping):
        yield from _fields(value, place, notes, titles, is_listed)
    elif not is_blank(value):
        check_lines(str(value), place)
        text = _words(value, place)
        is_document = len(text.split()) > _MOST_WORDS_OF_A_PIECE or "\n" in str(value).strip()
        document = [p for _, p in split_document(str(value), True)] if is_document else []
        for piece in document or [Piece(text)]:
            yield value, Piece(piece.text, SUBHEADING.join(filter(None, (*titles, piece.title))))


def _fields(
    record: Mapping[Any, Any], place: Place, notes: Notes, titles: tuple[str, ...], is_listed: bool
) -> Iterator[tuple[Any, Piece]]:
    others = {str(name): value for name, value in record.items() if not is_blank(value)}
    fields = {}
    for field, names in RECORD.names.items():
        spelled = {name.strip().casefold(): name for name in others}
        given = (spelled[name] for name in names if name in spelled)
        if name := next((n for n in given if field == "text" or _is_scalar(others[n])), ""):
            fields[field] = others.pop(name)
    if "name" in fields:
        titles = (*titles, _words(fields["name"], place.at("name")))
    if "question" in fields:
        if "text" not in fields:
            raise place.error("the question has no `answer`. Add one, or remove the question.")
        question = as_text(fields["question"], place.at("question"))
        parts = fields["text"] if isinstance(fields["text"], list) else [fields["text"]]
        answer = " ".join(_words(part, place.at("answer")) for part in parts)
        text = f"{question}{'' if has_stop(question) else '?'} {answer}"
        found: Any = [(fields["question"], Piece(text, SUBHEADING.join(titles)))]
    elif "text" in fields:
        found = record_pieces(fields["text"], place.at("text"), notes, titles)
    else:
        first = next(iter(others.values()), None)
        is_named = is_listed and len(others) > 1 and isinstance(first, str) and _is_label(first)
        if "name" not in fields and ("id" in fields or is_named):
            titles = (*titles, _words(fields.get("id", first), place))
        yield from _facts(others, place, notes, titles)
        return
    source = as_text(fields.get("source", ""), place.at("source"))
    yield from ((value, Piece(piece.text, piece.title, source)) for value, piece in found)
    for name in others:
        notes.add(
            place._replace(field=""), f"`{as_text(name, place)}` is not read, as there is a text."
        )


def _facts(
    record: dict[str, Any], place: Place, notes: Notes, titles: tuple[str, ...]
) -> Iterator[tuple[Any, Piece]]:
    """A record with no text: each field is a fact, or the title of what it holds."""
    for name, value in record.items():
        label, at = as_text(name, place).replace("_", " "), place.at(name)
        if isinstance(value, list) and value and all(map(_is_label, value)) and titles:
            value = ", ".join(map(str, value))
        if label.endswith("?") and _is_scalar(value):
            yield name, Piece(f"{label} {_words(value, at)}", SUBHEADING.join(titles))
        elif _is_label(value):
            yield name, Piece(f"{label}: {_words(value, at)}", SUBHEADING.join(titles))
        else:
            # A lone key, such as "faqs", only wraps the rest.
            wraps = len(record) == 1 and not isinstance(value, str) and label.islower()
            yield from record_pieces(value, at, notes, titles if wraps else (*titles, label), False)


def _words(value: Any, place: Place) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else as_text(value, place)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _is_label(value: Any) -> bool:
    """A number or a few words, which say nothing without the name of their field."""
    return isinstance(value, int | float) or (
        isinstance(value, str) and not (has_stop(value.strip()) and len(value.split()) > 2)
    )
