"""Kills at random moments. A series is 20 of them in training, and 5 in indexing.

For a long run: `pytest tests/test_kills.py --kill-series 10`.
"""

import json
import random
import signal
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import tiny
from forking import fork
from parlai.scripts.train_model import TrainModel

from kgdg_agents.agents.dcdial.agent import DcdialStage1Agent
from kgdg_agents.chat import index
from kgdg_agents.chat.index import Index
from kgdg_agents.chat.vector_store import VectorStore
from kgdg_agents.dialogue import Piece
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.storage.model_file import read_model_file

QUICK = ["--skip-generation", "true", "--meteor", "false"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("series", range(metafunc.config.getoption("kill_series")))


@pytest.mark.parametrize("kind", ["conddl", "dcdial"])
def test_kills_at_random_lose_only_the_steps_since_a_checkpoint(
    backbones, gpt2, tmp_path, on_update, kind, series
):
    log, model = tmp_path / "log", tmp_path / "model"

    def note(agent, batch, loss):
        state = next(iter(agent.optimizer.state.values()), {"step": 0})
        stage = 1 if isinstance(agent, DcdialStage1Agent) else 2
        rate = agent.optimizer.param_groups[0]["lr"]
        with log.open("a") as file:
            file.write(json.dumps([stage, agent.updates, int(state["step"]), rate]) + "\n")

    def logged():
        return [tuple(json.loads(line)) for line in log.read_text().split("\n")[:-1]]

    def command(path):
        if kind == "conddl":
            own = [*tiny.training_flags(backbones, path), "-tstep", "28"]
        else:
            own = [*tiny.dcdial_flags(gpt2, path), "-tstep", "19", "--stage1-batchsize", "2"]
            own += ["--stage1-max-train-steps", "9", "--stage1-validation-every-n-steps", "3"]
        return [*own, *QUICK, "-bs", "2", "-stim", "1e-9", "-vstep", "3", "--warmup-updates", "8"]

    on_update(note)
    TrainModel.main(*command(tmp_path / "whole"))
    whole, began = logged(), time.monotonic()
    log.write_text("")
    rng, best, step_seconds = random.Random(series), float("inf"), 0.1
    for _ in range(10):
        before, process = len(logged()), fork(TrainModel.main, *command(model))
        wanted = before + rng.choice([1, 2, 2])
        while len(logged()) < wanted and process.is_alive():
            assert time.monotonic() - began < 600, "it hangs"
            time.sleep(0.002)
        time.sleep(rng.uniform(0, step_seconds))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        # At most the step that was cut short is taken twice, and none is left out.
        if before:
            assert whole.index(logged()[before]) - whole.index(logged()[before - 1]) in (0, 1)
        if model.exists():
            earlier, best = best, read_model_file(model, kind)["validation"]["value"]
            assert best <= earlier
        # Keep some of the run for the other kills, however fast the machine is.
        step_seconds *= 0.7 if len(logged()) > wanted else 1.1
    TrainModel.main(*command(model))
    assert list(dict.fromkeys(logged())) == whole
    assert read_model_file(model, kind)["validation"]["value"] <= best
    validated = json.loads(Path(f"{model}.checkpoint.trainstats").read_text())["valid_reports"]
    *earlier, last = (report["train_steps"] for report in validated)
    assert earlier and all(steps % 3 == 0 for steps in earlier) and last == whole[-1][1] + 1
    assert not list(tmp_path.glob(".model.checkpoint.*"))


def test_kills_during_indexing_leave_only_right_vectors(backbones, tmp_path, monkeypatch, series):
    backbone = load_backbone(backbones["selector_backbone"], "", Role.SENTENCE_ENCODER)
    encoder = SentenceEncoder(backbone, trainable=False).eval()
    # Small writes to a full cache put most of the time, and so most kills, inside the store.
    monkeypatch.setattr(index, "_SAVED_AT_ONCE", 1)
    store, rng = VectorStore(tmp_path / "cache", 300_000), random.Random(series)

    def lines(kill, part):
        return [f"Locker {kill}-{part}-{n} opens with the code {7 * n}." for n in range(200)]

    def index_for_ever(kill):
        for part in count():
            (tmp_path / f"{kill}-{part}.begun").touch()
            Index(tuple(map(Piece, lines(kill, part))), encoder, store).build()

    for kill in range(5):
        process = fork(index_for_ever, kill)
        while process.is_alive() and not (tmp_path / f"{kill}-1.begun").exists():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        last = len([*tmp_path.glob(f"{kill}-*")]) - 1
        texts = lines(kill, last - 1) + lines(kill, last)
        assert len(store.read(encoder.fingerprint(), texts)) >= 200
        vectors = Index(tuple(map(Piece, texts)), encoder, store).vectors
        np.testing.assert_allclose(vectors, encoder.encode_uncached(texts).numpy(), atol=1e-5)
