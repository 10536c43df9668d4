"""Builds a model from its backbones or from a model file, and says what that file holds."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.pooling import MEAN
from kgdg_agents.models.backbones.pretrained import Backbone, Role, load_backbone, rebuild_backbone
from kgdg_agents.models.storage.model_file import frozen_fingerprint, load_weights, read_model_file

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Built(Generic[Model]):
    """A model, and all that its file holds besides the values of its weights."""

    model: Model
    architecture: dict[str, Any]
    # With adapters, only the weights that can be trained. Without, all that is needed to run.
    stored: frozenset[str]
    # By field, for a model that holds its backbones whole. The file's key is "blueprints".
    backbone_configs: dict[str, Any]
    fingerprint: str
    revisions: dict[str, str]
    # The pooling of each sentence encoder that does not take the mean, by its field.
    poolings: dict[str, str]

    def contents(self) -> dict[str, Any]:
        return {
            "architecture": self.architecture,
            "weights": {n: p for n, p in self.model.named_parameters() if n in self.stored},
            "blueprints": self.backbone_configs,
            "fingerprint": self.fingerprint,
            "revisions": self.revisions,
            "poolings": self.poolings,
        }


def build_model(
    make: Callable[..., Model],
    roles: Mapping[str, Role],
    architecture: Any,
    seed: int,
    kind: str,
    path: Path | None,
) -> Built[Model]:
    """`roles` names the fields of `architecture` that are backbones. `make` gets them in order."""
    sections = ("blueprints", "fingerprint", "revisions", "poolings")
    saved = read_model_file(path, kind, *sections) if path else {}
    # ParlAI applies --seed only after the model is built.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        backbones = {
            field: _backbone(getattr(architecture, field), field, role, saved)
            for field, role in roles.items()
        }
        model = make(*backbones.values())
    whole = not architecture.lora_rank
    built = Built(
        model,
        asdict(architecture) | {field: backbone.name for field, backbone in backbones.items()},
        frozenset(n for n, p in model.named_parameters() if whole or p.requires_grad),
        {field: backbone.saved_config() for field, backbone in backbones.items() if whole},
        frozen_fingerprint(model),
        {backbone.name: backbone.revision for backbone in backbones.values() if backbone.revision},
        {field: each.pooling for field, each in backbones.items() if each.pooling != MEAN},
    )
    if saved and not whole and built.fingerprint != saved["fingerprint"]:
        raise InputError(
            f"The adapters in {path} were trained on other weights than those of "
            f"{' and '.join(backbone.name for backbone in backbones.values())}. "
            f"Point {' and '.join(map(_flag, backbones))} at the ones they were trained on."
        )
    if path:
        load_weights(path, built.contents()["weights"])
    return built


def _backbone(name: str, field: str, role: Role, saved: Mapping[str, Any]) -> Backbone:
    if not saved:
        return load_backbone(name, _flag(field), role)
    pooling = saved["poolings"].get(field, MEAN)
    if field in saved["blueprints"]:
        return rebuild_backbone(name, saved["blueprints"][field], role, pooling)
    return load_backbone(name, _flag(field), role, saved["revisions"].get(name), pooling)


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")
