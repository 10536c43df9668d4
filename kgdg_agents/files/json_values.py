"""JSON Lines and JSON arrays, with the line on which each value starts."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError
from kgdg_agents.files.limits import too_deep
from kgdg_agents.files.text import Place, read_text

# Joining files with `cat` leaves their byte-order marks between the lines.
_BEFORE_A_VALUE = re.compile(r"[\s\ufeff]*")
_BEFORE_AN_ITEM = re.compile(r"\s*,?\s*")


def json_values(path: Path, role: str) -> Iterator[tuple[Place, Any]]:
    """The file's values, or the items of its one array. There is at least one."""
    text = read_text(path, role)
    values = _values(path, text, 0, len(text), _BEFORE_A_VALUE)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], list):
        values = _values(path, text, text.index("[") + 1, text.rindex("]"), _BEFORE_AN_ITEM)
        first = list(islice(values, 1))
    if not first:
        raise InputError(f"The {role} {path} is empty. Check that it is the right file.")
    return chain(first, values)


def _values(
    path: Path, text: str, start: int, stop: int, gap: re.Pattern[str]
) -> Iterator[tuple[Place, Any]]:
    # pandas and Python write a missing value as NaN.
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=lambda name: None)
    line, counted = 1, 0
    while (skipped := gap.match(text, start)) and (start := skipped.end()) < stop:
        line += text.count("\n", counted, start)
        place, counted = Place(path, line), start
        try:
            value, start = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            begun = f", in the value that starts on line {line}" if error.lineno != line else ""
            raise Place(path, error.lineno, f"column {error.colno}").error(
                f"not valid JSON ({error.msg.removesuffix(' at')}){begun}. "
                "Check its quotes, commas and brackets. JSON has no comments."
            ) from error
        except RecursionError as error:
            raise too_deep(place) from error
        except ValueError as error:
            raise place.error(str(error)) from error
        yield place, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        twice = next(key for key in found if keys.count(key) > 1)
        raise InputError(f"the key `{twice}` is given twice. Keep one.")
    return found
