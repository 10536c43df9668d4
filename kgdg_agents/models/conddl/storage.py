"""Builds a ConDDL from its backbones or from a model file, and says what that file holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones import Backbone, load_backbone, rebuild_backbone
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.model import Conddl
from kgdg_agents.models.model_file import frozen_fingerprint, read_model_file

KIND = "conddl"


@dataclass(frozen=True)
class Built:
    """A model, and the recipes for its backbones that a self-contained file needs."""

    model: Conddl
    names: dict[str, str]
    blueprints: dict[str, Any]

    def contents(self) -> dict[str, Any]:
        """With adapters, only what was trained. Without, all that is needed to run."""
        model = self.model
        whole = not model.architecture.lora_rank
        return {
            "architecture": asdict(model.architecture) | self.names,
            "weights": {n: p for n, p in model.named_parameters() if whole or p.requires_grad},
            "blueprints": self.blueprints if whole else {},
            "fingerprint": frozen_fingerprint(model),
        }


def saved_architecture(path: Path) -> Architecture:
    return Architecture(**read_model_file(path, KIND, "architecture")["architecture"])


def build(architecture: Architecture, settings: Settings, path: Path | None = None) -> Built:
    saved = read_model_file(path, KIND, "blueprints", "weights", "fingerprint") if path else {}
    blueprints = saved.get("blueprints", {})
    # ParlAI applies --seed only after the model is built.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        backbones = {"backbone": _backbone(architecture, "backbone", blueprints, "bart")}
        if architecture.selects_knowledge:
            backbones["selector_backbone"] = _backbone(
                architecture, "selector_backbone", blueprints
            )
        model = Conddl(
            architecture, settings, backbones["backbone"], backbones.get("selector_backbone")
        )
    if saved:
        _fill(model, saved, path)
    return Built(
        model,
        names={field: backbone.name for field, backbone in backbones.items()},
        blueprints={field: backbone.blueprint() for field, backbone in backbones.items()},
    )


def _backbone(
    architecture: Architecture, field: str, blueprints: Mapping[str, Any], kind: str | None = None
) -> Backbone:
    name = getattr(architecture, field)
    if field in blueprints:
        return rebuild_backbone(name, blueprints[field])
    return load_backbone(name, "--" + field.replace("_", "-"), kind)


def _fill(model: Conddl, saved: dict[str, Any], path: Path | None) -> None:
    architecture = model.architecture
    if architecture.lora_rank and frozen_fingerprint(model) != saved["fingerprint"]:
        raise InputError(
            f"The adapters in {path} were trained on other weights than those of "
            f"{architecture.backbone} and {architecture.selector_backbone}. "
            "Point --backbone and --selector-backbone at the ones they were trained on."
        )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.requires_grad or not architecture.lora_rank:
                parameter.copy_(saved["weights"][name])
