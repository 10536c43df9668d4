"""Training that is stopped, repeated, starved of disk, or fed a loss that is no number."""

import os
import resource
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import tiny
import torch
from driving import write
from forking import fork
from parlai.scripts.train_model import TrainModel

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.conddl.agent import ConddlAgent
from kgdg_agents.agents.dcdial.agent import DcdialAgent, DcdialStage1Agent
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage.model_file import read_model_file

PAIRS = list(zip(tiny.QUESTIONS, tiny.ANSWERS, strict=True))
QUICK = ["--skip-generation", "true", "--meteor", "false"]


def saved(path, kind="conddl"):
    return read_model_file(Path(path), kind)


def updates(path, kind="conddl"):
    return saved(path, kind)["training"]["number_training_updates"]


def unlearn(agent, factor=2):
    agent.model.generator.rounder.stack.layers[-1].norm.weight.data *= factor


def start(flags):
    return fork(TrainModel.main, *flags)


@pytest.mark.parametrize("limit", ["-tstep 5", "-tstep 5 -vstep 2", "-tstep -1 -eps 0.2 -veps 9"])
@pytest.mark.parametrize("checkpoints", ["", "-stim -1 -sval false"])
def test_a_finished_command_changes_nothing(backbones, tmp_path, on_update, limit, checkpoints):
    flags, model = [*QUICK, *limit.split(), *checkpoints.split(), "-lr", "1e-9"], tmp_path / "model"
    first, _ = tiny.train(backbones, model, *flags)
    content, steps = model.read_bytes(), []
    on_update(lambda agent, *_: steps.append(agent.updates))
    second, _ = tiny.train(backbones, model, *flags)
    assert model.read_bytes() == content and second["ppl"] == first["ppl"]
    assert not steps


def test_a_resumed_run_that_gets_worse_keeps_the_best_model(backbones, tmp_path, on_update):
    model, flags = (
        tmp_path / "model",
        [*QUICK, "-vstep", "2", "--lr-scheduler", "none", "-lr", "1e-2"],
    )
    tiny.train(backbones, model, *flags, "-tstep", "2", "-vstep", "1")
    best = model.read_bytes()
    Path(f"{model}.trainstats").write_text("")
    Path(f"{model}.checkpoint.trainstats").write_text('{"parleys": ')

    on_update(lambda agent, *_: unlearn(agent))
    valid, _ = tiny.train(backbones, model, *flags, "-tstep", "6")
    assert updates(f"{model}.checkpoint") == 6
    assert hash(model.read_bytes()) == hash(best)  # pytest would take hours to show a difference.
    assert valid["ppl"].value() == pytest.approx(saved(model)["validation"]["value"])
    with pytest.raises(InputError, match="which used --validation-metric ppl"):
        tiny.train(backbones, model, *flags, "-vmt", "loss")


@pytest.mark.parametrize("datatype", ["train:ordered", "train"])
def test_a_resumed_run_does_not_start_its_data_again(backbones, tmp_path, on_update, datatype):
    seen, flags = [], [*QUICK, "-dt", datatype, "--lr-scheduler", "none"]
    on_update(lambda agent, batch, loss: seen.append([e.reference for e in batch.examples]))
    for name, steps in [("whole", 6), ("model", 3), ("model", 6)]:
        tiny.train(backbones, tmp_path / name, *flags, "-tstep", str(steps))
    assert seen[6:9] == seen[:3] != seen[9:] == seen[3:6]
    epochs = [
        saved(tmp_path / f"{n}.checkpoint")["training"]["progress"] for n in ("whole", "model")
    ]
    assert epochs[0]["epochs"] == pytest.approx(epochs[1]["epochs"])


@pytest.mark.parametrize("limit", ["-tstep 4 -vstep 2", "-tstep 5 -vstep 3", "-tstep -1 -eps 0.3"])
def test_the_last_updates_are_validated_and_kept(backbones, tmp_path, limit):
    tiny.train(backbones, tmp_path / "model", *QUICK, "-lr", "1e-3", *limit.split())
    assert saved(tmp_path / "model")["validation"]["updates"] == updates(
        tmp_path / "model.checkpoint"
    )


