"""The teachers behind `-t kgdg:NAME`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_train_model
from kgdg_agents.errors import CommandError, InputError
from kgdg_agents.files.text import Notes

from .corpora import (
    boolq,
    clapnq,
    cmu_dog,
    coqa,
    doc2dial,
    dstc9,
    dstc11,
    faithdial,
    mtrag,
    personachat,
    squad2,
    synthetic_persona_chat,
    topical_chat,
    wizard_of_internet,
    wow,
    wow_pp,
)
from .corpora.download import read_json
from .corpora.teacher import PublishedTeacher
from .episodes import Episode, share_of
from .own_data.folds import read_folds
from .own_data.teacher import FileTeacher as FileTeacher
from .persona_facts import dialogues as persona_facts
from .teacher import Flags, GroundedTeacher

_SAMPLE = Path(__file__).parent / "sample"
_SHARE_TO_VALIDATE = 0.03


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
        },
        "cmu_dog_pool": {
            "choices": ["section", "document"],
            "default": "section",
            "help": "A turn's knowledge: the section on show, or all four sections of the film.",
        },
    }

    def read(self, fold: str) -> list[Episode]:
        split, pool = self.opt["cmu_dog_split"], self.opt["cmu_dog_pool"]
        return cmu_dog.read(self.opt["datapath"], fold, split, pool)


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
        "personachat_case": {
            "choices": ["lower", "ordinary"],
            "default": "lower",
            "help": "ordinary: with capitals, and no space before punctuation.",
        },
        "personachat_file": {
            "type": "nonestr",
            "default": None,
            "help": "A local personachat_self_original.json, in place of a download.",
        },
    }

    def read(self, fold: str) -> list[Episode]:
        episodes = self._as_published(fold)
        is_ordinary = self.opt["personachat_case"] == "ordinary"
        return list(map(personachat.in_ordinary_case, episodes)) if is_ordinary else episodes

    def _as_published(self, fold: str) -> list[Episode]:
        read, has_test = self._edition()
        if has_test:
            return read(fold)
        if fold == "test":
            warn_once("ConvAI2's test set is not public, so `test` is its validation set.")
            return read("valid")
        if not is_train_model(self.opt):
            return read(fold)
        # A model that is chosen on the validation set would have no held-out score.
        episodes = read("train")
        held = {each.dialogue_id for each in share_of(episodes, _SHARE_TO_VALIDATE, seed=-1)}
        return [each for each in episodes if (each.dialogue_id in held) == (fold == "valid")]

    def _edition(self) -> tuple[Callable[[str], list[Episode]], bool]:
        """Its reader, and whether it has a test set."""
        edition, personas = self.opt["personachat_edition"], self.opt["personachat_personas"]
        if not self.opt["personachat_file"]:
            read = partial(
                personachat.read, self.opt["datapath"], edition=edition, personas=personas
            )
            return read, edition != "convai2"
        if (edition, personas) != ("personachat", "original"):
            raise InputError(
                "--personachat-file settles the edition and the personas. "
                "Leave out --personachat-edition and --personachat-personas."
            )
        path = Path(self.opt["personachat_file"]).expanduser()
        folds = read_json(path)
        has_test = isinstance(folds, dict) and "test" in folds
        return partial(personachat.read_json, path, folds), has_test


class SyntheticPersonaChatTeacher(PublishedTeacher):
    """Its training set leaves out the personas that PERSONA-CHAT is scored on."""

    name = "kgdg:synthetic_persona_chat"
    corpus = synthetic_persona_chat.CORPUS

    def read(self, fold: str) -> list[Episode]:
        episodes = super().read(fold)
        for scored in ("valid", "test") if fold == "train" else ():
            others = personachat.read(self.opt["datapath"], scored, "personachat", "original")
            episodes = synthetic_persona_chat.without_personas_of(episodes, others)
        return episodes


class PersonaFactsTeacher(GroundedTeacher):
    """Its splits are drawn from the same patterns, so its scores flatter a model."""

    name = "kgdg:persona_facts"

    def read(self, fold: str) -> list[Episode]:
        return persona_facts.read(fold)


class Doc2dialTeacher(PublishedTeacher):
    name = "kgdg:doc2dial"
    corpus = doc2dial.CORPUS


class Dstc9Teacher(PublishedTeacher):
    name = "kgdg:dstc9"
    corpus = dstc9.CORPUS


class Dstc11Teacher(PublishedTeacher):
    name = "kgdg:dstc11"
    corpus = dstc11.CORPUS


class WizardOfInternetTeacher(PublishedTeacher):
    name = "kgdg:wizard_of_internet"
    corpus = wizard_of_internet.CORPUS


class TopicalChatTeacher(PublishedTeacher):
    name = "kgdg:topical_chat"
    corpus = topical_chat.CORPUS


class FaithdialTeacher(PublishedTeacher):
    name = "kgdg:faithdial"
    corpus = faithdial.CORPUS


class CoqaTeacher(PublishedTeacher):
    name = "kgdg:coqa"
    corpus = coqa.CORPUS


class Squad2Teacher(PublishedTeacher):
    name = "kgdg:squad2"
    corpus = squad2.CORPUS


class BoolqTeacher(PublishedTeacher):
    name = "kgdg:boolq"
    corpus = boolq.CORPUS


class ClapnqTeacher(PublishedTeacher):
    name = "kgdg:clapnq"
    corpus = clapnq.CORPUS


class MtragTeacher(PublishedTeacher):
    name = "kgdg:mtrag"
    corpus = mtrag.CORPUS


class WowPpTeacher(PublishedTeacher):
    name = "kgdg:wow_pp"
    corpus = wow_pp.CORPUS

    def read(self, fold: str) -> list[Episode]:
        if fold != "test":
            raise InputError(
                f"{self.name} is for measuring alone, and has no {fold} set. Give -dt test."
            )
        return super().read(fold)


class SampleTeacher(GroundedTeacher):
    """A small model-written corpus that comes with the package."""

    name = "kgdg:sample"

    def read(self, fold: str) -> list[Episode]:
        return read_folds(_SAMPLE, None, None, (fold,), Notes())[fold]


def __getattr__(name: str) -> type:
    if not name.endswith("Teacher"):  # Under a bare `-t kgdg`, ParlAI asks for DefaultTeacher.
        raise AttributeError(name)
    teachers = (value for key, value in globals().items() if key.endswith("Teacher"))
    names = ", ".join(t.name.removeprefix("kgdg:") for t in teachers if hasattr(t, "name"))
    raise CommandError(f"-t names no teacher of ours. Give -t kgdg:NAME, with NAME one of {names}.")
