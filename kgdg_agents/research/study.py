"""Manual evaluation: a blind sheet and its key go out, and filled sheets come back in."""

import csv
import hashlib
import random
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Literal
from zipfile import BadZipFile

import numpy as np
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from pydantic import TypeAdapter, ValidationError

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema
from kgdg_agents.files.tables import table_records
from kgdg_agents.files.text import Notes, Place, tidy, wording
from kgdg_agents.research.jobs import read_record, write_record
from kgdg_agents.research.resampling import Tally, interval, ratio
from kgdg_agents.research.runs import Case, SystemReply
from kgdg_agents.research.systems import ComparisonGroup, System
from kgdg_agents.research.tables import Cell, Estimate, Table

_FORMAT = 1
CRITERIA = {
    "scores": {
        "fluency": "The reply reads as natural, correct language.",
        "coherence": "It follows from the conversation.",
        "informativeness": "It gives useful information that the knowledge supports.",
    },
    "votes": {
        "fluency": "Which reply reads most naturally?",
        "knowledge_relevance": "Which best draws on the knowledge?",
        "knowledge_fitness": "Whose choice of knowledge best suits the conversation?",
    },
}
# What a rater can be asked to read for one item.
_MOST_KNOWLEDGE_CHARACTERS = 3000
_MOST_TURNS = 8
# No vowels and no digits: an id is never a word, a number or a date.
_ID_LETTERS = "bcdfghjkmnpqrstv"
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
_MEANINGS = {
    "scores": "Mean scores, from 0 to 1.",
    "votes": "Percentages of the votes. A vote for a reply that several systems gave is shared.",
}

Kind = Literal["scores", "votes"]
# By item id and criterion: a score, or the index of a choice.
Ratings = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Choice:
    text: str
    # Systems that gave the same reply share it, and its ratings.
    systems: list[str]


@dataclass(frozen=True)
class Item:
    """One row of the sheet: a reply to score, or replies to vote on."""

    example_id: str
    conversation: str
    knowledge: str
    choices: list[Choice]


@dataclass(frozen=True)
class Study:
    kind: Kind
    systems: list[str]
    # By id, in the sheet's order.
    items: dict[str, Item]

    @property
    def reply_columns(self) -> list[str]:
        letters = ascii_uppercase[: len(self.systems)]
        return [f"reply_{letter}" for letter in letters] if self.kind == "votes" else ["reply"]

    @property
    def header(self) -> list[str]:
        shown = ["item", "conversation", "knowledge", *self.reply_columns]
        return [*shown, *CRITERIA[self.kind], "comment"]


def choose_systems(group: ComparisonGroup, names: Sequence[str]) -> list[System]:
    offered = {
        system.label: system
        for system in group.systems
        if system.is_on_all_data
        and any(given.text is not None for given in system.runs[0].replies.values())
    }
    usual = [n for n, s in offered.items() if not s.paper or s.experiment in ("main", "baseline")]
    if not offered:
        raise InputError("These runs wrote no replies. Evaluate without --skip-generation.")
    if set(names) - offered.keys() or not (names or usual):
        raise InputError(f"--systems must be among: {'; '.join(offered)}. Quote each name.")
    return [offered[name] for name in dict.fromkeys(names or usual)]


def design_study(
    group: ComparisonGroup, systems: Sequence[System], kind: Kind, examples: int, seed: int
) -> Study:
    if kind == "votes" and not 2 <= len(systems) <= len(ascii_uppercase):
        raise InputError("A vote is among 2 to 26 systems. Give more runs, or name some --systems.")
    rng, items = random.Random(seed), list[Item]()
    for name in group.shuffled_ids(seed)[:examples]:
        case, given = group.cases[name], [system.runs[0].replies[name] for system in systems]
        writers: dict[str, list[str]] = {}
        for system, reply in zip(systems, given, strict=True):
            writers.setdefault(_evenly_styled(reply.text or ""), []).append(system.label)
        choices = [Choice(text, labels) for text, labels in writers.items()]
        rng.shuffle(choices)
        rows = [choices] if kind == "votes" else [[choice] for choice in choices]
        items += [Item(name, _conversation(case), _knowledge(case, given), row) for row in rows]
    # Ids follow from the whole study, so that a sheet cannot be read with another's key.
    whole = hashlib.sha256(ascii([kind, items]).encode()).hexdigest()
    ids = (hashlib.sha256(f"{whole}{row}".encode()).hexdigest()[:10] for row in range(len(items)))
    names = ["".join(_ID_LETTERS[int(digit, 16)] for digit in digits) for digits in ids]
    return Study(kind, [system.label for system in systems], dict(zip(names, items, strict=True)))


def _evenly_styled(text: str) -> str:
    """Evens out case and spaced punctuation, which would tell raters which system wrote it."""
    text = re.sub(r" (?=[.,!?;:](?: |$)|n't\b|'(?:s|m|d|re|ve|ll)\b)", "", tidy(text))
    return re.sub(r"(?:^|(?<=[.!?] ))\w|\bi\b(?!\.\w)", lambda letter: letter[0].upper(), text)


