"""Which pieces of a manual give a command or an option, rather than talk about one."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kgdg_agents.answering.weights import Features
from kgdg_agents.answering.words import identifiers
from kgdg_agents.dialogue import SUBHEADING, Piece

_OPTION = re.compile(r"(?<![\w)\]-])--?[A-Za-z]")
# The options that open an entry, up to its description.
_DEFINED = re.compile(r"\W?--?(?:[^\W\d]|\d\b(?![.,:/]\d| \w)).*?(?=:|\s{2}|$)")


def is_entry(piece: Piece) -> bool:
    """Whether it opens with the name that it defines, which a retelling would lose."""
    heading = piece.title.rpartition(SUBHEADING)[2]
    return bool(_defined_by(piece.text) or (heading and piece.text.startswith(f"{heading}: ")))


def _defined_by(text: str) -> str:
    found = _DEFINED.match(text.strip())
    return found[0] if found else ""


class Commands:
    def __init__(self, pieces: Sequence[Piece], follows: np.ndarray) -> None:
        is_code = np.array([piece.layout.kind == "code" for piece in pieces])
        defined = [_defined_by(piece.text) for piece in pieces]
        headings = [_defined_by(piece.title.rpartition(SUBHEADING)[2]) for piece in pieces]
        forms = {
            "code": is_code,
            "leads in to code": np.append(is_code[1:] & follows[1:], False) & ~is_code,
            "has an option": [bool(_OPTION.search(piece.text)) for piece in pieces],
            "defines an option": list(map(bool, defined)),
            "under an option": list(map(bool, headings)),
        }
        self.forms: Features = {name: np.array(has, dtype=float) for name, has in forms.items()}
        self._count, self._definitions = len(pieces), defaultdict(list)
        for place, (own, heading) in enumerate(zip(defined, headings, strict=True)):
            for name in identifiers(f"{own} {heading}"):
                self._definitions[name].append(place)

    def defining(self, message: str) -> np.ndarray:
        """1 for each piece of the entry of an option that the message names."""
        defines = np.zeros(self._count)
        for name in identifiers(message):
            defines[self._definitions.get(name, [])] = 1
        return defines
