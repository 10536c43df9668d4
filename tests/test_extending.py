"""A new backbone needs one new file, and the layers keep their order."""

import ast
import shutil
import sys
from pathlib import Path

import pytest
import transformers

import kgdg_agents
from kgdg_agents import InputError
from kgdg_agents.models import backbones as backbone_package

PACKAGE = Path(kgdg_agents.__file__).parent
# An import of one of these from the folder would run against the flow.
FORBIDDEN = {
    "models": ["parlai", "kgdg_agents.agents", "kgdg_agents.chat", "kgdg_agents.metrics"],
    "agents": ["kgdg_agents.research", "kgdg_agents.cli"],
    "research": ["kgdg_agents.cli"],
    "models/backbones": ["kgdg_agents.models.conddl", "kgdg_agents.models.dcdial"],
    "models/storage": ["kgdg_agents.models.conddl", "kgdg_agents.models.dcdial"],
    "chat": ["parlai", "kgdg_agents.agents"],
    "agents/host": ["kgdg_agents.agents.conddl", "kgdg_agents.agents.dcdial"],
    "files/readers": ["kgdg_agents.files.pieces", "kgdg_agents.files.formats"],
}


@pytest.fixture
def added_to(tmp_path, monkeypatch):
    """Gives a folder whose contents count as the package's own."""
    folder, before = tmp_path / "added", set(sys.modules)
    folder.mkdir()

    def _added_to(package):
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        return folder

    yield _added_to
    for name in set(sys.modules) - before:
        if str(folder) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


def test_a_backbone_family_is_one_file(added_to, backbones, build, tmp_path):
    folder = shutil.copytree(backbones["backbone"], tmp_path / "mvp")
    config = transformers.AutoConfig.from_pretrained(folder).to_dict()
    del config["model_type"]
    # MVP has BART's layers, under another name.
    transformers.MvpModel(transformers.MvpConfig(**config)).save_pretrained(folder)
    with pytest.raises(InputError, match="is a mvp model"):
        build(backbone=str(folder))
    code = "from kgdg_agents.models.backbones.bart import Bart as FAMILY"
    (added_to(backbone_package) / "mvp.py").write_text(code)
    assert build(backbone=str(folder)).generator.encoder.depth == config["encoder_layers"]


@pytest.mark.parametrize(("folder", "forbidden"), FORBIDDEN.items(), ids=FORBIDDEN)
def test_no_import_runs_against_the_flow(folder, forbidden):
    imported = {
        (f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip("."), path.name)
        for path in (PACKAGE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert imported
    assert not [found for found in imported if found[0].startswith(tuple(forbidden))]
