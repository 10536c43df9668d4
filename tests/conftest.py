import gc
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import tiny
import torch
from parlai.core.script import superscript_main
from parlai.utils import logging

from kgdg_agents import load
from kgdg_agents.agents.conddl.agent import ConddlAgent
from kgdg_agents.agents.dcdial.agent import DcdialAgent, DcdialStage1Agent
from kgdg_agents.agents.dcdial.stages import STAGE_1_DEFAULTS
from kgdg_agents.cli import main
from kgdg_agents.metrics.scorer import has_wordnet
from kgdg_agents.models.conddl import storage
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.dcdial import storage as dcdial


def pytest_addoption(parser):
    parser.addoption("--kill-series", type=int, default=1, help="For tests/test_kills.py.")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    torch.set_num_threads(1)  # Tiny tensors are faster without threads.
    os.environ["PARLAI_DATAPATH"] = str(tmp_path_factory.mktemp("parlai-data"))
    os.environ["KGDG_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    )
    # NLTK has noted the folder by now. Each new process would take seconds to load WordNet.
    os.environ.pop("NLTK_DATA", None)
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture
def parlai(tmp_path, monkeypatch, capsys):
    """The `parlai` command without a new process, in `tmp_path`. Gives what it printed."""

    def _parlai(*arguments, typed=""):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        monkeypatch.setattr(sys, "argv", ["parlai", *map(str, arguments)])
        monkeypatch.setattr(logging.logger.streamHandler, "stream", sys.stdout)
        logging.logger._cache.clear()  # ParlAI's logger remembers the last command's level.
        capsys.readouterr()
        superscript_main()
        return capsys.readouterr().out

    return _parlai


@pytest.fixture
def on_update(monkeypatch):
    """Calls a function with the agent, its batch and its loss. It may give another loss."""

    def _on_update(function):
        for agent_class in (ConddlAgent, DcdialAgent, DcdialStage1Agent):

            def spy(agent, batch, compute_loss=agent_class.compute_loss):
                loss = compute_loss(agent, batch)
                changed = function(agent, batch, loss) if batch.is_training else None
                return loss if changed is None else changed

            monkeypatch.setattr(agent_class, "compute_loss", spy)

    return _on_update


@pytest.fixture
def score(capsys):
    """What `kgdg score --json` prints. Its notes are left in `score.notes`."""

    def _score(*arguments):
        capsys.readouterr()
        main(["score", "--json", "--no-meteor", *map(str, arguments)])
        printed, _score.notes = capsys.readouterr()
        return json.loads(printed)

    return _score


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    return {
        "backbone": tiny.save_bart(tmp_path_factory.mktemp("bart")),
        "selector_backbone": tiny.save_sentence_encoder(tmp_path_factory.mktemp("encoder")),
    }


@pytest.fixture(scope="session")
def t5(backbones, tmp_path_factory):
    return backbones | {"backbone": tiny.save_t5(tmp_path_factory.mktemp("t5"))}


@pytest.fixture(scope="session")
def cross_encoders(tmp_path_factory):
    heads = {
        "reranker": ("SequenceClassification", ["relevance"]),
        "reader": ("QuestionAnswering", ["start", "end"]),
        "checker": ("SequenceClassification", ["contradiction", "entailment", "neutral"]),
    }
    heads["steering_checker"] = heads["second_checker"] = heads["checker"]
    return {
        name: tiny.save_cross_encoder(tmp_path_factory.mktemp(name), *heads[name]) for name in heads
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


@pytest.fixture(scope="session")
def gpt2(backbones, tmp_path_factory):
    return backbones | {"backbone": tiny.save_causal(tmp_path_factory.mktemp("gpt2"))}


@pytest.fixture(scope="session")
def llama(backbones, tmp_path_factory):
    return backbones | {"backbone": tiny.save_causal(tmp_path_factory.mktemp("llama"), "llama")}


@pytest.fixture(scope="session")
def build_dcdial(gpt2):
    """Makes a DcDial whose new weights are random, so that none of its parts is silent."""

    def _build(**changes):
        sizes = {"encoder_width": 16, "encoder_heads": 2, "encoder_layers": 2}
        values = gpt2 | sizes | {"encoder_start": "scratch"} | changes
        shape = {k: values.pop(k) for k in list(values) if hasattr(dcdial.Architecture, k)}
        model = dcdial.build(dcdial.Architecture(**shape), dcdial.Settings(**values)).model
        generator = torch.Generator().manual_seed(0)
        for name, parameter in model.named_parameters():
            if ".network." not in name:
                parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
        return model.eval()

    return _build


@pytest.fixture(scope="session")
def trained_dcdial(gpt2, tmp_path_factory):
    model_file = tmp_path_factory.mktemp("dcdial") / "model"
    flags = ["-tstep", "30", "-lr", "2e-3", "--stage1-max-train-steps", "4"]
    tiny.train_dcdial(gpt2, model_file, *flags)
    return model_file


@pytest.fixture(scope="session")
def trained_for_keywords(backbones, tmp_path_factory):
    model_file = tmp_path_factory.mktemp("keywords") / "model"
    tiny.train(backbones, model_file, "--learn-keywords", "true", "--lora-rank", "2")
    return model_file


@pytest.fixture(scope="session")
def conddl_bot(trained_for_keywords, cross_encoders):
    return load(trained_for_keywords, **cross_encoders)


@pytest.fixture(scope="session")
def dcdial_bot(trained_dcdial, cross_encoders):
    return load(trained_dcdial, **cross_encoders)


@pytest.fixture
def corpora(monkeypatch):
    if not os.environ.get("KGDG_CORPORA"):
        pytest.skip("needs real dialogues: set KGDG_CORPORA (see docs/development.md)")
    datapath = Path(os.environ["KGDG_CORPORA"], "parlai-data")
    monkeypatch.setenv("PARLAI_DATAPATH", str(datapath))
    monkeypatch.setitem(STAGE_1_DEFAULTS, "validation_max_exs", 12)
    return datapath


@pytest.fixture(scope="session")
def _cut_corpora(tmp_path_factory):
    source = Path(os.environ["KGDG_CORPORA"], "parlai-data")
    folder = shutil.copytree(source, tmp_path_factory.mktemp("cut") / "parlai-data")
    for path in (folder / "cmu_dog" / "conversations").glob("*.json"):
        path.write_text(json.dumps(dict(list(json.loads(path.read_text()).items())[:20])))
    for path in (folder / "wizard_of_wikipedia").glob("*_split.json"):
        path.write_text(json.dumps(json.loads(path.read_text())[:20]))
    return folder


@pytest.fixture
def small_corpora(corpora, request, monkeypatch):
    """The first dialogues of the largest files, for tests that do not count them."""
    monkeypatch.setenv("PARLAI_DATAPATH", str(request.getfixturevalue("_cut_corpora")))


@pytest.fixture
def samples(corpora):
    return corpora.parent / "samples"


@pytest.fixture
def wordnet():
    if not has_wordnet():
        pytest.skip("needs NLTK's WordNet")
