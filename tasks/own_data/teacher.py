"""The teacher behind `-t kgdg:file`."""

from pathlib import Path
from typing import ClassVar

from parlai.utils import logging
from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_train_model
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes

from ..episodes import FOLDS, Episode
from ..teacher import Flags, GroundedTeacher
from .folds import read_folds


class FileTeacher(GroundedTeacher):
    """People's own dialogues."""

    name = "kgdg:file"
    flags: ClassVar[Flags] = {
        "kgdg_data": {
            "type": "nonestr",
            "default": None,
            "help": "A JSON Lines, JSON, CSV or TSV file, or a folder with train, valid and test.",
        },
        "kgdg_knowledge": {
            "type": "nonestr",
            "default": None,
            "help": "A file of knowledge for all dialogues. In a folder, knowledge.* is one.",
        },
        "kgdg_bot": {
            "type": "nonestr",
            "default": None,
            "help": "The speaker whose turns are learned. Commas separate several.",
        },
        "kgdg_fields": {
            "type": "nonestr",
            "default": None,
            "help": "Your names for our fields or columns, as in reply=answer,knowledge=page. "
            "Inside -t, write reply;answer+knowledge;page.",
        },
    }

    def read(self, fold: str) -> list[Episode]:
        opt = self.opt
        if not opt["kgdg_data"]:
            raise InputError("-t kgdg:file needs your dialogues. Add --kgdg-data PATH.")
        knowledge = Path(opt["kgdg_knowledge"]).expanduser() if opt["kgdg_knowledge"] else None
        # `train_model` asks for the test set last, which is too late to learn that there is none.
        needs_all = self.training and is_train_model(opt) and not opt.get("evaltask")
        path, notes = Path(opt["kgdg_data"]).expanduser(), Notes()
        needed = FOLDS if needs_all else (fold,)
        folds = read_folds(path, knowledge, opt["kgdg_bot"], needed, notes, opt["kgdg_fields"])
        for note in notes:
            warn_once(note)
        sizes = ", ".join(f"{len(episodes)} in {name}" for name, episodes in folds.items())
        logging.info(f"Dialogues of {path}: {sizes}")
        return folds[fold]
