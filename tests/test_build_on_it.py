"""docs/build-on-it.md, followed from a wheel outside the checkout, and files of experiments."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from driving import write
from logs import run_jobs_here, tiny_flags
from test_guides import Shell, as_flags, blocks

import kgdg_agents
from kgdg_agents.cli import main, reproduce
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage.model_file import read_model_file
from kgdg_agents.research.jobs import steps_in

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples/myidea"
GUIDE, MINE = "build-on-it.md", "myidea.agent:MineAgent"


def follow_the_guide(backbones, cross_encoders):
    """Runs in a process of its own. All commands share it, since each start would take seconds."""
    patch, load = pytest.MonkeyPatch(), kgdg_agents.load
    shell = Shell({}, cross_encoders, patch)
    patch.setattr(reproduce, "run_jobs", run_jobs_here)
    patch.setattr(kgdg_agents, "load", lambda *a, **flags: load(*a, **flags, **shell.chat_options))
    shrunk = as_flags(tiny_flags("conddl", backbones) | {"batchsize": 2, "meteor": False})
    shell.added |= {"train_model": shrunk, "reproduce myidea/experiments.toml": shrunk}
    shell.added |= {"reproduce conddl": ["--precision", "fp32"], "report": ["--no-meteor"]}
    printed = dict(shell.follow(GUIDE))
    exec(blocks(GUIDE, "python")[-1], names := {})
    modules = [module for name, module in sys.modules.items() if name.startswith("kgdg_")]
    found = {"printed": printed, "evidence": names["reply"].evidence[0].text}
    Path("found.json").write_text(json.dumps(found | {"files": [m.__file__ for m in modules]}))


@pytest.fixture(scope="module")
def work(backbones, cross_encoders, tmp_path_factory):
    source, site, work = (tmp_path_factory.mktemp(name) for name in ("source", "site", "work"))
    # A copy, since building writes into the tree. The zoo's weights would only slow it down.
    for name in ("kgdg_agents", "projects", "tasks", "zoo"):
        skipped = shutil.ignore_patterns("__pycache__", "model")
        shutil.copytree(ROOT / name, source / name, ignore=skipped)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--no-build-isolation", "--target", site, source], check=True)
    shutil.copytree(EXAMPLE, work / "myidea")
    path = os.pathsep.join(map(str, [site, work, os.environ["PYTHONPATH"]]))
    command = [sys.executable, __file__, json.dumps([backbones, cross_encoders])]
    done = subprocess.run(
        command, cwd=work, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    files = json.loads((work / "found.json").read_text())["files"]
    assert files and all(site in Path(file).parents for file in files)
    return work


def test_the_guide_from_a_wheel(work, tmp_path, monkeypatch):
    found, runs = json.loads((work / "found.json").read_text()), work / "runs/myidea"
    assert blocks(GUIDE, "toml") == [(EXAMPLE / "experiments.toml").read_text()]

    def trained(run, seed):
        flags = json.loads((runs / run / f"seed-{seed}/model.opt").read_text())
        weights = read_model_file(runs / run / f"seed-{seed}/model", "conddl")["weights"]
        return flags["my_weight"], weights["generator.direction_embedding"].sum().item()

    weights, sums = zip(
        *(trained(r, s) for r in ("mine", "no-penalty") for s in (1, 2)), strict=True
    )
    assert weights == (0.1, 0.1, 0, 0) and len(set(sums)) == 4

    with (work / "report/tables.csv").open(encoding="utf-8-sig") as file:
        cells = list(csv.DictReader(file))
    ablations = {"Without the penalty", "Without diffusion"}
    seeds = {c["system"]: c["value"] for c in cells if c["column"] == "Seeds"}
    assert seeds == dict.fromkeys(["Mine", "Plain BART", *ablations], "2")
    pairs = {(c["system"], c["value"]) for c in cells if c["column"] == "Against"}
    assert pairs >= {("Mine", "Plain BART"), *((label, "Mine") for label in ablations)}

    printed = "".join(found["printed"].values())
    for shown in ("[Mine]: ", "| BART | sample of test |", "Change when swapped"):
        assert shown in printed
    assert found["evidence"] == "The ferry leaves at nine."
    exported = transformers.AutoModelForSeq2SeqLM.from_pretrained(work / "plain-bart")
    assert exported.config.model_type == "bart"

    # The class could be imported here, but only a run's own files name it.
    monkeypatch.syspath_prepend(work)
    main(["report", str(runs / "mine"), "--no-meteor", "--out", str(tmp_path / "report")])
    with pytest.raises(InputError, match="-m MODULE:CLASS"):
        main(["export", str(runs / "mine/seed-1/model"), str(tmp_path / "exported")])
    assert "myidea" not in sys.modules


def plan(folder, text, *flags):
    path = write(folder / "mine.toml", text)
    main(["reproduce", str(path), "--out", str(folder / "out"), "--commands", *flags])
    return {(s.folder.parent.name, s.seed, s.name): s for s in steps_in(folder / "out")}


TEXT = (EXAMPLE / "experiments.toml").read_text()


def test_a_runs_flags_beat_typed_ones_which_beat_the_files_and_the_presets(tmp_path):
    text = TEXT.replace('label = "Mine"', 'swaps = true\neval_flags = "-bs 4"')
    steps = plan(tmp_path, text, "--my-weight", "0.9", "--seeds", "3")
    mine, ablated = (steps[run, 3, "train"].options for run in ("mine", "no-penalty"))
    assert (mine["my_weight"], ablated["my_weight"]) == ("0.9", "0")
    assert (mine["max_train_steps"], mine["lora_rank"]) == ("200", "16")
    assert [steps[run, 3, "test"].options["batchsize"] for run in ("mine", "no-penalty")] == [
        "4",
        "32",
    ]
    assert {steps["mine", 3, name].options["model"] for name in ("train", "test", "swaps")} == {
        MINE
    }


def test_a_users_own_flag_is_part_of_the_run(tmp_path):
    plan(tmp_path, TEXT)["no-penalty", 2, "train"].folder.joinpath("model.test").touch()
    assert ("more", 1, "train") in plan(tmp_path, TEXT + "[runs.more]")
    with pytest.raises(InputError, match=r"then: --my-weight 0; now: --my-weight 0\.9"):
        plan(tmp_path, TEXT.replace("--my-weight 0", "--my-weight 0.9"), "--only", "mine")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "`format`: Input should be 1"),
        ("seeds =", "seed =", "`seed`: Extra inputs"),
        ('"kgdg:wow"', "kgdg:wow", r"not valid TOML: .*line 3"),
        ('"conddl/small"', '"small"', "presets: small is none of ours"),
        ('"conddl/small"', '"conddl/tiny"', "conddl has no preset tiny"),
        ('"baseline"', '"base"', r"`runs.plain-bart.experiment`: .*'baseline'"),
        ("--my-weight 0", "--seed 3", r"runs.no-penalty.flags: --seed is set for each run"),
        ("--my-weight 0", "--my-weight '0", r"runs.no-penalty.flags: No closing quotation"),
        ("Without diffusion", "Mine", "another run is labelled Mine"),
        ("runs.mine", 'runs."../mine"', "cannot name a run's folder"),
    ],
)
def test_a_bad_file_of_experiments_is_explained_before_anything_runs(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, TEXT.replace(old, new))
    assert not (tmp_path / "out").exists()


def test_a_class_that_cannot_be_imported_is_named_before_anything_runs(tmp_path):
    path = write(tmp_path / "mine.toml", TEXT.replace("myidea.agent", "myidea_typo"))
    with pytest.raises(InputError, match=r"myidea_typo:MineAgent.*PYTHONPATH"):
        main(["reproduce", str(path), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("--my-weight 0", "--my-wieght 0", "train_model of Without the penalty: --my-wieght is no"),
        ("--my-weight 0", "--my-weight none", "--my-weight: invalid float"),
        ("-bs 32", "--beam-sise 2", "eval_model of Mine: --beam-sise is no"),
        ("-tstep 200", "--my-weight 1", "train_model of Plain BART: --my-weight is no"),
        ("kgdg:wow", "kgdg:waw", "names no teacher"),
    ],
)
def test_a_flag_that_parlai_would_refuse_is_named_before_anything_runs(
    tmp_path, monkeypatch, old, new, message
):
    shutil.copy(EXAMPLE / "agent.py", tmp_path / "checked_idea.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(reproduce, "run_jobs", None)
    text = TEXT.replace("myidea.agent", "checked_idea").replace(old, new)
    with pytest.raises(InputError, match=message):
        main(
            ["reproduce", str(write(tmp_path / "mine.toml", text)), "--out", str(tmp_path / "out")]
        )
    assert not (tmp_path / "out").exists()


def test_a_runs_flag_wins_under_any_spelling(tmp_path):
    text = TEXT.replace("-tstep 200", "-vme 7").replace("--my-weight 0", "--validation-max-exs 9")
    command = plan(tmp_path, text)["no-penalty", 1, "train"].command
    assert command.index("-vme") < command.index("--validation-max-exs")  # The last one counts.


def test_results_are_not_passed_off_as_those_of_a_newer_model(tmp_path):
    model, out = write(tmp_path / "model", ""), tmp_path / "out"
    swaps = ["reproduce", "conddl", "--checkpoint", str(model), "--out", str(out), "--commands"]
    main(swaps)
    result = write(out / "checkpoint/swaps.json", "{}")
    main(swaps)
    os.utime(result, (0, 0))
    with pytest.raises(InputError, match="model has changed since"):
        main(swaps)


if __name__ == "__main__":
    follow_the_guide(*json.loads(sys.argv[1]))
