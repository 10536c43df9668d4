"""The teacher of a corpus in its publisher's layout. It cuts the splits that the files lack."""

import filecmp
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

from parlai.utils.misc import warn_once

from kgdg_agents.errors import InputError

from ..episodes import FOLDS, Episode, digest, fold_of_each
from ..teacher import Flags, GroundedTeacher

# The file of each split that has public labels, as patterns. Messages show the first.
Files = Mapping[str, tuple[str, ...]]


class PublishedTeacher(GroundedTeacher):
    """A corpus gives its `name`, `title`, `address`, `files` and `read_split`."""

    title: ClassVar[str]
    address: ClassVar[str]
    files: ClassVar[Files]
    # Other files that `read_split` needs, for messages.
    companions: ClassVar[str] = ""
    # What never straddles the splits that are cut from one file.
    unit: ClassVar[str] = "document"
    flags: ClassVar[Flags] = {
        "corpus_path": {
            "type": "nonestr",
            "default": None,
            "help": "A folder with the publisher's files, in place of ParlAI's data folder. "
            "For several corpora, it has a folder for each, named as the teacher is.",
        }
    }

    @abstractmethod
    def read_split(self, split: "Split") -> Iterable[Episode]: ...

    def default_folder(self, datapath: str) -> Path:
        """A corpus that can download itself does so here."""
        return Path(datapath, self.name.removeprefix("kgdg:"))

    def read(self, fold: str) -> list[Episode]:
        split = self._split(fold)
        try:
            episodes = list(self.read_split(split))
        except InputError:
            raise
        except OSError as error:
            raise InputError(
                f"Cannot read {split.path}: {error.strerror}. Check the file."
            ) from error
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise self.error(
                f"{split.path}, or a file that goes with it, is not in the layout of {self.title}: "
                f"{cause}.",
                " For dialogues of your own, use -t kgdg:file.",
            ) from error
        if not any(episode.replies() for episode in episodes):
            raise self.error(f"{split.path} has no replies for {fold}.")
        return episodes

    def error(self, problem: str, more: str = "") -> InputError:
        """With the advice on where to get the files."""
        names = ", ".join(patterns[0].removeprefix("**/") for patterns in self.files.values())
        with_others = f", with {self.companions}," if self.companions else ""
        return InputError(f"{problem} Get {names}{with_others} from {self.address}.{more}")

    def _split(self, fold: str) -> "Split":
        folder = self._folder()
        files = self._files_in(folder)
        # A test set is never cut, or it would be trained on.
        donor = next((name for name in ("train", "valid") if name in files), None)
        sharers = tuple(name for name in FOLDS if name == donor or name not in files)
        if donor and fold in sharers:
            return Split(self, folder, files[donor], fold, sharers)
        if fold in files:
            return Split(self, folder, files[fold], fold, (fold,))
        raise self.error(
            f"{folder} has no {fold} file of {self.title}.",
            f" Download into {folder}, or name another folder with --corpus-path.",
        )

    def _folder(self) -> Path:
        if not self.opt["corpus_path"]:
            return self.default_folder(self.opt["datapath"])
        given = Path(self.opt["corpus_path"]).expanduser()
        if not given.is_dir():
            raise InputError(f"--corpus-path {given} is no folder. Name the one with the files.")
        # With none of this corpus's files, it may be the folder of several corpora.
        inner = given / self.name.removeprefix("kgdg:")
        return given if not inner.is_dir() and self._files_in(given) else inner

    def _files_in(self, folder: Path) -> dict[str, Path]:
        files = {}
        for fold, patterns in self.files.items():
            if found := [path for pattern in patterns for path in sorted(folder.glob(pattern))]:
                files[fold] = found[0]
        for one, other in combinations(files.values(), 2):
            if filecmp.cmp(one, other, shallow=False):
                raise InputError(
                    f"{one} and {other} are the same. Keep one, and its {self.unit}s will be split."
                )
        return files


@dataclass(frozen=True)
class Split:
    """One fold, and the file that holds it."""

    corpus: PublishedTeacher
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
            raise self.corpus.error(f"{self.path} has too few {unit}s to split: {len(fold_of)}.")
        sizes = ", ".join(f"{[*fold_of.values()].count(fold)} to {fold}" for fold in self.sharers)
        warn_once(
            f"{self.corpus.title} lacks a labelled split here, so the {unit}s of {self.path} are "
            f"shared out by a hash: {sizes}. Scores on these do not compare with published ones."
        )
        return [record for name, record in named if fold_of[name] == self.fold]

    def companion(self, path: Path) -> Path:
        if not path.is_file():
            raise self.corpus.error(f"{path} is missing.")
        return path
