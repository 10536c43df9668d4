"""An evaluation that is stopped, or finds the disk full, goes on where it was."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import tiny
from parlai.utils.world_logging import WorldLogger

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.errors import InputError

FLAGS = ["-dt", "train:evalmode", "--train-fraction", "0.2", "-bs", "2", "--meteor", "false"]


class Written(list):
    stop_after = None


@pytest.fixture
def written(monkeypatch):
    """The references of the turns that the model has worked on."""
    turns = Written()

    def note(agent, batch, eval_step=GroundedAgent.eval_step):
        if turns.stop_after is not None and len(turns) >= turns.stop_after:
            turns.stop_after = None
            raise KeyboardInterrupt
        turns.extend(example.reference for example in batch.examples)
        return eval_step(agent, batch)

    monkeypatch.setattr(GroundedAgent, "eval_step", note)
    return turns


def stop(written, model, *flags):
    written.stop_after = len(written) + 4
    with pytest.raises(SystemExit, match="130"):
        tiny.evaluate(model, *FLAGS, *flags)


def scores(report):
    return {key: float(value) for key, value in report.items() if not key.endswith(("ps", "pb"))}


def replies(log):
    turns = (pair for line in log.read_text().splitlines() for pair in json.loads(line)["dialog"])
    return {asked["example_id"]: (said["text"], said["evidence"]) for asked, said in turns}


@pytest.mark.parametrize(("model", "logs"), [("trained", True), ("trained_dcdial", False)])
def test_ctrl_c_loses_no_finished_turn(request, tmp_path, written, model, logs):
    model, log = request.getfixturevalue(model), tmp_path / "log.jsonl"
    written.clear()
    whole = tiny.evaluate(model, *FLAGS, "--world-logs", str(tmp_path / "whole.jsonl"))
    turns, flags = written.copy(), ["--world-logs", str(log)] * logs
    written.clear()
    stop(written, model, *flags)
    for saved in tmp_path.glob(".*.unfinished"):
        saved.write_bytes(saved.read_bytes() + pickle.dumps({b"cut": "short"})[:-4])
    stop(written, model, *flags)
    assert scores(tiny.evaluate(model, *FLAGS, *flags)) == scores(whole)
    assert written == turns and len(turns) > 8
    assert not logs or replies(log) == replies(tmp_path / "whole.jsonl")
    assert not [*tmp_path.glob(".*"), *Path(os.environ["KGDG_CACHE"]).glob("evaluations/*")]


def test_a_full_disk_loses_no_finished_turn(trained, tmp_path, written, monkeypatch):
    flags = [*FLAGS, "--world-logs", str(tmp_path / "log.jsonl")]
    with monkeypatch.context() as patch:
        patch.setattr(WorldLogger, "write", lambda *_, **__: Path("/dev/full").write_text("x"))
        with pytest.raises(InputError, match=r"No space left.* the same command resumes"):
            tiny.evaluate(trained, *flags)
    count = len(written)
    assert tiny.evaluate(trained, *flags)["exs"] == count == len(written)


def test_other_flags_or_weights_get_replies_of_their_own(trained, tmp_path, written):
    for suffix in ("", ".opt", ".dict"):
        shutil.copy(f"{trained}{suffix}", tmp_path)
    model, flags = tmp_path / trained.name, ["--world-logs", str(tmp_path / "log.jsonl")]
    stop(written, model, *flags)
    total = int(tiny.evaluate(model, *FLAGS, *flags, "--beam-min-length", "3")["exs"])
    shutil.copy(f"{trained}.checkpoint", model)
    tiny.evaluate(model, *FLAGS, *flags)
    assert len(written) == 4 + 2 * total


def test_a_planted_file_runs_no_code(trained, tmp_path, written):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    flags = ["--world-logs", str(tmp_path / "log.jsonl")]
    stop(written, trained, *flags)
    next(tmp_path.glob(".*.unfinished")).write_bytes(pickle.dumps({b"key": Planted()}))
    assert tiny.evaluate(trained, *FLAGS, *flags)["exs"] == len(written) - 4
    assert not (tmp_path / "ran").exists()
