"""A subclass adds a loss, a module or a cue with one override each."""

import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch
from tiny import EXAMPLES
from torch import nn
from torch.nn import functional as F

from kgdg_agents import InputError
from kgdg_agents.agents.conddl import ConddlAgent
from kgdg_agents.agents.dcdial import DcdialAgent
from kgdg_agents.models.conddl.cues import ExtraCues
from kgdg_agents.models.conddl.training import training_step
from kgdg_agents.models.dcdial.training import decoder_step
from kgdg_agents.models.storage.model_file import read_model_file

ROOT = Path(__file__).parent.parent
MANUAL = (ROOT / "docs" / "conddl.md").read_text("utf-8")
QUICK = ("--skip-generation", "true", "--validation-metric", "ppl")
HEAD, CUE = "extra_modules.head.weight", "selector.extra_cues.weights.length"


class WithHead:
    def extra_modules(self, width):
        return {"head": nn.Linear(width, 1)}

    def extra_losses(self, forward):
        guesses = self.model.extra_modules["head"](forward.states[:, 0])[:, 0]
        return {"length_loss": (0.5, (guesses - forward.mask.sum(1)) ** 2)}


class MineAgent(WithHead, ConddlAgent):
    def extra_cues(self):
        return {"length": lambda context, piece: len(piece.text) / 100}


class MyDcdialAgent(WithHead, DcdialAgent):
    pass


MINE = ("-m", f"{__name__}:MineAgent")


def weights(model_file):
    return read_model_file(model_file, None, "weights")["weights"]


@pytest.fixture(scope="module")
def mine(backbones, tmp_path_factory):
    model_file = tmp_path_factory.mktemp("mine") / "model"
    tiny.train(backbones, model_file, *MINE, *QUICK, "--lora-rank", "2")
    return model_file


@pytest.mark.parametrize("kind", ["conddl", "dcdial"])
def test_the_forward_pass_has_what_the_reply_loss_is_made_of(build, build_dcdial, kind):
    if kind == "dcdial":
        forward = decoder_step(build_dcdial(), EXAMPLES)
    else:  # With pseudo pairs, whose rows must not show.
        model = build(diffusion=False, teacher_forcing_updates=0, pseudo_share=1.0)
        wrong = [replace(e, gold=EXAMPLES[row - 1].gold) for row, e in enumerate(EXAMPLES)]
        forward = training_step(model, wrong, 0, torch.Generator())
        assert forward.knowledge == [example.gold for example in wrong]
        assert len(forward.encoder_states) == len(forward.selections) == len(wrong)
    each = F.cross_entropy(forward.logits().transpose(1, 2), forward.targets, reduction="none")
    torch.testing.assert_close((each * forward.mask).sum(1), forward.losses["reply_loss"].total)
    assert each.requires_grad


@pytest.mark.parametrize("kind", ["conddl", "dcdial"])
def test_an_extra_loss_is_weighted_logged_and_trains_its_module(
    backbones, gpt2, tmp_path, monkeypatch, kind
):
    logged, total_loss = [], MineAgent._total_loss

    def noting(agent, objective, forward):
        total = total_loss(agent, objective, forward)
        shown = sum(agent._local_metrics["length_loss"], None).value()
        assert total.item() == pytest.approx(objective.item() + 0.5 * shown)
        logged.append(agent.model.extra_modules["head"].weight.detach().clone())
        return total

    monkeypatch.setattr(WithHead, "_total_loss", noting, raising=False)
    if kind == "conddl":
        tiny.train(backbones, tmp_path / "model", *MINE, *QUICK)
    else:
        flags = ("-m", f"{__name__}:MyDcdialAgent", "--stage1-max-train-steps", "1", *QUICK)
        tiny.train_dcdial(gpt2, tmp_path / "model", *flags)
    assert len(logged) == 3 and not torch.equal(weights(tmp_path / "model")[HEAD], logged[0])


