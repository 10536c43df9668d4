import json
import pickle
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from driving import write
from kgdg_projects.dcdial import attention
from tiny import FACTS, QUESTIONS, evaluate, load, replies, train

import kgdg_agents
from kgdg_agents.cli import main
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage import model_file
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file

MESSAGES = [
    {"text": question, "knowledge": FACTS, "eval_labels": ["Hm."]} for question in QUESTIONS
]


def behaviour(agent):
    return [
        (r["text"], r["evidence"], r["metrics"]["ppl"].value()) for r in replies(agent, MESSAGES)
    ]


def section(path, name):
    return read_model_file(Path(path), "conddl", name)[name]


def copies_of(backbones, folder):
    return {key: str(shutil.copytree(path, folder / key)) for key, path in backbones.items()}


def test_nested_values_survive_a_round_trip(tmp_path):
    value = {
        "state": {0: {"step": torch.tensor(3.0)}},
        "list": [None, {"x": torch.arange(3)}],
        "e": {},
    }
    write_model_file(tmp_path / "model", "conddl", {"value": value})
    assert repr(section(tmp_path / "model", "value")) == repr(value)
    (tmp_path / "plain").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("flags", [[], ["--lora-rank", "2", "--train-selector-backbone", "true"]])
def test_a_loaded_model_behaves_as_the_one_that_was_saved(backbones, tmp_path, flags):
    train(backbones, tmp_path / "model", *flags)
    agent = load(tmp_path / "model")
    with torch.no_grad():
        for parameter in filter(lambda p: p.requires_grad, agent.model.parameters()):
            parameter.add_(torch.randn_like(parameter) / 20)
    agent.save(str(tmp_path / "other" / "model"))
    assert behaviour(load(tmp_path / "other" / "model")) == behaviour(agent)
    assert behaviour(load(tmp_path / "model")) != behaviour(agent)


