"""Knowledge from JSON values and table rows: texts, questions with answers, or plain records."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgdg_agents.dialogue import SUBHEADING, Layout, Piece
from kgdg_agents.files import limits
from kgdg_agents.files.blocks import Spot
from kgdg_agents.files.fields import Schema, as_text, is_blank
from kgdg_agents.files.formats import outlined_pieces, split_string
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.rows import as_question, faq_columns, row_text, table_blocks
from kgdg_agents.files.sentences import has_stop, split_question
from kgdg_agents.files.tables import read_sheet
from kgdg_agents.files.text import KNOWLEDGE_FILE, Notes, Place, read_text, tidy

RECORD = Schema(
    text="answer answers a response reply sentence content body knowledge passage fact",
    question="questions q",
    name="product item model title heading section topic subject category",
    source="",
    id="",
)
_MOST_WORDS_OF_A_PIECE = 60
_Found = Iterator[tuple[Place, Piece]]


def sheet_pieces(path: Path, notes: Notes) -> Iterator[tuple[Spot, Piece]]:
    sheet = read_sheet(path, KNOWLEDGE_FILE, RECORD, notes)
    for place, record in sheet.records:
        found = record_pieces(record, place, notes, (sheet.title,) * bool(sheet.title))
        yield from ((place.line, piece) for _, piece in found)
    rows = [(place.line, list(map(tidy, cells))) for place, cells in sheet.cells]
    for line, piece in outlined_pieces(table_blocks(rows, has_header=False)):
        yield line, replace(piece, title=sheet.title, layout=replace(piece.layout, gap=""))


def json_pieces(path: Path, notes: Notes) -> Iterator[tuple[Spot, Piece]]:
    """A record is cited by its line, and a part of a file's one object by the keys above it."""
    records = list(json_values(path, KNOWLEDGE_FILE))
    limits.check_pieces(len(records))
    is_listed = len(records) > 1 or path.suffix.lower() != ".json"
    is_listed = is_listed or read_text(path, KNOWLEDGE_FILE).lstrip().startswith("[")
    for place, record in records:
        limits.check_nesting(record, place)
        for at, piece in record_pieces(record, place, notes, is_listed=is_listed):
            yield at.line if is_listed or not at.field else f", {at.field}", piece


def record_pieces(
    value: Any, place: Place, notes: Notes, titles: tuple[str, ...] = (), is_listed: bool = True
) -> _Found:
    if isinstance(value, list | tuple):
        limits.check_pieces(len(value))
        for number, item in enumerate(value, 1):
            yield from record_pieces(item, place.at(f"item {number}"), notes, titles)
    elif isinstance(value, Mapping):
        yield from _fields(value, place, notes, titles, is_listed)
    elif not is_blank(value):
        limits.check_lines(str(value), place)
        text = _words(value, place)
        document = [p for _, p in split_string(str(value))] if _is_document(value) else []
        for piece in document or [with_question(Piece(text))]:
            yield place, replace(piece, title=SUBHEADING.join(filter(None, (*titles, piece.title))))


def with_question(piece: Piece) -> Piece:
    """A piece that was given whole is a FAQ's if it opens with a question and goes on."""
    question = split_question(piece.text)[0] if "?" in piece.text else ""
    if not question or not piece.text.startswith(question):
        return piece
    return replace(piece, layout=replace(piece.layout, question=question))


