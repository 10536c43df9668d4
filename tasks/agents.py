"""The teachers behind `-t kgdg:NAME`. ParlAI looks here for a class called `NameTeacher`."""

from pathlib import Path

from kgdg_agents.errors import CommandError
from kgdg_agents.files.text import Notes

from .corpora.cmu_dog import CmuDogTeacher
from .corpora.doc2dial import Doc2dialTeacher
from .corpora.dstc11 import Dstc11Teacher
from .corpora.mtrag import MtragTeacher
from .corpora.personachat import PersonachatTeacher, SyntheticPersonaChatTeacher
from .corpora.questions import BoolqTeacher, ClapnqTeacher, CoqaTeacher, Dstc9Teacher, Squad2Teacher
from .corpora.topical_chat import TopicalChatTeacher
from .corpora.wizards import (
    FaithdialTeacher,
    WizardOfInternetTeacher,
    WowPpTeacher,
    WowTeacher,
    WowUnseenTeacher,
)
from .episodes import Episode
from .own_data.teacher import FileTeacher, read_folds
from .persona_facts import dialogues as persona_facts
from .teacher import GroundedTeacher

_SAMPLE = Path(__file__).parent / "sample"


class PersonaFactsTeacher(GroundedTeacher):
    """Its splits are drawn from the same patterns, so its scores flatter a model."""

    name = "kgdg:persona_facts"

    def read(self, fold: str) -> list[Episode]:
        return persona_facts.read(fold)


class SampleTeacher(GroundedTeacher):
    """A small model-written corpus that comes with the package."""

    name = "kgdg:sample"

    def read(self, fold: str) -> list[Episode]:
        return read_folds(_SAMPLE, None, None, (fold,), Notes())[fold]


def __getattr__(name: str) -> type:
    if not name.endswith("Teacher"):  # Under a bare `-t kgdg`, ParlAI asks for DefaultTeacher.
        raise AttributeError(name)
    teachers = (value for key, value in globals().items() if key.endswith("Teacher"))
    names = sorted(t.name.removeprefix("kgdg:") for t in teachers if hasattr(t, "name"))
    raise CommandError(
        f"-t names no teacher of ours. Give -t kgdg:NAME, with NAME one of {', '.join(names)}."
    )
