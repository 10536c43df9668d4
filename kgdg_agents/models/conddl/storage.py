"""Builds a ConDDL from its backbones or from a model file."""

from functools import partial
from pathlib import Path

from kgdg_agents.models.backbones.pretrained import Role
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.storage.building import Built, build_model
from kgdg_agents.models.storage.model_file import read_architecture

KIND = "conddl"
ROLES = {
    "backbone": Role.ENCODER_DECODER,
    "selector_backbone": Role.SENTENCE_ENCODER,
    "selector_reranker": Role.PAIR_CLASSIFIER,
}


def saved_architecture(path: Path) -> Architecture:
    return read_architecture(path, KIND, Architecture)


def build(
    architecture: Architecture, settings: Settings, path: Path | None = None
) -> Built[Conddl]:
    roles = ROLES if architecture.selects_knowledge else {"backbone": ROLES["backbone"]}
    roles = {field: role for field, role in roles.items() if getattr(architecture, field)}
    make = partial(Conddl, architecture, settings)
    return build_model(make, roles, architecture, settings.seed, KIND, path)
