"""Builds a DcDial from its backbones or from a model file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from kgdg_agents.models.backbones.pretrained import Role
from kgdg_agents.models.dcdial.config import Architecture, Settings
from kgdg_agents.models.dcdial.labels import read_non_informative
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.models.storage.building import Built, build_model
from kgdg_agents.models.storage.model_file import read_architecture, read_model_file

KIND = "dcdial"
ROLES = {"backbone": Role.LANGUAGE_MODEL, "selector_backbone": Role.SENTENCE_ENCODER}


def saved_architecture(path: Path) -> Architecture:
    return read_architecture(path, KIND, Architecture)


def saved_list(path: Path) -> tuple[str, ...]:
    return tuple(read_model_file(path, KIND, "non_informative")["non_informative"])


def build(
    architecture: Architecture,
    settings: Settings,
    path: Path | None = None,
    non_informative: Sequence[str] = (),
) -> Built[Dcdial]:
    """Without a list of non-informative utterances, takes the file's, or else the built-in one."""
    if path and not non_informative:
        non_informative = saved_list(path)
    make = partial(Dcdial, architecture, settings, non_informative or read_non_informative())
    return build_model(make, ROLES, architecture, settings.seed, KIND, path)


def contents(built: Built[Dcdial]) -> dict[str, Any]:
    return built.contents() | {"non_informative": built.model.labeller.non_informative}
