import os
from pathlib import Path

import pytest
import tiny
import torch

from kgdg_agents.models.conddl import storage
from kgdg_agents.models.conddl.config import Architecture, Settings


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    torch.set_num_threads(1)  # Tiny tensors are faster without threads.
    os.environ["PARLAI_DATAPATH"] = str(tmp_path_factory.mktemp("parlai-data"))


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    return {
        "backbone": tiny.save_bart(tmp_path_factory.mktemp("bart")),
        "selector_backbone": tiny.save_sentence_encoder(tmp_path_factory.mktemp("encoder")),
    }


@pytest.fixture(scope="session")
def build(backbones):
    """Makes an untrained ConDDL. Each keyword goes to the configuration that has it."""

    def _build(**changes):
        values = backbones | {"plan_length": 12, "plan_vocabulary": 300} | changes
        shape = {key: values.pop(key) for key in list(values) if hasattr(Architecture, key)}
        return storage.build(Architecture(**shape), Settings(**values)).model.eval()

    return _build


@pytest.fixture(scope="session")
def trained(backbones, tmp_path_factory):
    """A model file, trained for just long enough that replies depend on their input."""
    model_file = tmp_path_factory.mktemp("trained") / "model"
    tiny.train(backbones, model_file, "-tstep", "60", "-lr", "2e-3")
    return model_file


@pytest.fixture
def corpora(monkeypatch):
    if not os.environ.get("KGDG_CORPORA"):
        pytest.skip("needs real dialogues: set KGDG_CORPORA (see docs/development.md)")
    datapath = Path(os.environ["KGDG_CORPORA"], "parlai-data")
    monkeypatch.setenv("PARLAI_DATAPATH", str(datapath))
    return datapath
