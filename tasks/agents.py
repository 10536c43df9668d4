"""The teachers behind `-t kgdg:NAME`."""

from pathlib import Path
from typing import ClassVar

from parlai.utils import logging
from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_train_model
from kgdg_agents.errors import CommandError, InputError
from kgdg_agents.files.text import Notes

from .corpora import cmu_dog, personachat, wow
from .episodes import Episode
from .own_data.folds import FOLDS, read_folds
from .teacher import Flags, GroundedTeacher

_SAMPLE = Path(__file__).parent / "sample"


class WowTeacher(GroundedTeacher):
    """Wizard of Wikipedia, scored on topics that training has seen."""

    name = "kgdg:wow"
    split = "random_split"
    flags: ClassVar[Flags] = {
        "wow_historical_count": {
            "type": "bool",
            "default": False,
            "help": "Drop the last turn of a wizard who both opens and closes, as ParlAI does.",
        }
    }

    def read(self, fold: str) -> list[Episode]:
        return wow.read(self.opt["datapath"], fold, self.split, self.opt["wow_historical_count"])


class WowUnseenTeacher(WowTeacher):
    """The same training set, scored on new topics."""

    name = "kgdg:wow_unseen"
    split = "topic_split"


class CmuDogTeacher(GroundedTeacher):
    name = "kgdg:cmu_dog"
    flags: ClassVar[Flags] = {
        "cmu_dog_split": {
            "choices": ["clean", "official", "papers"],
            "default": "clean",
            "help": "clean: ParlAI's, with no leak. official: 13%% of test is in train. "
            "papers: those dropped from valid and test, and replies from the fourth turn.",
        }
    }

    def read(self, fold: str) -> list[Episode]:
        return cmu_dog.read(self.opt["datapath"], fold, self.opt["cmu_dog_split"])


class PersonachatTeacher(GroundedTeacher):
    name = "kgdg:personachat"
    flags: ClassVar[Flags] = {
        "personachat_edition": {
            "choices": ["personachat", "convai2"],
            "default": "personachat",
            "help": "The first release, or the larger one of the ConvAI2 competition.",
        },
        "personachat_personas": {
            "choices": ["original", "revised"],
            "default": "original",
            "help": "Revised personas say the same in other words.",
        },
        "personachat_file": {
            "type": "nonestr",
            "default": None,
            "help": "A local personachat_self_original.json, in place of a download.",
        },
    }

    def read(self, fold: str) -> list[Episode]:
        edition, personas = self.opt["personachat_edition"], self.opt["personachat_personas"]
        if not (path := self.opt["personachat_file"]):
            return personachat.read(self.opt["datapath"], fold, edition, personas)
        if (edition, personas) != ("personachat", "original"):
            raise InputError(
                "--personachat-file settles the edition and the personas. "
                "Leave out --personachat-edition and --personachat-personas."
            )
        return personachat.read_json(Path(path).expanduser(), fold)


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
    }

    def read(self, fold: str) -> list[Episode]:
        opt = self.opt
        if not opt["kgdg_data"]:
            raise InputError("-t kgdg:file needs your dialogues. Add --kgdg-data PATH.")
        knowledge = Path(opt["kgdg_knowledge"]).expanduser() if opt["kgdg_knowledge"] else None
        # `train_model` asks for the test set last, which is too late to learn that there is none.
        needs_all = self.training and is_train_model(opt) and not opt.get("evaltask")
        path, notes = Path(opt["kgdg_data"]).expanduser(), Notes()
        folds = read_folds(path, knowledge, opt["kgdg_bot"], FOLDS if needs_all else (fold,), notes)
        for note in notes:
            warn_once(note)
        sizes = ", ".join(f"{len(episodes)} in {name}" for name, episodes in folds.items())
        logging.info(f"Dialogues of {path}: {sizes}")
        return folds[fold]


class SampleTeacher(GroundedTeacher):
    """A small model-written corpus that comes with the package."""

    name = "kgdg:sample"

    def read(self, fold: str) -> list[Episode]:
        return read_folds(_SAMPLE, None, None, (fold,), Notes())[fold]


def __getattr__(name: str) -> type:
    if name != "DefaultTeacher":  # What ParlAI asks for under a bare `-t kgdg`.
        raise AttributeError(name)
    names = "wow, wow_unseen, cmu_dog, personachat, file or sample"
    raise CommandError(f"-t kgdg names no teacher. Give -t kgdg:NAME, with NAME one of {names}.")
