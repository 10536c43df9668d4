"""The three embedding metrics of nlg-eval, over word vectors from a text file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from kgdg_agents.errors import InputError

KEYS = ("emb_average", "emb_extrema", "emb_greedy")
_REMEDY = "Give GloVe or word2vec vectors as unpacked UTF-8 text: a word and its numbers a line."


@dataclass(frozen=True)
class WordVectors:
    rows: dict[str, np.ndarray]
    unknown: np.ndarray

    def scores(self, reply: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
        """Each key takes its best reference. A text with no token scores 0."""
        found = [
            _similarities(self._of(reply), self._of(reference))
            for reference in references
            if reply and reference
        ]
        best = np.max(found, axis=0).tolist() if found else [0.0] * len(KEYS)
        return dict(zip(KEYS, best, strict=True))

    def _of(self, tokens: Sequence[str]) -> np.ndarray:
        return np.array([self.rows.get(token, self.unknown) for token in tokens], dtype=np.float64)


def _similarities(reply: np.ndarray, reference: np.ndarray) -> tuple[float, float, float]:
    cosines = _unit(reply) @ _unit(reference).T
    return (
        _unit(reply.sum(axis=0)) @ _unit(reference.sum(axis=0)),
        _unit(_extrema(reply)) @ _unit(_extrema(reference)),
        (cosines.max(axis=0).mean() + cosines.max(axis=1).mean()) / 2,
    )


def _extrema(vectors: np.ndarray) -> np.ndarray:
    highest, lowest = vectors.max(axis=0), vectors.min(axis=0)
    return np.where(highest >= -lowest, highest, lowest)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


@lru_cache(maxsize=1)
def read_word_vectors(path: Path) -> WordVectors:
    """Words are looked up in lower case. A cased entry serves where there is no other."""
    rows: dict[str, np.ndarray] = {}
    width = 0
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                cells = line.strip(" \t\n").replace("\t", " ").split(" ")
                is_header = not rows and len(cells) == 2 and all(map(str.isdigit, cells))
                if is_header or cells == [""]:
                    continue
                width = width or len(cells) - 1
                word, vector = _entry(cells, width, f"{path}, line {number}")
                if word.islower() or word.lower() not in rows:
                    rows[word.lower()] = vector
    except OSError as error:
        raise InputError(
            f"Cannot read --word-vectors {path}: {error.strerror}. {_REMEDY}"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"--word-vectors {path} is not UTF-8 text. {_REMEDY}") from error
    if not rows:
        raise InputError(f"--word-vectors {path} has no vectors. {_REMEDY}")
    return WordVectors(rows, sum(rows.values(), np.zeros(width)) / len(rows))


def _entry(cells: list[str], width: int, place: str) -> tuple[str, np.ndarray]:
    # Counted from the right, as a few of GloVe's words have spaces in them.
    word = " ".join(cells[:-width])
    try:
        vector = np.array(cells[-width:], dtype=np.float32)
    except ValueError:
        vector = None
    if not word or vector is None or not np.isfinite(vector).all():
        raise InputError(f"{place}: not a word and {width or 'its'} numbers. {_REMEDY}")
    return word, vector