def test_extra_weights_are_trained_saved_and_loaded(mine):
    saved, model = weights(mine), tiny.load(mine, *MINE).model
    assert saved[CUE] != 0
    assert all(torch.equal(model.get_parameter(name), saved[name]) for name in (HEAD, CUE))

    pool = model.selector.read(EXAMPLES[0].context)
    model.selector.cues = None
    with_cue = model.selector.prior(pool)
    model.selector.extra_cues = None
    expected = saved[CUE] * torch.tensor([*(len(piece.text) / 100 for piece in pool.pieces), 0])
    torch.testing.assert_close(with_cue - model.selector.prior(pool), expected, atol=1e-5, rtol=0)


def test_a_resumed_run_keeps_them_and_a_new_one_may_add_them(backbones, mine, trained, tmp_path):
    resumed = shutil.copytree(mine.parent, tmp_path / "resumed") / "model"
    tiny.train(backbones, resumed, *MINE, *QUICK, "--lora-rank", "2", "-tstep", "4")
    before, after = (weights(file.with_suffix(".checkpoint"))[CUE] for file in (mine, resumed))
    assert 0 < abs(after - before) < abs(before)

    tiny.train(backbones, tmp_path / "new", *MINE, *QUICK, "--init-model", str(trained))
    assert weights(tmp_path / "new")[CUE] != 0


def test_a_model_is_not_run_without_its_cue_or_with_an_untrained_one(mine, monkeypatch):
    for cues, weight in [({}, "length"), ({"other": max, "length": max}, "other")]:
        monkeypatch.setattr(MineAgent, "extra_cues", lambda _, cues=cues: cues)
        with pytest.raises(InputError, match=rf"weights\.{weight}, and .* does not"):
            tiny.load(mine, *MINE)


@pytest.mark.parametrize(
    ("hook", "result", "message"),
    [
        ("extra_losses", {"reply_loss": (1.0, torch.zeros(()))}, "none of select_loss"),
        ("extra_losses", {"ppl": (1.0, torch.zeros(()))}, "must end in _loss"),
        ("extra_losses", {"my_loss": torch.zeros(2)}, r"as \(weight, value\)"),
        ("extra_losses", {"my_loss": (1.0, torch.zeros(4, 9))}, "each of the 4 examples"),
        ("extra_modules", {"norm": nn.BatchNorm1d(2)}, "buffer norm"),
    ],
)
def test_a_mistake_in_an_override_is_named(backbones, tmp_path, monkeypatch, hook, result, message):
    monkeypatch.setattr(MineAgent, hook, lambda *_: result)
    with pytest.raises(InputError, match=message):
        tiny.train(backbones, tmp_path / "model", *MINE)


def test_dcdial_refuses_cues(gpt2, tmp_path, monkeypatch):
    monkeypatch.setattr(MyDcdialAgent, "extra_cues", MineAgent.extra_cues, raising=False)
    with pytest.raises(InputError, match="no selector"):
        tiny.train_dcdial(gpt2, tmp_path / "model", "-m", f"{__name__}:MyDcdialAgent")


def test_a_cue_must_be_finite(build):
    selector = build().selector
    selector.extra_cues = ExtraCues({"broken": lambda context, piece: math.nan})
    with pytest.raises(InputError, match="cue broken"):
        selector.prior(selector.read(EXAMPLES[0].context))


def test_the_manuals_example_trains(backbones, tmp_path, monkeypatch):
    (tmp_path / "from_manual.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    tiny.train(backbones, tmp_path / "model", "-m", "from_manual:MineAgent", *QUICK, "-tstep", "1")
    added = {"extra_modules.length.weight", "selector.extra_cues.weights.on_topic"}
    assert added <= weights(tmp_path / "model").keys()


def test_the_manuals_table_of_equations_names_code_that_exists():
    named = re.findall(r"`(?:\w+\.)?(\w+)` in `(\w+\.py)`", MANUAL)
    assert len(named) > 10
    for name, file in named:
        code = (ROOT / "kgdg_agents" / "models" / "conddl" / file).read_text("utf-8")
        assert re.search(rf"(def|class) {name}\b", code), name