def test_a_folder_that_cannot_be_written_is_refused_at_the_start(backbones):
    # Even root makes no file in /proc.
    with pytest.raises(InputError, match="Cannot write to the folder of /proc/model"):
        tiny.train(backbones, "/proc/model")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_a_whole_update_first(backbones, tmp_path, on_update, number):
    batches, model, flags = [], tmp_path / "model", [*QUICK, "-tstep", "4", "--update-freq", "2"]

    def terminate(agent, *_):
        batches.append(agent.updates)
        if len(batches) == 3:
            os.kill(os.getpid(), number)

    on_update(terminate)
    with pytest.raises(SystemExit, match=str(128 + number)):
        tiny.train(backbones, model, *flags)
    assert updates(f"{model}.checkpoint") == 2 and not model.exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    tiny.train(backbones, model, *flags)
    assert batches == [0, 0, 1, 1, 2, 2, 3, 3]


def test_sigterm_does_not_wait_for_a_validation(backbones, tmp_path, monkeypatch):
    scored, flags = [], [*QUICK, "-tstep", "5", "-vstep", "2", "-bs", "1"]

    def terminate(agent, batch, eval_step=ConddlAgent.eval_step):
        scored.append(agent.updates)
        if scored == [2, 2, 2, 2, 4]:
            os.kill(os.getpid(), signal.SIGTERM)
        return eval_step(agent, batch)

    monkeypatch.setattr(ConddlAgent, "eval_step", terminate)
    with pytest.raises(SystemExit, match="143"):
        tiny.train(backbones, tmp_path / "model", *flags)
    assert updates(tmp_path / "model.checkpoint") == 4 and len(scored) == 5
    tiny.train(backbones, tmp_path / "model", *flags)
    assert scored[5:9] == [4] * 4


def test_ctrl_c_in_either_stage_resumes_there(gpt2, tmp_path, on_update):
    steps = []

    def terminate(agent, *_):
        steps.append((type(agent), agent.updates))
        if len(steps) in (2, 5):
            os.kill(os.getpid(), signal.SIGINT)

    on_update(terminate)
    for _ in range(2):
        with pytest.raises(SystemExit, match="130"):
            tiny.train_dcdial(gpt2, tmp_path / "model", *QUICK)
    tiny.train_dcdial(gpt2, tmp_path / "model", *QUICK)
    assert steps == [(stage, n) for stage in (DcdialStage1Agent, DcdialAgent) for n in range(3)]


