"""The teacher behind `-t kgdg:file`."""

from pathlib import Path
from typing import ClassVar

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging
from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_scored, is_train_model
from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes

from ..episodes import FOLDS, Episode
from ..teacher import Flags, GroundedTeacher
from .folds import read_folds
from .splits import Splitter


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

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument_group(cls.name).add_argument(
            "--kgdg-split-of",
            type="nonestr",
            default=None,
            help="Split an edited file as it was for this model. The model in use is the default.",
        )
        return parser

    def read(self, fold: str) -> list[Episode]:
        opt = self.opt
        if not opt["kgdg_data"]:
            raise InputError("-t kgdg:file needs your dialogues. Add --kgdg-data PATH.")
        knowledge = Path(opt["kgdg_knowledge"]).expanduser() if opt["kgdg_knowledge"] else None
        # `train_model` asks for the test set last, which is too late to learn that there is none.
        needs_all = self.training and is_train_model(opt) and not opt.get("evaltask")
        path, notes = Path(opt["kgdg_data"]).expanduser(), Notes()
        needed = FOLDS if needs_all else (fold,)
        model = not opt.get("score_seen") and opt.get("kgdg_split_of")
        splitter = Splitter(DataRecord.read(Path(model).expanduser()).splits if model else {})
        keeps_overlap = opt.get("score_seen") or not is_scored(opt)
        bot, fields = opt["kgdg_bot"], opt["kgdg_fields"]
        folds = read_folds(path, knowledge, bot, needed, notes, fields, splitter, keeps_overlap)
        self.splits = splitter.record
        for note in notes:
            warn_once(note)
        sizes = ", ".join(f"{len(episodes)} in {name}" for name, episodes in folds.items())
        logging.info(f"Dialogues of {path}: {sizes}")
        return folds[fold]
