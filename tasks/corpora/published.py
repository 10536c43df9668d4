"""Finds a corpus's files in its publisher's layout, and cuts the splits that they lack."""

import filecmp
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from parlai.utils.misc import warn_once

from kgdg_agents.errors import InputError

from ..episodes import FOLDS, Episode, digest, fold_of_each


@dataclass(frozen=True)
class Corpus:
    """What a reader says of its corpus."""

    title: str
    address: str
    # The file of each split that has public labels, as patterns. Messages show the first.
    files: Mapping[str, tuple[str, ...]]
    read: Callable[["Split"], Iterable[Episode]]
    # What never straddles the splits that are cut from one file.
    unit: str = "document"
    # Other files that `read` needs, for messages.
    companions: str = ""
    # From ParlAI's data path to the downloaded folder. None: people fetch the files themselves.
    fetch: Callable[[str], Path] | None = None

    def where_to_get(self) -> str:
        names = ", ".join(patterns[0].removeprefix("**/") for patterns in self.files.values())
        with_others = f", with {self.companions}," if self.companions else ""
        return f"Get {names}{with_others} from {self.address}"


@dataclass(frozen=True)
class Split:
    """One fold, and the file that holds it."""

    corpus: Corpus
    folder: Path
    path: Path
    fold: str
    # All the folds that this file supplies.
    sharers: tuple[str, ...]

    def among(self, records: Iterable[Any], unit_of: Callable[[Any], str]) -> Iterable[Any]:
        """The file's records that belong to this fold."""
        if len(self.sharers) == 1:
            return records
        named = [(digest(unit_of(record)), record) for record in records]
        fold_of, unit = fold_of_each((name for name, _ in named), self.sharers), self.corpus.unit
        if len(fold_of) < len(self.sharers):
            raise InputError(
                f"{self.path} has too few {unit}s to split: {len(fold_of)}. "
                f"{self.corpus.where_to_get()}."
            )
        sizes = ", ".join(f"{[*fold_of.values()].count(fold)} to {fold}" for fold in self.sharers)
        warn_once(
            f"{self.corpus.title} lacks a labelled split here, so the {unit}s of {self.path} are "
            f"shared out by a hash: {sizes}. Scores on these do not compare with published ones."
        )
        return [record for name, record in named if fold_of[name] == self.fold]

    def companion(self, path: Path) -> Path:
        if not path.is_file():
            raise InputError(f"{path} is missing. {self.corpus.where_to_get()}.")
        return path


def read(corpus: Corpus, folder: Path, fold: str) -> list[Episode]:
    split = _split(corpus, folder, fold)
    try:
        episodes = list(corpus.read(split))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {split.path}: {error.strerror}. Check the file.") from error
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{split.path}, or a file that goes with it, is not in the layout of {corpus.title}: "
            f"{cause}. {corpus.where_to_get()}. For dialogues of your own, use -t kgdg:file."
        ) from error
    if not any(episode.replies() for episode in episodes):
        raise InputError(f"{split.path} has no replies for {fold}. {corpus.where_to_get()}.")
    return episodes


def _split(corpus: Corpus, folder: Path, fold: str) -> Split:
    files = files_in(folder, corpus)
    # A test set is never cut, or it would be trained on.
    donor = next((name for name in ("train", "valid") if name in files), None)
    sharers = tuple(name for name in FOLDS if name == donor or name not in files)
    if donor and fold in sharers:
        return Split(corpus, folder, files[donor], fold, sharers)
    if fold in files:
        return Split(corpus, folder, files[fold], fold, (fold,))
    raise InputError(
        f"{folder} has no {fold} file of {corpus.title}. {corpus.where_to_get()}. "
        f"Download into {folder}, or name another folder with --corpus-path."
    )


def files_in(folder: Path, corpus: Corpus) -> dict[str, Path]:
    files = {}
    for fold, patterns in corpus.files.items():
        found = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
        if found:
            files[fold] = found[0]
    for one, other in combinations(files.values(), 2):
        if filecmp.cmp(one, other, shallow=False):
            raise InputError(
                f"{one} and {other} are the same. Keep one, and its {corpus.unit}s will be split."
            )
    return files
