"""Writes the raters' sheet, as a workbook and as CSV, and reads a filled one of either kind."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from zipfile import BadZipFile

from openpyxl import Workbook, load_workbook
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema
from kgdg_agents.files.tables import table_records
from kgdg_agents.files.text import Notes, Place, wording
from kgdg_agents.research.study.design import CRITERIA, Item, Study

# By item id and criterion: a score, or the index of a choice.
Ratings = dict[tuple[str, str], float]

_SCORES = ("0", "0.5", "1")
_TASKS = {
    "scores": "Read the conversation and the knowledge. Then score the bot's reply on each point: "
    "0 for no, 0.5 for partly, 1 for yes.",
    "votes": "Read the conversation and the knowledge. Then give the letter of the best reply on "
    "each point. Letters are dealt anew in every row.",
}
_WIDTHS = {"item": 12, "conversation": 60, "knowledge": 60, "reply": 36}
_MOST_CELL_CHARACTERS = 32_000
_NOT_IN_A_WORKBOOK = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def write_study(study: Study, folder: Path) -> None:
    names = ["key.json", "sheet.xlsx", "sheet.csv", "instructions.txt"]
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists, and may be in use. Choose another --out.")
    criteria, replies = CRITERIA[study.kind], _reply_columns(study)
    rows = [["item", "conversation", "knowledge", *replies, *criteria, "comment"]]
    for name, item in study.items.items():
        texts = [item.conversation, item.knowledge, *_reply_cells(item, len(replies))]
        rows.append([name, *map(_fit, texts), *[""] * (len(criteria) + 1)])
    points = [f"{name}: {question}" for name, question in criteria.items()]
    instructions = [_TASKS[study.kind], *points, "Work alone, and change no other column."]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _workbook(study, rows, instructions).save(folder / "sheet.xlsx")
        with (folder / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(rows)
        (folder / "instructions.txt").write_text("\n".join(instructions) + "\n", encoding="utf-8")
        (folder / "key.json").write_text(study.key(), encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --out."
        ) from error


def _reply_columns(study: Study) -> list[str]:
    letters = ascii_uppercase[: len(study.systems)]
    return [f"reply_{letter}" for letter in letters] if study.kind == "votes" else ["reply"]


def _reply_cells(item: Item, columns: int) -> list[str]:
    # Within quotation marks, no reply is taken for a formula, a number or a date.
    cells = [f"“{choice.text}”" for choice in item.choices]
    return cells + [""] * (columns - len(cells))


def _fit(text: str) -> str:
    return _NOT_IN_A_WORKBOOK.sub(" ", text)[:_MOST_CELL_CHARACTERS]


def _workbook(study: Study, rows: list[list[str]], instructions: list[str]) -> Workbook:
    book = Workbook()
    sheet = book.active
    sheet.title, sheet.freeze_panes = "Ratings", "B2"
    for row in rows:
        sheet.append([cell or None for cell in row])
    allowed = _SCORES if study.kind == "scores" else ascii_uppercase[: len(study.systems)]
    menu = DataValidation("list", formula1=f'"{",".join(allowed)}"', allow_blank=True)
    sheet.add_data_validation(menu)
    for number, (heading, *cells) in enumerate(sheet.columns, 1):
        letter, is_rated = get_column_letter(number), heading.value in CRITERIA[study.kind]
        width = 20 if is_rated else _WIDTHS.get(heading.value.partition("_")[0], 20)
        heading.font, sheet.column_dimensions[letter].width = Font(bold=True), width
        for cell in cells:
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        if is_rated:
            menu.add(f"{letter}2:{letter}{len(rows)}")
    guide = book.create_sheet("Instructions")
    for line in instructions:
        guide.append([line])
    return book


def read_sheet(path: Path, study: Study, notes: Notes) -> Ratings:
    criteria, replies = CRITERIA[study.kind], _reply_columns(study)
    fields = ["item", "conversation", "knowledge", *replies, *criteria, "comment"]
    schema, ratings, seen = Schema(**dict.fromkeys(fields, "")), Ratings(), set[str]()
    for place, record in _records(path, notes):
        if lacking := {"item", *criteria} - set(map(schema.field_of, record)):
            raise place.error(f"the row has no `{min(lacking)}` cell. Keep the sheet's columns.")
        cells = schema.read(record, place, notes)
        name = cells.get("item", "").lower()
        if name not in study.items:
            raise place.at("item").error(
                f"{name!r:.40} is not in this study. Restore the id, or give this sheet's own key."
            )
        if name in seen:
            raise place.at("item").error(f"{name} is given twice. Give each rater's sheet apart.")
        seen.add(name)
        item = study.items[name]
        for column, text in zip(replies, _reply_cells(item, len(replies)), strict=True):
            if column in cells and _letters(cells[column]) != _letters(_fit(text)):
                raise place.at(column).error(
                    f"this is not the reply of item {name}. Was one column sorted without the rest?"
                )
        for criterion in criteria.keys() & cells.keys():
            ratings[name, criterion] = _rating(cells[criterion], study, item, place.at(criterion))
    if not ratings:
        raise InputError(f"{path} holds no ratings. Give the sheets that raters filled in.")
    if blanks := len(study.items) * len(criteria) - len(ratings):
        notes.add(Place(path), f"{blanks} ratings are missing. Kappa leaves their items out.")
    return ratings


def _letters(text: str) -> str:
    """What survives a spreadsheet that straightens quotation marks or drops accents."""
    return re.sub("[^a-z0-9]", "", wording(text))


def _rating(cell: str, study: Study, item: Item, place: Place) -> float:
    if study.kind == "scores":
        if re.fullmatch(r"[01]([.,]0*)?|0?[.,]50*", cell):
            return float(cell.replace(",", "."))
        raise place.error(f"{cell!r:.40} is no score. Give 0, 0.5 or 1.")
    letters = list(ascii_uppercase[: len(item.choices)])
    letter = re.sub(r"^REPLY[ _]?", "", cell.upper())
    if letter not in letters:
        raise place.error(
            f"{cell!r:.40} is no reply of this row. Give one of {', '.join(letters)}."
        )
    return letters.index(letter)


def _records(path: Path, notes: Notes) -> Iterator[tuple[Place, dict[str, str]]]:
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or .csv.")
    if path.suffix.lower() != ".xlsx":
        yield from table_records(path, "sheet", Schema(text="item"), notes)
        return
    try:
        book = load_workbook(path, data_only=True)
    except (OSError, BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(
            f"Cannot read the sheet {path} ({error}). Save it as .xlsx again."
        ) from error
    header: list[str] = []
    sheet = book["Ratings"] if "Ratings" in book.sheetnames else book.active
    for number, values in enumerate(sheet.values, 1):
        cells = ["" if value is None else str(value).strip() for value in values]
        if header and any(cells):
            yield Place(path, number), dict(zip(header, cells, strict=True))
        elif "item" in map(str.lower, cells):
            header = cells
    if not header:
        raise InputError(f"{path} has no `item` column. Keep the sheet's first row.")
