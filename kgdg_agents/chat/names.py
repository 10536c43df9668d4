"""Codes, numbered things, options and files, which a question must match exactly.

To a model, F28 and F82 are much the same.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kgdg_agents.chat.passages import is_entry
from kgdg_agents.dialogue import Piece
from kgdg_agents.words import content_stems

_TOKEN = re.compile(r"--?\w[\w-]*|[$£€¥]?\w+(?:[-.,:/]\w+)*%?|[.;!?]")
_OPTION = re.compile(r"--[a-z][\w-]+|-[A-Za-z]")
_CODE = re.compile(r"[a-z][\w.-]*\d[\w.-]*|\d+(-\d{3,})+")
_NUMBER = re.compile(r"\d+(\.\d+)*")
_DIGITS = re.compile(r"\d+")
_FILE = re.compile(r"([^/\\]+\.\w+)(?::\d+|#.*|, page \d+)?$")
# A number after one of these is an amount. After another content word, it is a label.
_COMPARING = frozenset(content_stems("over under above below before after since until least most"))


def file_name(piece: Piece) -> str:
    found = _FILE.search(piece.source)
    return found[1] if found else ""


class Names:
    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._holders: dict[str, set[int]] = defaultdict(set)
        self._files: dict[str, set[int]] = defaultdict(set)
        self._entries: dict[str, set[int]] = defaultdict(set)
        for at, piece in enumerate(pieces):
            term = piece.text.partition(": " if ": " in piece.text else " ")[0]
            for name in _names(term) if is_entry(piece) else ():
                self._entries[name].add(at)
            # Of "Old lease.md", a question's token is the last word.
            self._files[(file := file_name(piece)).lower().rpartition(" ")[2]].add(at)
            stem = file.rpartition(".")[0]
            for name in _names(f"{stem} . {stem.replace('_', ' ')} . {piece.title} . {piece.text}"):
                self._holders[name].add(at)
        self._families: dict[str, set[str]] = defaultdict(set)
        for name in self._holders:
            self._families[_shape(name)].add(name)
        self._suffixes = tuple({name[name.rfind(".") :] for name in self._files if name})

    def files(self, question: str) -> Iterator[set[int]]:
        """For each file that it names, the pieces. One that a text only mentions is left out."""
        for name in (token.rpartition("/")[2] for token in _TOKEN.findall(question.lower())):
            if name in self._files or (name.endswith(self._suffixes) and name not in self._holders):
                yield self._files.get(name, set())

    def replace_files(self, question: str, word: str) -> str:
        return _TOKEN.sub(lambda found: word if any(self.files(found[0])) else found[0], question)

    def holders(self, question: str) -> Iterator[set[int]]:
        """For each name that could be taken for another, the pieces that have it. Perhaps none."""
        yield from self.files(question)
        for name in _names(question):
            others = self._families.get(_shape(name), set()) - {name}
            if name.endswith(self._suffixes):
                continue
            if name in self._entries and set(content_stems(question)) <= {
                *content_stems(name),
                "mean",
            }:
                yield self._entries[name]  # What an option does is in its entry.
            elif " " in name:  # "Alarm 301" may also stand as "Code: 301".
                if len(others) > 1 or (others and name in self._holders):
                    yield self._holders.get(name) or self._holders.get(name.split()[1], set())
            elif name.startswith("-") or (others and not _NUMBER.fullmatch(name)):
                yield self._holders.get(name, set())


def _names(text: str) -> Iterator[str]:
    tokens = _TOKEN.findall(text)
    for before, token in zip(["", *tokens], tokens, strict=False):
        name = token.lower()
        if _OPTION.fullmatch(token):
            yield token
        elif _NUMBER.fullmatch(name):
            yield name
            label = content_stems(before) if before.isalpha() else []
            if label and label[0] not in _COMPARING:
                yield f"{label[0]} {name}"
        elif _CODE.fullmatch(name) or "." in name[1:]:
            yield name.rpartition("/")[2]


def _shape(name: str) -> str:
    return _DIGITS.sub("0", name)
