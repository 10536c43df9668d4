"""Builds a ConDDL from its backbones or from a model file."""

from functools import partial
from pathlib import Path

from kgdg_agents.models.backbones import Role
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.model_file import read_model_file
from kgdg_agents.models.storage import Built, build_model

KIND = "conddl"


def saved_architecture(path: Path) -> Architecture:
    return Architecture(**read_model_file(path, KIND, "architecture")["architecture"])


def build(
    architecture: Architecture, settings: Settings, path: Path | None = None
) -> Built[Conddl]:
    roles = {"backbone": Role.BART}
    if architecture.selects_knowledge:
        roles["selector_backbone"] = Role.SENTENCE_ENCODER
    make = partial(Conddl, architecture, settings)
    return build_model(make, roles, architecture, settings.seed, KIND, path)
