"""Finds the fields of a record under the names that people give them."""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes, Place, tidy

_SURROGATE = re.compile("[\ud800-\udfff]")


def plain_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


class Schema:
    """Each keyword is a field, and its value the other names of that field, the best first."""

    def __init__(self, **fields: str) -> None:
        self._use({field: [field, *others.split()] for field, others in fields.items()}, fields)

    def _use(self, names: dict[str, list[str]], guarded: Collection[str]) -> None:
        self.names, self._guarded = names, guarded
        self._fields = {plain_name(n): field for field, own in names.items() for n in own}
        self._positions = lru_cache(maxsize=256)(self._find_positions)
        self._layout = lru_cache(maxsize=256)(self._find_layout)

    def renamed(self, given: Mapping[str, str], guarded: Collection[str]) -> "Schema":
        """A name in `given` is the best for its field, and stands for no other.

        A name that is nearly that of a field is refused only if the field is `guarded`.
        """
        taken = set(map(plain_name, given.values()))
        names = {
            field: [name for name in own if plain_name(name) not in taken]
            for field, own in self.names.items()
        }
        for field in names.keys() & given.keys():
            names[field].insert(0, given[field])
        schema = Schema()
        schema._use(names, guarded)
        return schema

    def field_of(self, name: str) -> str | None:
        return self._fields.get(plain_name(name))

    def layout(self, names: Sequence[str], place: Place, notes: Notes) -> dict[str, int]:
        """Where among `names` each field is."""
        try:
            layout, unread = self._layout(tuple(names))
        except InputError as error:
            raise place.error(str(error)) from error
        for name in unread:
            notes.add(place, self.unread_note(name))
        return layout

    def unread_note(self, name: str) -> str:
        return f"`{name}` is not read. The fields are {', '.join(self.names)}."

    def read(self, record: Mapping[str, Any], place: Place, notes: Notes) -> dict[str, Any]:
        """The fields that have a value."""
        values = list(record.values())
        layout = self.layout(list(record), place, notes)
        return {field: values[i] for field, i in layout.items() if not is_blank(values[i])}

    def glance(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that a record has, blank or not, with no notes or refusals."""
        values = list(record.values())
        return {field: values[i] for field, i in self._positions(tuple(record)).items()}

    def _find_positions(self, names: tuple[str, ...]) -> dict[str, int]:
        spellings = [plain_name(name) for name in names]
        positions: dict[str, int] = {}
        for spelling, field in self._fields.items():
            if spelling in spellings:
                positions.setdefault(field, spellings.index(spelling))
        return positions

    def _find_layout(self, names: tuple[str, ...]) -> tuple[dict[str, int], list[str]]:
        spellings = [plain_name(name) for name in names]
        for spelling in self._fields:
            if spellings.count(spelling) > 1:
                raise InputError(f"`{names[spellings.index(spelling)]}` is given twice. Keep one.")
        layout = self._positions(names)
        unread = [name for i, name in enumerate(names) if i not in layout.values() and name.strip()]
        absent = [field for field in self._guarded if field not in layout]
        for name in unread:
            # Passing over a misspelt `knowledge` would train a model on none.
            for meant in get_close_matches(plain_name(name), absent, n=1, cutoff=0.85):
                raise InputError(f"`{name}` is not a field. Rename it `{meant}`, or remove it.")
        return layout, unread


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object, place: Place) -> str:
    """Text on one line. A number is text too: ids and short answers are often saved as one."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise place.error(f"{value!r:.60} is not text. Put text here, in quotes.")
    text = str(value)
    if _SURROGATE.search(text):
        raise place.error("the text holds half a character, such as a cut emoji. Remove it.")
    return tidy(text)
