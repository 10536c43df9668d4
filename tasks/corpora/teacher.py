"""The teacher of a corpus that is read in its publisher's layout."""

from pathlib import Path
from typing import ClassVar

from kgdg_agents.errors import InputError

from ..episodes import Episode
from ..teacher import Flags, GroundedTeacher
from . import published


class PublishedTeacher(GroundedTeacher):
    corpus: ClassVar[published.Corpus]
    flags: ClassVar[Flags] = {
        "corpus_path": {
            "type": "nonestr",
            "default": None,
            "help": "A folder with the publisher's files, in place of ParlAI's data folder. "
            "For several corpora, it has a folder for each, named as the teacher is.",
        }
    }

    def read(self, fold: str) -> list[Episode]:
        return published.read(self.corpus, self._folder(), fold)

    def _folder(self) -> Path:
        name, datapath = self.name.removeprefix("kgdg:"), self.opt["datapath"]
        if not self.opt["corpus_path"]:
            return self.corpus.fetch(datapath) if self.corpus.fetch else Path(datapath, name)
        given = Path(self.opt["corpus_path"]).expanduser()
        if not given.is_dir():
            raise InputError(f"--corpus-path {given} is no folder. Name the one with the files.")
        # With none of this corpus's files, it may be the folder of several corpora.
        is_own = not (given / name).is_dir() and published.files_in(given, self.corpus)
        return given if is_own else given / name