def test_a_full_disk_leaves_the_last_checkpoint_whole(backbones, tmp_path, on_update):
    model, flags = tmp_path / "model", [*QUICK, "-stim", "1e-9", "-tstep", "4"]
    limits, filled = resource.getrlimit(resource.RLIMIT_FSIZE), []

    def fill(agent, *_):
        if agent.updates == 2 and not filled:
            filled.append(Path(f"{model}.checkpoint").stat().st_size)
            resource.setrlimit(resource.RLIMIT_FSIZE, (filled[0] // 2, limits[1]))

    on_update(fill)
    try:
        with pytest.raises(InputError, match=r"Cannot write .*checkpoint.*before is whole"):
            tiny.train(backbones, model, *flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert updates(f"{model}.checkpoint") == 2 and not list(tmp_path.glob(".*.partial"))
    tiny.train(backbones, model, *flags)
    assert updates(model) == 4


def test_one_loss_that_is_no_number_is_skipped(backbones, tmp_path, on_update):
    factors = iter([1, float("nan"), float("inf"), 1, 1])
    on_update(lambda agent, batch, loss: loss * next(factors))
    valid, _ = tiny.train(backbones, tmp_path / "model", *QUICK, "-tstep", "5")
    assert updates(tmp_path / "model") == 3 and valid["ppl"].value() < 1e5


@pytest.mark.parametrize("kind", ["conddl", "dcdial"])
def test_one_batch_whose_states_are_no_numbers_is_skipped(
    backbones, gpt2, tmp_path, monkeypatch, kind
):
    agent_class = {"conddl": ConddlAgent, "dcdial": DcdialAgent}[kind]
    compute_loss, batches = agent_class.compute_loss, iter(range(9))

    def corrupted(agent, batch):
        layers = agent.model.large_layers()[-1].modules() if next(batches) == 2 else ()
        norms = [layer for layer in layers if isinstance(layer, torch.nn.LayerNorm)]
        with ExitStack() as hooks:
            for norm in norms:
                hooks.enter_context(norm.register_forward_hook(lambda *io: io[2] * float("nan")))
            return compute_loss(agent, batch)

    monkeypatch.setattr(agent_class, "compute_loss", corrupted)
    train, parts = (tiny.train, backbones) if kind == "conddl" else (tiny.train_dcdial, gpt2)
    valid, _ = train(parts, tmp_path / "model", *QUICK, "-tstep", "5", "-bs", "8")
    assert updates(tmp_path / "model", kind) == 4 and valid["ppl"].value() < 1e5


def test_a_second_trainer_is_refused_until_the_first_is_killed(backbones, tmp_path, on_update):
    model, started, parent = tmp_path / "model", tmp_path / "started", os.getpid()
    on_update(lambda *_: None if os.getpid() == parent else started.touch() or time.sleep(600))
    first = start([*tiny.training_flags(backbones, model), *QUICK])
    try:
        while first.is_alive() and not started.exists():
            time.sleep(0.05)
        with pytest.raises(InputError, match="Another command is training"):
            tiny.train(backbones, model, *QUICK)
    finally:
        first.kill()
        first.join()
    tiny.train(backbones, model, *QUICK)
    assert updates(model) == 3


@pytest.mark.parametrize("task", ["ours", "stock"])
@pytest.mark.parametrize("checkpoints", ["", "-stim -1 -sval false"])
def test_changed_data_is_noticed_and_the_best_model_scored_on_it(
    backbones, tmp_path, on_update, task, checkpoints
):
    def data(ending):
        pairs = [(f"{q} {n}", f"{a}{ending}") for n in range(5) for q, a in PAIRS]
        if task == "stock":
            path = write(tmp_path / "d.txt", "".join(f"text:{q}\tlabels:{a}\n" for q, a in pairs))
            return ["-t", "fromfile", "--fromfile-datapath", str(path), "--score-seen", "true"]
        roles = [
            [{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in pairs
        ]
        path = write(tmp_path / "d.jsonl", [{"id": n, "messages": r} for n, r in enumerate(roles)])
        return ["-t", "kgdg:file", "--kgdg-data", str(path)]

    model = tmp_path / "model"
    flags = [*QUICK, *checkpoints.split(), "-vstep", "2", "--lr-scheduler", "none", "-lr", "1e-2"]
    tiny.train(backbones, model, *flags, *data(""), "-tstep", "5")
    best = saved(model)
    flags += data(" Quartz vexes jumpy wolves.")
    with pytest.raises(InputError, match=r"data has changed .* budget is spent"):
        tiny.train(backbones, model, *flags, "-tstep", "5")

    first_weights = []
    on_update(lambda agent, *_: first_weights.append(agent.model.generator.mark_embedding.clone()))
    latest = saved(model if checkpoints else f"{model}.checkpoint")["weights"]
    # The new updates make no new best.
    on_update(lambda agent, *_: unlearn(agent, 4))
    budget = ["-vstep", "9", "-tstep", "6"]
    if checkpoints:
        Path(f"{model}.trainstats").unlink()
    valid, _ = tiny.train(backbones, model, *flags, *budget)
    assert torch.equal(first_weights[0], latest["generator.mark_embedding"])
    assert tiny.same_weights(saved(model)["weights"], best["weights"])
    score = saved(model)["validation"]["value"]
    assert score == pytest.approx(valid["ppl"].value()) and score != best["validation"]["value"]
    tiny.train(backbones, model, *flags, *budget)
    assert len(first_weights) == (6 - best["validation"]["updates"] if checkpoints else 1)


def test_a_run_that_diverges_stops_and_keeps_its_files(backbones, tmp_path, on_update):
    model, flags = tmp_path / "model", [*QUICK, "--lr-scheduler", "none"]
    tiny.train(backbones, model, *flags)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    on_update(lambda agent, batch, loss: loss * float("nan"))
    with pytest.raises(InputError, match="not finite 10 times in a row"):
        tiny.train(backbones, model, *flags, "-tstep", "30")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_weights_that_are_no_numbers_are_never_saved(backbones, tmp_path, monkeypatch):
    model = tmp_path / "model"
    tiny.train(backbones, model, *QUICK)
    content = Path(f"{model}.checkpoint").read_bytes()

    def corrupt(agent):
        next(p for p in agent.model.parameters() if p.requires_grad).data.fill_(float("nan"))

    monkeypatch.setattr(GroundedAgent, "update_params", corrupt)
    with pytest.raises(InputError, match="no longer finite"):
        tiny.train(backbones, model, *QUICK, "-tstep", "4")
    assert Path(f"{model}.checkpoint").read_bytes() == content


def test_parlais_own_agents_keep_parlais_own_loop(trained, tmp_path):
    flags = ["-m", "repeat_label", "-t", "integration_tests", "-tstep", "1", "-vme", "1"]
    script = TrainModel(TrainModel.setup_args().parse_args([*flags, "-mf", str(tmp_path / "m")]))
    script.run()
    assert "SafeLoop" not in str(type(script.train_loop).__mro__)


def test_accumulated_batches_make_the_step_of_one_large_batch(gpt2, tmp_path):
    flags = ["-m", "kgdg_agents/dcdial_stage1", "-dt", "train:ordered", "--dropout", "0"]
    flags += ["--optimizer", "sgd", "-lr", "0.1", "--lr-scheduler", "none", "-tstep", "1"]
    data = [{"turns": [question, answer], "knowledge": tiny.FACTS} for question, answer in PAIRS]
    for fold in ("train", "valid", "test"):
        write(tmp_path / "data" / f"{fold}.jsonl", data)
    flags += ["-t", "kgdg:file", "--kgdg-data", str(tmp_path / "data"), "--score-seen", "true"]
    tiny.train_dcdial(gpt2, tmp_path / "large", *flags, "-bs", "4")
    tiny.train_dcdial(gpt2, tmp_path / "small", *flags, "-bs", "2", "--update-freq", "2")
    tiny.train_dcdial(gpt2, tmp_path / "half", *flags, "-bs", "2")
    large, small, half = (tiny.weights(tmp_path / name) for name in ("large", "small", "half"))
    torch.testing.assert_close(large, small, atol=1e-6, rtol=1e-5)
    assert not all(torch.allclose(large[name], half[name], atol=1e-5) for name in large)


@pytest.mark.parametrize("family", ["backbones", "t5", "gpt2", "llama"])
@pytest.mark.parametrize("rank", ["0", "2"])
def test_gradient_checkpointing_keeps_less_and_learns_the_same(request, tmp_path, family, rank):
    kind = "conddl" if family in ("backbones", "t5") else "dcdial"
    train = tiny.train if kind == "conddl" else tiny.train_dcdial
    flags = [*QUICK, "--lora-rank", rank] + ["--two-stage", "false"] * (kind == "dcdial")
    kept = {}
    for name in ("true", "false"):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, sizes=sizes: sizes.append(tensor.numel()) or tensor, lambda t: t
        ):
            train(
                request.getfixturevalue(family),
                tmp_path / name,
                *flags,
                "--gradient-checkpointing",
                name,
            )
        kept[name] = sum(sizes)
    torch.testing.assert_close(*(saved(tmp_path / name, kind)["weights"] for name in kept))
    assert kept["true"] < 0.9 * kept["false"]
