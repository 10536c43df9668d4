import fcntl
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from driving import messages
from kgdg_projects.dcdial.attention import last_attention
from logs import tiny_flags
from parlai.scripts.train_model import TrainModel

from kgdg_agents.cli import main
from kgdg_agents.errors import InputError
from kgdg_agents.research.experiments import CORPORA, PAPERS, as_flags, load_project, read_options
from kgdg_agents.research.jobs import read_step
from kgdg_agents.research.plan import Request, plan_jobs

SIZES = ("small", "paper")
SCRIPTS = Path(sys.executable).parent


def steps(paper, size="paper", corpus="wow", **changes):
    return [
        s
        for job in plan_jobs(Request(load_project(paper), size, corpus, Path("out"), **changes))
        for s in job
    ]


def options(step):
    flags = step.command[3 if step.command[0] == "python" else 2 :]
    words = [word for word in flags if word != "--no-cuda"]
    return dict(zip(words[::2], words[1::2], strict=True))


def preset(capsys, *names):
    capsys.readouterr()
    main(["preset", *names])
    return capsys.readouterr().out.strip()


@pytest.mark.parametrize("paper", PAPERS)
@pytest.mark.parametrize("corpus", CORPORA)
def test_presets_hold_the_papers_settings(capsys, paper, corpus):
    opt = TrainModel.setup_args().parse_args(["-o", preset(capsys, paper, corpus)])
    stated = {
        "conddl": {"backbone": "facebook/bart-large", "batchsize": 8, "learningrate": 2e-4},
        "dcdial": {"num_epochs": 20, "learningrate": 6.25e-5, "batchsize": 3},
    }
    assert opt.items() >= (stated[paper] | {"task": f"kgdg:{corpus}", "optimizer": "adam"}).items()
    assert opt["model_file"].startswith(f"kgdg-runs/{paper}-kgdg-{corpus}")


@pytest.mark.parametrize("paper", PAPERS)
@pytest.mark.parametrize("size", [(), ("small",)])
def test_presets_train(capsys, backbones, gpt2, tmp_path, paper, size):
    shrunk = as_flags(tiny_flags(paper, backbones if paper == "conddl" else gpt2))
    paths = preset(capsys, paper, "wow", *size)
    TrainModel.main("-o", paths, *shrunk, "-mf", str(tmp_path / "model"))
    assert json.loads((tmp_path / "model.trainstats").read_text())["train_steps"] == 3
    assert bool(json.loads((tmp_path / "model.opt").read_text())["lora_rank"]) == bool(size)


@pytest.mark.parametrize("size", SIZES)
def test_conddl_as_published_is_a_system_at_every_size(size):
    training, _ = steps("conddl", size, "cmu_dog", only=["as-published"])
    assert training.label == "ConDDL as published"
    assert options(training)["--reselection"] == "vector"
    assert options(training)["--cmu-dog-split"] == "clean"


def test_the_paper_sized_plan_has_every_experiment():
    trainings = [s for s in steps("conddl") if s.kind == "train"]
    searched = [options(s) for s in trainings if s.experiment in ("main", "search")]
    grid = {(float(o["--learningrate"]), int(o["--batchsize"])) for o in searched}
    assert grid == {(rate, size) for rate in (1e-4, 2e-4, 4e-4, 6e-4) for size in (4, 8, 16, 32)}
    assert sum("--backward-weight" in o for o in searched) == 2
    curve = {(s.label, s.train_fraction) for s in trainings if s.experiment == "low-resource"}
    assert len(curve) == 5 * 4
    assert any(options(s)["--task"] == "kgdg:wow_unseen" for s in steps("conddl"))


@pytest.mark.parametrize("size", SIZES)
def test_the_search_is_scored_on_validation_alone(size):
    scored = [s for s in steps("conddl", size, only=["search"]) if s.kind != "train"]
    assert {options(step)["--datatype"] for step in scored} == {"valid"}


@pytest.mark.parametrize("paper", PAPERS)
@pytest.mark.parametrize("size", SIZES)
def test_no_two_steps_share_a_file_or_a_command(paper, size):
    planned = steps(paper, size, seeds=[1, 2, 1])
    assert len({s.folder / s.last_file for s in planned}) == len(planned)
    trainings = [tuple(s.command) for s in planned if s.kind == "train"]
    assert len(set(trainings)) == len(trainings)
    assert {s.seed for s in planned if s.experiment == "ablations"} == {1, 2}
    assert {s.seed for s in planned if s.experiment == "floors"} == {None}


def test_a_teachers_flag_reaches_every_command_and_a_models_only_training():
    given = read_options(shlex.split("--cmu-dog-split=clean -lr 3e-4 --num_epochs -1"))
    for step in steps("conddl", corpus="cmu_dog", training=given):
        assert options(step)["--cmu-dog-split"] == "clean"
        assert ("--learningrate" in options(step)) == (step.kind == "train")
        if step.kind == "train" and "learningrate" not in step.label:
            assert (options(step)["--learningrate"], options(step)["--num-epochs"]) == (
                "3e-4",
                "-1",
            )


