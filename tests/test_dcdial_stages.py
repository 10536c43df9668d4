"""Two stages under one `train_model` command."""

import json
import random
from pathlib import Path

import pytest
import torch
from tiny import FACTS, evaluate, load, same_weights, train_dcdial, weights

from kgdg_agents.agents.dcdial.agent import DcdialAgent, DcdialStage1Agent
from kgdg_agents.errors import InputError
from kgdg_agents.models.dcdial import storage
from kgdg_agents.models.dcdial.config import Settings

STAGE_1 = ("-m", "kgdg_agents/dcdial_stage1")


class Killed(Exception):
    pass


class Steps(list):
    """Each update's stage, number, batch size and learning rate."""

    kill_at = None

    def of(self, stage):
        return [step[1:] for step in self if step[0] == stage]


@pytest.fixture
def steps(monkeypatch):
    taken = Steps()
    for stage, agent_class in [(1, DcdialStage1Agent), (2, DcdialAgent)]:

        def spy(agent, batch, stage=stage, compute_loss=agent_class.compute_loss):
            if batch.is_training:
                update, rate = agent._number_training_updates, agent.optimizer.param_groups[0]["lr"]
                if (stage, update) == taken.kill_at:
                    raise Killed
                taken.append((stage, update, batch.batchsize, pytest.approx(rate)))
            return compute_loss(agent, batch)

        monkeypatch.setattr(agent_class, "compute_loss", spy)
    return taken


def stats(model_file):
    return json.loads(Path(f"{model_file}.trainstats").read_text())


def untrained(model_file, prefix):
    built = storage.build(storage.saved_architecture(model_file), Settings(seed=1))
    return {n: p for n, p in built.contents()["weights"].items() if n.startswith(prefix)}


def test_stage_1_leaves_the_decoder_alone_and_stage_2_the_encoder(trained_dcdial):
    first = Path(f"{trained_dcdial}.stage1")
    assert same_weights(weights(first, "decoder."), untrained(first, "decoder."))
    assert not same_weights(weights(first, "encoder."), untrained(first, "encoder."))
    assert same_weights(weights(trained_dcdial, "encoder."), weights(first, "encoder."))
    for part in ("language", "gate", "from_summary", "token_types"):
        prefix = f"decoder.{part}"
        assert not same_weights(weights(trained_dcdial, prefix), weights(first, prefix))


def test_each_stage_has_its_own_schedule_and_only_stage_2_has_the_best_model(gpt2, tmp_path, steps):
    flags = "-tstep 5 -vstep 2 -lr 1e-3 --lr-scheduler linear --stage1-max-train-steps 5"
    flags += " --stage1-batchsize 3 --stage1-learningrate 1e-2 --stage1-validation-every-n-steps 3"
    train_dcdial(gpt2, tmp_path / "model", *flags.split())
    assert [step[0] for step in steps] == [1] * 5 + [2] * 5
    for stage, size, peak in [(1, 3, 1e-2), (2, 4, 1e-3)]:
        assert steps.of(stage)[1:3] == [(1, size, 0.75 * peak), (2, size, 0.5 * peak)]
    first, second = stats(tmp_path / "model.stage1"), stats(tmp_path / "model")
    assert first["best_valid"] == max(report["next_acc"] for report in first["valid_reports"])
    assert [report["train_steps"] for report in second["valid_reports"]] == [2, 4, 5]
    assert second["best_valid"] == max(report["f1"] for report in second["valid_reports"])


def test_stage_1_ends_when_it_stops_improving(gpt2, tmp_path, steps):
    flags = "--stage1-max-train-steps 50 --stage1-learningrate 1e-30"
    flags += " --stage1-validation-every-n-steps 2 --stage1-validation-patience 2"
    train_dcdial(gpt2, tmp_path / "model", *flags.split())
    assert (len(steps.of(1)), len(steps.of(2))) == (6, 3)


def test_a_short_stage_1_is_validated_at_its_end(gpt2, tmp_path):
    train_dcdial(gpt2, tmp_path / "model")
    assert [r["train_steps"] for r in stats(tmp_path / "model.stage1")["valid_reports"]] == [3]


@pytest.mark.parametrize("kill_at", [(1, 3), (2, 0), (2, 3)])
def test_a_run_resumes_where_it_was_killed(gpt2, tmp_path, steps, kill_at):
    flags = ["-tstep", "5", "-stim", "1e-9", "--stage1-batchsize", "2"]
    train_dcdial(gpt2, tmp_path / "whole", *flags)
    uninterrupted = [(*step[:3], step[3].expected) for step in steps]
    steps.clear()
    steps.kill_at = kill_at
    with pytest.raises(Killed):
        train_dcdial(gpt2, tmp_path / "model", *flags)
    assert not (tmp_path / "model").exists()
    steps.kill_at = None
    train_dcdial(gpt2, tmp_path / "model", *flags)
    assert steps == uninterrupted
    encoders = (weights(tmp_path / name, "encoder.") for name in ("model", "model.stage1"))
    assert same_weights(*encoders)
    assert not list(tmp_path.glob("*unfinished*"))


