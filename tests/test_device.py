"""What a GPU would make of a training step, checked without one."""

import json

import gpu_check
import pytest
import tiny
import torch
import transformers
from parlai.utils import logging
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from waits import Waits

from kgdg_agents.agents.host.trainable import TrainableAgent


@pytest.fixture(params=["backbones", "t5", "gpt2", "llama"])
def train_within(request, tmp_path, monkeypatch):
    """Trains with each step inside a new mode, and gives those."""

    def _train(make_mode, *flags):
        modes, train_step = [], TrainableAgent.train_step

        def watched(agent, batch):
            modes.append(make_mode())
            with modes[-1]:
                train_step(agent, batch)

        monkeypatch.setattr(TrainableAgent, "train_step", watched)
        train = tiny.train if request.param in ("backbones", "t5") else tiny.train_dcdial
        flags = ("-bs", "16", "--skip-generation", "true", "--lora-rank", "2", *flags)
        train(request.getfixturevalue(request.param), tmp_path / "model", *flags)
        return modes

    return _train


def test_the_count_tells_the_host_from_the_device():
    weight = torch.ones(3)
    with Waits() as counted:
        torch.rand(3).tolist()
        moved = torch.rand(3).to(weight.device)
        assert not counted.counts
        moved.tolist(), weight[weight > 0], bool(weight.sum()), (weight * 2).cpu().sum().item()
    assert counted.counts.total() == 4


@pytest.mark.skipif(transformers.__version__ < "5", reason="it looks at each mask")
def test_a_training_step_seldom_waits_for_the_device(train_within):
    steps = train_within(Waits)
    # The first step of a model also whitens its embeddings.
    assert all(0 < step.counts.total() <= 15 for step in steps[1:]), steps[-1].counts


def test_losses_are_computed_in_fp32_under_bf16(train_within):
    class Types(TorchFunctionMode):
        seen = frozenset()

        def __torch_function__(self, function, types, args=(), kwargs=None):
            names = (F.cross_entropy.__name__, "log_softmax", "binary_cross_entropy_with_logits")
            if function.__name__ in names:
                self.seen |= {args[0].dtype}
            return function(*args, **kwargs or {})

    assert all(step.seen == {torch.float32} for step in train_within(Types, "--precision", "bf16"))


def test_the_gpu_check_can_be_rehearsed_and_notes_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.logger.streamHandler, "level", 0)  # Benchmarks mute it for good.
    monkeypatch.setattr(gpu_check.peers, "Generate", None)
    output = tmp_path / "check.json"
    assert gpu_check.main(
        ["--tiny", "--families", "gpt2", "--repeats", "1", "--output", str(output)]
    )
    checks = json.loads(output.read_text())["checks"]
    assert [name for name in checks if "failed" in checks[name]] == ["gpt2 speed"]
    assert "peers.Generate(" in checks["gpt2 speed"]["failed"]
    assert checks["gpt2 outputs"]["fp32"]["same_replies"]