def test_a_full_model_moves_without_its_backbones(backbones, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    train(copies_of(backbones, old), old / "model")
    expected = behaviour(load(old / "model"))
    new.mkdir()
    for suffix in ("", ".opt"):
        shutil.move(old / f"model{suffix}", new / f"renamed{suffix}")
    shutil.rmtree(old)
    assert behaviour(load(new / "renamed")) == expected


def test_an_adapter_file_holds_what_was_trained_and_names_its_backbones(backbones, tmp_path):
    path, own = tmp_path / "model", copies_of(backbones, tmp_path)
    train(own, path, "--lora-rank", "2")
    agent = load(path)
    trainable = {name for name, p in agent.model.named_parameters() if p.requires_grad}
    assert set(section(path, "weights")) == trainable
    assert all(name.endswith((".up", ".down")) for name in trainable if ".layers." in name)
    assert section(path, "architecture").items() >= own.items()

    shutil.rmtree(own["backbone"])
    with pytest.raises(InputError, match="Cannot load --backbone"):
        load(path)
    assert behaviour(load(path, "--backbone", backbones["backbone"])) == behaviour(agent)
    with pytest.raises(InputError, match="trained on other weights"):
        load(path, "--backbone", tiny.save_bart(tmp_path / "another", seed=1))


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_damaged_or_foreign_file_is_refused_and_runs_no_code(trained, tmp_path, monkeypatch):
    path = tmp_path / "model"
    shutil.copy(f"{trained}.opt", f"{path}.opt")
    for content in (trained.read_bytes()[:-100], b"", pickle.dumps(Touches(tmp_path / "ran"))):
        path.write_bytes(content)
        with pytest.raises(InputError, match="Cannot read the model file"):
            load(path)
    assert not (tmp_path / "ran").exists()

    write_model_file(path, "other", {})
    with pytest.raises(InputError, match="not conddl"):
        load(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        write_model_file(path, "conddl", {})
    with pytest.raises(InputError, match="Upgrade"):
        load(path)


@pytest.mark.parametrize("scheduler", ["invsqrt", "none"])
def test_training_resumes_with_its_optimiser_and_update_count(backbones, tmp_path, scheduler):
    flags = ["-stim", "1e-9", "--lr-scheduler", scheduler, "-tstep", "-1", "-veps", "9"]
    train(backbones, tmp_path / "model", *flags, "-eps", "0.15")
    assert section(tmp_path / "model.checkpoint", "training")["number_training_updates"] == 4
    train(backbones, tmp_path / "model", *flags, "-eps", "0.25")
    state = section(tmp_path / "model.checkpoint", "training")
    assert state["number_training_updates"] == state["optimizer"]["state"][0]["step"] == 6
    assert "optimizer" not in section(tmp_path / "model", "training")


def test_a_run_does_not_resume_as_another_ablation(backbones, tmp_path):
    train(backbones, tmp_path / "model")
    with pytest.raises(InputError, match="which used --contrastive true"):
        train(backbones, tmp_path / "model", "--contrastive", "false")


def test_a_fine_tuned_model_trains_on_without_its_starting_file(backbones, trained, tmp_path):
    start = shutil.copy(trained, tmp_path / "start")
    train(backbones, tmp_path / "model", "--init-model", str(start))
    assert json.loads((tmp_path / "model.opt").read_text())["init_model"] is None
    Path(start).unlink()
    train(backbones, tmp_path / "model", "-tstep", "5")
    assert section(tmp_path / "model.checkpoint", "training")["number_training_updates"] == 5


def test_init_model_brings_its_architecture_and_starts_a_new_count(backbones, tmp_path):
    train(backbones, tmp_path / "first", "--diffusion", "false", "-lr", "1e-2")
    start = ["--init-model", str(tmp_path / "first")]
    train(backbones, tmp_path / "second", *start, "-tstep", "2", "-lr", "1e-9")
    assert section(tmp_path / "second", "training")["number_training_updates"] == 2
    name = "generator.encoder.layers.0.expand.weight"
    first, second = (section(tmp_path / run, "weights")[name] for run in ("first", "second"))
    torch.testing.assert_close(first, second)
    assert load(tmp_path / "second").opt["diffusion"] is False


def test_the_same_seed_trains_the_same_model(backbones, tmp_path):
    for run in "ab":
        train(backbones, tmp_path / run, "--lora-rank", "2")
    torch.testing.assert_close(
        *(section(tmp_path / run, "weights") for run in "ab"), atol=0, rtol=0
    )


def test_flags_for_one_run_do_not_follow_the_model(backbones, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("A sentence.")
    flags = [
        "--knowledge-path",
        str(notes),
        "--knowledge-mode",
        "gold",
        "--skip-generation",
        "true",
    ]
    valid, _ = train(backbones, tmp_path / "model", *flags, "-vstep", "2")
    assert valid["knowledge_acc"] == 1 and "f1" not in valid
    notes.unlink()
    report = evaluate(tmp_path / "model")
    assert "f1" in report and "reselected" in report


def test_the_device_does_not_follow_the_model(backbones, tmp_path):
    model, devices = tmp_path / "model", {"gpu": 3, "no_cuda": True}
    train(backbones, model, "--no-cuda", "--skip-generation", "true")
    flags = json.loads(Path(f"{model}.opt").read_text())
    assert (flags["gpu"], flags["no_cuda"]) == (-1, False)
    write(Path(f"{model}.opt"), json.dumps(flags | devices))  # As format 1 kept them.
    assert [load(model).opt[name] for name in devices] == [-1, False]
    assert load(model, "--no-cuda").opt["no_cuda"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c.pop("architecture"), "is damaged"),
        (lambda c: c["weights"].popitem(), "does not fit the agent's code: it lacks"),
        (
            lambda c: c["weights"].update({name: torch.ones(1) for name in c["weights"]}),
            r"does not fit .* is \[1\] there",
        ),
        (lambda c: c["architecture"].update(wings=2), "not known here"),
    ],
)
def test_a_file_with_parts_amiss_is_refused(trained, tmp_path, damage, message):
    contents = read_model_file(trained, "conddl")
    damage(contents)
    write_model_file(tmp_path / "model", "conddl", contents)
    shutil.copy(f"{trained}.opt", tmp_path / "model.opt")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "entry",
    [
        kgdg_agents.load,
        lambda path: main(["serve", "-mf", path]),
        lambda path: main(["fetch", "-mf", path]),
        lambda path: main(["fetch", "-o", f"{path}.opt"]),
        lambda path: main(["fetch", "-o", str(write(Path(f"{path}-o"), [{"model_file": path}]))]),
        lambda path: attention.main(["-mf", path, "--output", f"{path}.json"]),
    ],
)
def test_our_own_commands_never_unpickle_flags(trained, tmp_path, entry):
    path = shutil.copy(trained, tmp_path / "model")
    Path(f"{path}.opt").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(InputError, match="is not JSON"):
        entry(str(path))
    assert not (tmp_path / "ran").exists()


def test_a_model_loads_without_its_training_data(gpt2, tmp_path):
    data = shutil.copytree(tiny.SAMPLE, tmp_path / "old" / "data")
    own = ["-t", "kgdg:file", "--kgdg-data", str(data)]
    tiny.train_dcdial(copies_of(gpt2, tmp_path / "old"), tmp_path / "old" / "model", *own)
    expected = behaviour(load(tmp_path / "old" / "model"))
    for suffix in ("", ".opt"):
        shutil.move(tmp_path / "old" / f"model{suffix}", tmp_path)
    shutil.rmtree(tmp_path / "old")
    assert behaviour(load(tmp_path / "model")) == expected
    assert kgdg_agents.load(tmp_path / "model").chat(FACTS).reply("Eggs?").gate is not None


def test_overwriting_the_file_of_a_loaded_model_changes_nothing(trained, tmp_path):
    for suffix in ("", ".opt", ".dict"):
        shutil.copy(f"{trained}{suffix}", tmp_path / f"model{suffix}")
    agent = load(tmp_path / "model")
    before = [weight.clone() for weight in agent.model.parameters()]
    with (tmp_path / "model").open("r+b") as file:
        file.write(bytes(trained.stat().st_size))
    assert all(map(torch.equal, before, agent.model.parameters()))