def _conversation(case: Case) -> str:
    turns = case.context.turns[-_MOST_TURNS:]
    lines = [f"{'Bot' if turn.by_bot else 'Partner'}: {turn.text}" for turn in turns]
    topic = [f"Topic: {case.context.topic}"] if case.context.topic else []
    return "\n".join([*topic, *(lines or ["The bot speaks first."])])


def _knowledge(case: Case, replies: Sequence[SystemReply]) -> str:
    """The same for every reply, and never marked with who cited what."""
    pool: Sequence[Piece] = case.context.pool
    if sum(len(piece.text) for piece in pool) > _MOST_KNOWLEDGE_CHARACTERS:
        cited = [case.answer.gold, *(reply.evidence for reply in replies)]
        texts = {piece.text for pieces in cited for piece in pieces or ()}
        pool = [piece for piece in pool if piece.text in texts]
    return "\n".join(dict.fromkeys(f"• {piece.text}" for piece in pool))


def write_study(study: Study, folder: Path) -> None:
    names = ["key.json", "sheet.xlsx", "sheet.csv", "instructions.txt"]
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists, and may be in use. Choose another --out.")
    criteria, replies, rows = CRITERIA[study.kind], study.reply_columns, [study.header]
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
        write_record(folder / "key.json", {"format": _FORMAT, **asdict(study)})
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --out."
        ) from error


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


def read_key(path: Path) -> Study:
    try:
        return TypeAdapter(Study).validate_python(read_record(path, "study's key", _FORMAT))
    except ValidationError as error:
        raise Place(path, field=".".join(map(str, error.errors()[0]["loc"]))).error(
            "the key is damaged. Give the key.json that `kgdg study export` wrote."
        ) from error


def read_sheet(path: Path, study: Study, notes: Notes) -> Ratings:
    criteria, replies = CRITERIA[study.kind], study.reply_columns
    schema, ratings, seen = Schema(**dict.fromkeys(study.header, "")), Ratings(), set[str]()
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


def results_table(study: Study, sheets: Sequence[Ratings]) -> Table:
    criteria = CRITERIA[study.kind]
    rows: list[list[Cell]] = [
        [system, *(_estimate(study, sheets, system, criterion) for criterion in criteria)]
        for system in study.systems
    ]
    kappas = [fleiss_kappa(_categories(study, sheets, criterion)) for criterion in criteria]
    agreement: list[Cell] = [
        "undefined" if kappa is None else Estimate(kappa, 2) for kappa in kappas
    ]
    examples = len({item.example_id for item in study.items.values()})
    note = (
        f"Raters: {len(sheets)}. Examples: {examples}. {_MEANINGS[study.kind]} "
        "Brackets hold 95% bootstrap intervals over examples."
    )
    header = ["System", *(name.replace("_", " ").capitalize() for name in criteria)]
    return Table("Manual evaluation", header, [rows, [["Fleiss' kappa", *agreement]]], [note])


def _estimate(study: Study, sheets: Sequence[Ratings], system: str, criterion: str) -> Cell:
    credits: dict[str, list[float]] = {}
    for name, item in study.items.items():
        for rating in (sheet[name, criterion] for sheet in sheets if (name, criterion) in sheet):
            if study.kind == "votes":
                writers = item.choices[int(rating)].systems
                credit = 100 * (system in writers) / len(writers)
                credits.setdefault(item.example_id, []).append(credit)
            elif system in item.choices[0].systems:
                credits.setdefault(item.example_id, []).append(rating)
    if not credits:
        return ""
    tally = Tally(np.array([(sum(given), len(given)) for given in credits.values()]), ratio)
    return Estimate(tally.value(), 1 if study.kind == "votes" else 2, interval(tally))


def _categories(study: Study, sheets: Sequence[Ratings], criterion: str) -> list[list[Hashable]]:
    """A vote's category is its system, since letters change from row to row."""
    items: list[list[Hashable]] = []
    for name, item in study.items.items():
        given = [sheet[name, criterion] for sheet in sheets if (name, criterion) in sheet]
        if len(given) < len(sheets):
            continue
        if study.kind == "scores":
            items.append([*given])
        elif len(item.choices) > 1:  # With one reply on offer, raters cannot but agree.
            items.append([tuple(item.choices[int(vote)].systems) for vote in given])
    return items


def fleiss_kappa(items: Sequence[Sequence[Hashable]]) -> float | None:
    """Each item has one category from each rater. None where agreement has no meaning."""
    totals = Counter(category for item in items for category in item)
    if len(totals) < 2 or (raters := len(items[0])) < 2:
        return None
    agreeing = sum(count * (count - 1) for item in items for count in Counter(item).values())
    observed = agreeing / (len(items) * raters * (raters - 1))
    by_chance = sum((count / totals.total()) ** 2 for count in totals.values())
    return (observed - by_chance) / (1 - by_chance)
