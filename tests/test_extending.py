"""A new model or backbone needs one new folder or file, and the layers keep their order."""

import ast
import shutil
import sys
from pathlib import Path

import pytest
import tiny
import transformers

import kgdg_agents
from kgdg_agents import InputError, agents, load
from kgdg_agents.agents.host.fetching import fetch
from kgdg_agents.models import backbones as backbone_package

PACKAGE = Path(kgdg_agents.__file__).parent
# An import of one of these from the folder would run against the flow.
FORBIDDEN = {
    "models": ["parlai", "kgdg_agents.agents", "kgdg_agents.chat"],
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


def test_a_third_model_trains_evaluates_and_chats(added_to, backbones, judges, tmp_path):
    shutil.copytree(PACKAGE.parent / "examples" / "quoter", added_to(agents) / "quoter")
    flags = ["-m", "kgdg_agents/quoter", "-t", "kgdg:sample", "--meteor", "false", "--seed", "1"]
    flags += ["--selector-backbone", backbones["selector_backbone"], "--warmup-updates", "1"]
    scores = []
    for steps in ("1", "60"):
        model_file = str(tmp_path / steps)
        tiny.TrainModel.main(*flags, "-mf", model_file, "-lr", "0.03", "-tstep", steps, "-vme", "4")
        report = tiny.evaluate(model_file, "-dt", "train:evalmode", "--meteor", "false")
        scores.append(report["knowledge_acc"].value())
    assert scores[1] > scores[0] + 0.05

    chat = load(model_file, **judges).chat(tiny.FACTS, evidence_threshold=0.5, strict=False)
    reply = chat.reply(tiny.FACTS[1])
    assert (
        (reply.origin, reply.text) == ("model", reply.evidence[0].text) == ("model", tiny.FACTS[1])
    )
    assert "holds its own backbones" in next(fetch(["-mf", model_file]))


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
