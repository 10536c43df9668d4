"""A file's text, and places in it."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kgdg_agents.errors import InputError

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
RECOGNISE_IT = "Run it through text recognition (OCR)."
_RAISED = str.maketrans("0123456789-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻")


class Place(NamedTuple):
    path: Path
    line: int = 0
    field: str = ""

    def at(self, field: str) -> "Place":
        return Place(self.path, self.line, f"{self.field}, {field}" if self.field else field)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self}: {problem}")

    def __str__(self) -> str:
        line = f"line {self.line}" if self.line else ""
        return ", ".join(filter(None, (str(self.path), line, self.field)))


class UnreadableError(InputError):
    """A scanned, encrypted or damaged document, of which nothing can be read."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}")
        self.problem = problem


class Notes:
    """What a reader left out or doubted: one line for each kind, however often it came up."""

    def __init__(self) -> None:
        self._places: dict[str, list[Place]] = {}

    def add(self, place: Place, note: str) -> None:
        self._places.setdefault(note, []).append(place)

    def __iter__(self) -> Iterator[str]:
        for note, (first, *others) in self._places.items():
            yield f"{first}{f' (and {len(others)} more)' if others else ''}: {note}"


def read_bytes(path: Path, role: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the {role} {path}: {error.strerror}. Check the path."
        ) from error


def read_text(path: Path, role: str) -> str:
    """`role` is what an error message calls the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"Cannot read the {role} {path}: {error.strerror}. Give the path of a text file."
        ) from error
    except UnicodeDecodeError as error:
        place = Place(path, error.object.count(b"\n", 0, error.start) + 1)
        raise place.error(f"the {role} is not UTF-8. Save it as UTF-8 text.") from error
    if "\0" in text:
        place = Place(path, text.count("\n", 0, text.index("\0")) + 1)
        raise place.error(f"the {role} holds NUL bytes. Save it as UTF-8 text.")
    return text


def read_plain_text(path: Path, role: str) -> str:
    if path.suffix.lower() in JSON_SUFFIXES + TABLE_SUFFIXES:
        raise InputError(f"The {role} {path} is not plain text. Save its lines as .txt.")
    return read_text(path, role)


def tidy(text: str) -> str:
    """On one line, with accents in the form that tokenizers were trained on."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def raised(text: str) -> str:
    """A superscript's digits. On the line, 10³ would read as 103."""
    return text.translate(_RAISED) if re.fullmatch(r"[-\u2212]?\d+", text) else text


def wording(text: str) -> str:
    """What stays the same when text is retyped: not its case, punctuation or kind of accent."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text