def test_the_curve_takes_shares_of_a_typed_share():
    planned = steps("conddl", "small", training={"train_fraction": "0.25"})
    shares = {
        (s.train_fraction, options(s)["--train-fraction"]) for s in planned if s.kind == "train"
    }
    assert shares == {(1 / 4, "1/4"), (1 / 64, "1/64"), (1 / 256, "1/256")}
    assert all(("int8" in s.command) == ("--no-cuda" in s.command) for s in planned)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--only ablation", "no experiment ablation. Give floors, main"),
        ("--seed 3", "--seed is set for each run"),
        ("-mf x", "-mf is set for each run"),
        ("-t kgdg:wow,kgdg:sample", "several tasks"),
        ("--eval-flags=-ne=5", "Use --eval-dialogues"),
        ("--train-fraction half", "such as 0.25"),
        ("--jobs 0", "at least 1"),
        ("--lora-rank 8 9", "9 follows no flag"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        main(["reproduce", "dcdial", "--out", str(tmp_path / "out"), *flags.split()])
    assert not (tmp_path / "out").exists()


def test_eval_dialogues_takes_whole_dialogues_and_spares_training():
    whole = messages("kgdg:sample", datatype="valid")
    some = messages("kgdg:sample", "--eval-dialogues", 1, datatype="valid")
    dialogue = some[0]["example_id"].rpartition("/")[0]
    assert len(some) < len(whole)
    assert some == [m for m in whole if m["example_id"].startswith(dialogue + "/")]
    assert messages("kgdg:sample", "--eval-dialogues", 1) == messages("kgdg:sample")


def test_an_interrupted_command_goes_on_without_redoing_work(gpt2, tmp_path, capsys):
    out = tmp_path / "my runs"
    flags = ["reproduce", "dcdial", "--only", "baseline", "--out", str(out)]
    flags += as_flags(tiny_flags("dcdial", gpt2))
    with subprocess.Popen([SCRIPTS / "kgdg", *flags], stdout=subprocess.PIPE, text=True) as first:
        assert "1 runs in" in first.stdout.readline()
        assert any("test: started" in line for line in first.stdout)
        first.send_signal(signal.SIGTERM)
        assert first.wait() == 130
    folder = out / "plain-gpt2" / "seed-1"
    trained_at = (folder / "model").stat().st_mtime_ns
    assert not (folder / "test.json").exists()

    with (folder / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        main(flags)
    assert "left to the other command" in capsys.readouterr().out

    main([*flags, "--commands"])
    (line,) = capsys.readouterr().out.splitlines()
    path = {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-c", line], check=True, env=os.environ | path, capture_output=True)
    assert json.loads((folder / "test.json").read_text())["report"]["exs"] > 0

    main(flags)
    said = capsys.readouterr().out
    assert "train (done), test (done)" in said and "started" not in said
    assert (folder / "model").stat().st_mtime_ns == trained_at
    record = read_step(folder / "train.step.json")
    assert record.seconds > 0 and 0.1 < record.peak_gb < 20
    with pytest.raises(InputError, match=re.escape("then: --lora-rank 16; now: --lora-rank 2")):
        main([*flags, "--lora-rank", "2"])
    with pytest.raises(InputError, match="now: --max-train-steps 9"):
        main([*flags, "--only", "ablations", "-tstep", "9"])
    (folder / "model").unlink()
    (folder / "model.test").unlink()
    main([*flags, "--gradient-checkpointing", "true", "--no-cuda"])
    assert "started" not in capsys.readouterr().out


def test_runs_need_nothing_that_windows_lacks(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "wait4")
    monkeypatch.delattr(signal, "SIGHUP")
    only = ["--only", "floors", "--out", str(tmp_path), "-t", "kgdg:sample"]
    main(["reproduce", "conddl", *only, "--jobs", "3"])
    record = read_step(tmp_path / "floor-echo" / "test.step.json")
    assert record.is_done() and record.seconds > 0 and record.peak_gb is None


def test_a_failed_run_shows_its_cause_and_stops_no_other(tmp_path, capsys):
    flags = [
        "reproduce",
        "dcdial",
        "--only",
        "main,baseline",
        "--jobs",
        "2",
        "--out",
        str(tmp_path),
    ]
    with pytest.raises(InputError, match="2 of 2 runs failed"):
        main([*flags, "-t", "kgdg:sample", "--dropout", "2"])
    said = capsys.readouterr().out
    assert said.count("--dropout 2.0 is out of range") == 2 and "test: started" not in said
    main([*flags, "-t", "kgdg:sample", "--commands"])  # With no work, it takes mended flags.


@pytest.mark.parametrize("layout", ["paper", "shared"])
def test_the_recorded_attention_is_that_of_transformers(build_dcdial, layout):
    model, example, reply = build_dcdial(input_layout=layout), tiny.EXAMPLES[1], (30, 31, 32)
    weights, parts = last_attention(model, example, reply, tag=True)
    decoder, tags = model.decoder, torch.tensor([1])
    prompt = decoder._embed_prompts(
        [model.layout.prompt(example.context)], model.summarise([example])
    )
    inputs = torch.cat([prompt[0], decoder._embed_replies(tags, [reply])[0][0]])
    body = decoder.language.body
    body.config._attn_implementation = "eager"
    expected = body(inputs_embeds=inputs[None], output_attentions=True).attentions[-1][0, :, -1]
    torch.testing.assert_close(weights, expected, atol=1e-5, rtol=1e-4)
    assert sum(parts.values()) == len(inputs)
    summary = decoder.from_summary(model.summarise([example])[0].states) + decoder.token_types[1]
    by_part = dict(zip(parts, inputs.split(list(parts.values())), strict=True))
    torch.testing.assert_close(by_part["Y_T"], summary)
