"""A file's text, and places in it."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kgdg_agents.errors import InputError

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
KNOWLEDGE_FILE = "knowledge file"
RECOGNISE_IT = "Run it through text recognition (OCR)."
_RAISED = str.maketrans("0123456789-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻")
# A terminal's sequences for colours, links and titles, and a man page's overstrike.
_TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\(B)|.\x08")
# With the two marks that make a terminal print text backwards.
_CONTROL = re.compile("[\x00-\x08\x0d-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\ufeff]")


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


class Notes:
    """What a reader left out or doubted: one line for each kind, however often it came up."""

    def __init__(self) -> None:
        self._places: dict[str, list[Place]] = {}
        self._left_out: list[str] = []
        self.files_read = self.files_left_out = 0
        self.pages: dict[Path, int] = {}

    def leave_out(self, why: str, files: int = 1) -> None:
        """For whole files of a folder. `why` names them."""
        self._left_out.append(f"Left out: {why}")
        self.files_left_out += files

    def add(self, place: Place, note: str) -> None:
        self._places.setdefault(note, []).append(place)

    def __iter__(self) -> Iterator[str]:
        yield from map(escaped, self._left_out)
        for note, (first, *others) in self._places.items():
            yield escaped(f"{first}{f' (and {len(others)} more)' if others else ''}: {note}")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the {KNOWLEDGE_FILE} {path}: {error.strerror}. Check the path."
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


def printable(text: str) -> str:
    """Without the codes that a terminal would obey. Line feeds and tabs stay."""
    return _CONTROL.sub("", _TERMINAL_CODES.sub("", text)) if _CONTROL.search(text) else text


def escaped(text: str) -> str:
    """With such codes spelled out, for a message or a source, which must still name its file."""
    return _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text)


def raised(text: str) -> str:
    """A superscript's digits. On the line, 10³ would read as 103."""
    return text.translate(_RAISED) if re.fullmatch(r"[-\u2212]?\d+", text) else text


def wording(text: str) -> str:
    """What stays the same when text is retyped: not its case, punctuation or kind of accent."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text