def _fields(
    record: Mapping[Any, Any], place: Place, notes: Notes, titles: tuple[str, ...], is_listed: bool
) -> _Found:
    others = {str(name): value for name, value in record.items() if not is_blank(value)}
    fields = {}
    for field, names in RECORD.names.items():
        spelled = {name.strip().casefold(): name for name in others}
        given = (spelled[name] for name in names if name in spelled)
        if name := next((n for n in given if field == "text" or _is_scalar(others[n])), ""):
            fields[field] = others.pop(name)
    if is_listed and not fields.keys() >= {"question", "text"}:
        _find_question(fields, others)
    if "name" in fields:
        titles = (*titles, _words(fields["name"], place.at("name")))
    if "question" in fields:
        if "text" not in fields:
            raise place.error("the question has no `answer`. Add one, or remove the question.")
        question = as_text(fields["question"], place.at("question"))
        parts = fields["text"] if isinstance(fields["text"], list) else [fields["text"]]
        answer = " ".join(_words(part, place.at("answer")) for part in parts)
        found: Any = [(place, _answered(as_question(question), answer, titles))]
    elif "text" in fields:
        found = record_pieces(fields["text"], place.at("text"), notes, titles)
    else:
        first = next(iter(others.values()), None)
        is_named = is_listed and len(others) > 1 and isinstance(first, str) and _is_label(first)
        if "name" not in fields and ("id" in fields or is_named):
            titles = (*titles, _words(fields.get("id", first), place))
        if "name" in fields and not others:  # Its name is all that it says.
            yield place, Piece(titles[-1], SUBHEADING.join(titles[:-1]))
        yield from _facts(others, place, notes, titles, is_listed)
        return
    source = as_text(fields.get("source", ""), place.at("source"))
    yield from ((at, replace(piece, source=source)) for at, piece in found)
    for name in others:
        notes.add(
            place._replace(field=""), f"`{as_text(name, place)}` is not read, as there is a text."
        )


def _find_question(fields: dict[str, Any], others: dict[str, Any]) -> None:
    """Moves a question and its answer into `fields`, whatever their keys are called."""
    known = {
        key: fields[field] for field, key in (("question", "q"), ("text", "a")) if field in fields
    }
    cells = {name: value for name, value in (known | others).items() if isinstance(value, str)}
    names = list(cells)
    if columns := faq_columns(names, [[cell.strip() for cell in cells.values()]]):
        question, answer = (names[index] for index in columns)
        if known.keys() <= {question, answer}:
            fields["question"], fields["text"] = cells[question], cells[answer]
            others.pop(question, None)
            others.pop(answer, None)


def _facts(
    record: dict[str, Any], place: Place, notes: Notes, titles: tuple[str, ...], is_row: bool
) -> _Found:
    """A record with no text: each field is a fact, or the title of what it holds."""
    title = SUBHEADING.join(titles)
    is_flat = len(record) > 1 and not any(isinstance(v, Mapping) for v in record.values())
    cells: dict[str, tuple[str, str]] = {}
    found: list[tuple[Place, Piece]] = []
    for name, value in record.items():
        label, at = as_text(name, place).replace("_", " "), place.at(name)
        if isinstance(value, list) and value and all(map(_is_label, value)) and titles:
            value = ", ".join(map(str, value))
        asks = label.endswith("?") and _is_scalar(value)
        # Among other columns, "Vegan?" names one.
        if asks and not (is_row and _is_label(value) and not all("?" in key for key in record)):
            found.append((at, _answered(label, _words(value, at), titles)))
        elif is_row and (_is_label(value) or (is_flat and _is_short_text(value))):
            cells[name] = (label, _words(value, at))
        elif _is_label(value):
            found.append((at, Piece(f"{label}: {_words(value, at)}", title)))
        else:
            # A lone key, such as "faqs", only wraps the rest.
            wraps = len(record) == 1 and not isinstance(value, str) and label.islower()
            found += record_pieces(value, at, notes, titles if wraps else (*titles, label), False)
    if cells:
        yield place, Piece(row_text(cells.values()), title, layout=Layout("row"))
    yield from found


def _answered(question: str, answer: str, titles: tuple[str, ...]) -> Piece:
    return Piece(f"{question} {answer}", SUBHEADING.join(titles), layout=Layout(question=question))


def _words(value: Any, place: Place) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else as_text(value, place)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and len(value.split()) <= _MOST_WORDS_OF_A_PIECE


def _is_document(value: Any) -> bool:
    return isinstance(value, str) and (not _is_short_text(value) or "\n" in value.strip())


def _is_label(value: Any) -> bool:
    """A number or a few words, which say nothing without the name of their field."""
    return isinstance(value, int | float) or (
        isinstance(value, str) and not (has_stop(value.strip()) and len(value.split()) > 2)
    )
