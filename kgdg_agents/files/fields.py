"""Finds the fields of a record under the names that people give them."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes, Place, tidy

_SURROGATE = re.compile("[\ud800-\udfff]")


def _spelling(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


class Schema:
    """Each keyword is a field, and its value the other names of that field, the best first."""

    def __init__(self, **fields: str) -> None:
        self.names = {field: [field, *others.split()] for field, others in fields.items()}
        self._fields = {_spelling(n): field for field, names in self.names.items() for n in names}
        self._layout = lru_cache(maxsize=256)(self._find_layout)

    def field_of(self, name: str) -> str | None:
        return self._fields.get(_spelling(name))

    def layout(self, names: Sequence[str], place: Place, notes: Notes) -> dict[str, int]:
        """Where among `names` each field is."""
        try:
            layout, unread = self._layout(tuple(names))
        except InputError as error:
            raise place.error(str(error)) from error
        for name in unread:
            notes.add(place, f"`{name}` is not read. The fields are {', '.join(self.names)}.")
        return layout

    def read(self, record: Mapping[str, Any], place: Place, notes: Notes) -> dict[str, Any]:
        """The fields that have a value."""
        values = list(record.values())
        layout = self.layout(list(record), place, notes)
        return {field: values[i] for field, i in layout.items() if not is_blank(values[i])}

    def _find_layout(self, names: tuple[str, ...]) -> tuple[dict[str, int], list[str]]:
        spellings = [_spelling(name) for name in names]
        layout: dict[str, int] = {}
        for spelling, field in self._fields.items():
            if spellings.count(spelling) > 1:
                raise InputError(f"`{names[spellings.index(spelling)]}` is given twice. Keep one.")
            if spelling in spellings:
                layout.setdefault(field, spellings.index(spelling))
        unread = [name for i, name in enumerate(names) if i not in layout.values() and name.strip()]
        absent = [field for field in self.names if field not in layout]
        for name in unread:
            # Passing over a misspelt `knowledge` would train a model on none.
            for meant in get_close_matches(_spelling(name), absent, n=1, cutoff=0.85):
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
