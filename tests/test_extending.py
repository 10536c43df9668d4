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
# The lowest layer comes first. A module belongs to the longest name that it starts with. It may
# import from there and from earlier rows, but not from another name of its own row.
LAYERS = [
    "_discovery dialogue errors",
    "words files",
    "files.readers",
    "files.pieces",
    "files.formats",
    "files.records",
    "files.sources",
    "files.knowledge",
    "models models.runtime",
    "models.backbones",
    "models.storage models.runtime.int8.graph metrics",
    "models.conddl models.dcdial models.runtime.int8.layers models.runtime.int8.encoder",
    "models.runtime.int8.models chat",
    "parlai",
    "agents.host.downloads agents.host.stock_messages agents.host.terminal",
    "agents.messages agents.flags",
    "agents.host agents.reporting",
    "agents.chatting",
    "agents.base",
    "agents",
    "agents.conddl agents.dcdial agents.prompted",
    "agents.conddl_backward agents.dcdial_stage1",
    "api export research",
    "web",
    "cli",
]
HEIGHT = {name: height for height, row in enumerate(LAYERS) for name in row.split()}
# Imports inside a function, from code that ParlAI calls before any agent is known.
EXCEPTIONS = {("agents.host.saved_flags", "agents.base")}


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


def layer_of(module):
    return max((name for name in HEIGHT if f"{module}.".startswith(f"{name}.")), key=len)


def imports_of(path):
    """Those of ParlAI and of our own modules, as `LAYERS` names them."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (start + alias.name for alias in node.names)
            ours = (name for name in names if name.startswith(("kgdg_agents.", "parlai")))
            yield from (name.removeprefix("kgdg_agents.") for name in ours)


def test_imports_run_downward():
    against_the_flow = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        own = layer_of(module)
        others = set(map(layer_of, imports_of(path))) - {own}
        against_the_flow |= {(module, other) for other in others if HEIGHT[other] >= HEIGHT[own]}
    assert against_the_flow == EXCEPTIONS