def test_a_run_that_resumes_in_stage_1_keeps_its_architecture(gpt2, tmp_path, steps):
    steps.kill_at = (1, 2)
    with pytest.raises(Killed):
        train_dcdial(gpt2, tmp_path / "model", "-stim", "1e-9", "--encoder-ffn-ratio", "2")
    steps.kill_at = None
    with pytest.raises(InputError, match="--two-stage true"):
        train_dcdial(gpt2, tmp_path / "model", "--two-stage", "false")
    train_dcdial(gpt2, tmp_path / "model")
    assert storage.saved_architecture(tmp_path / "model").encoder_ffn_ratio == 2
    assert [step[:2] for step in steps] == [(s, n) for s in (1, 2) for n in range(3)]


def test_a_finished_run_goes_on_from_its_model_and_not_under_other_flags(gpt2, tmp_path, steps):
    model, other_list = tmp_path / "model", tmp_path / "list.txt"
    train_dcdial(gpt2, model)
    steps.clear()
    train_dcdial(gpt2, model, "-tstep", "5")
    assert [step[:2] for step in steps] == [(2, 3), (2, 4)]
    other_list.write_text("Yes.")
    for flags in (["--stage1-learningrate", "0.5"], ["--non-informative-path", str(other_list)]):
        with pytest.raises(InputError, match="another -mf"):
            train_dcdial(gpt2, model, *flags)


def test_init_model_starts_a_new_schedule_from_a_checkpoint_too(gpt2, tmp_path, steps):
    train_dcdial(gpt2, tmp_path / "old", "-stim", "1e-9", "-lr", "1e-3")
    steps.clear()
    start = ["--init-model", str(tmp_path / "old.checkpoint"), "--lr-scheduler", "none"]
    train_dcdial(gpt2, tmp_path / "new", *start, "-lr", "1e-5")
    assert steps == [(2, update, 4, 1e-5) for update in range(3)]


def test_stage_1_keeps_to_its_share_of_the_time(gpt2, tmp_path):
    train_dcdial(gpt2, tmp_path / "model", "-ttim", "4000", "--stage1-max-train-steps", "2")
    assert json.loads((tmp_path / "model.stage1.opt").read_text())["max_train_time"] == 1000


def test_either_stage_runs_alone_and_at_batch_size_1(gpt2, tmp_path, steps):
    first, second = tmp_path / "first", tmp_path / "second"
    valid, _ = train_dcdial(gpt2, first, *STAGE_1, "-bs", "1")
    assert "next_acc" in valid and [step[1] for step in steps.of(1)] == [1, 1, 1]
    assert not steps.of(2)
    with pytest.raises(InputError, match="first train stage 2"):
        load(first, "--interactive-mode", "true")
    with pytest.raises(InputError, match="--init-model"):
        train_dcdial(gpt2, first)
    steps.clear()
    valid, _ = train_dcdial(gpt2, second, "--init-model", str(first), "-bs", "1")
    assert "f1" in valid and [step[0] for step in steps] == [2, 2, 2]
    assert same_weights(weights(first, "encoder."), weights(second, "encoder."))


def test_stage_1_learns_and_is_scored_alike_at_any_batch_size(gpt2, tmp_path):
    """A reply shares one word with its question. Held-out turns pair the words in new ways."""
    rng, words = random.Random(0), sorted(set(" ".join(FACTS).split()))
    for fold, size in [("train", 400), ("valid", 50), ("test", 50)]:
        triples = (rng.sample(words, 3) for _ in range(size))
        lines = [f"text:{a} {b}\tlabels:{c} {b}\tepisode_done:True\n" for a, b, c in triples]
        (tmp_path / f"data_{fold}.txt").write_text("".join(lines))
    task = ["-t", "fromfile", "--fromfile-datapath", str(tmp_path / "data")]
    task += ["--fromfile-datatype-extension", "true"]
    flags = ["-tstep", "150", "-bs", "16", "--encoder-width", "64", "--dropout", "0"]
    _, closing = train_dcdial(gpt2, tmp_path / "model", *STAGE_1, *task, *flags, "-vme", "50")
    one, many = (evaluate(tmp_path / "model", *task, "-dt", "test", "-bs", n) for n in "17")
    assert one["next_acc"] == many["next_acc"] and one["next_acc"] > 0.4
    assert one["loss"].value() == pytest.approx(closing["loss"].value(), rel=0.03)
    assert one["loss"].value() == pytest.approx(many["loss"].value(), rel=1e-4)


@pytest.mark.parametrize("next_weight", ["1", "0"])
def test_one_stage_trains_both_parts_together(gpt2, tmp_path, steps, next_weight):
    model = tmp_path / "model"
    train_dcdial(gpt2, model, "--two-stage", "false", "--next-weight", next_weight)
    assert [step[0] for step in steps] == [2, 2, 2]
    for part, trains in [("encoder.context", True), ("encoder.classifier", next_weight == "1")]:
        assert same_weights(weights(model, part), untrained(model, part)) != trains
    assert not same_weights(weights(model, "decoder."), untrained(model, "decoder."))


def test_the_same_seed_gives_the_same_model(gpt2, tmp_path):
    for name in ("first", "second"):
        torch.rand(len(name))
        train_dcdial(gpt2, tmp_path / name)
    assert same_weights(weights(tmp_path / "first"), weights(tmp_path / "second"))
