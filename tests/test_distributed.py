import json
import os
import runpy
import sys
from pathlib import Path

import pytest
import tiny
import torch
from driving import write
from forking import fork, log_to
from parlai.utils.distributed import find_free_port

from kgdg_agents.models.storage.model_file import read_model_file

WORKER = str(Path(__file__).with_name("two_workers.py"))
WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
CONDDL = {
    "conddl": "-vstep 2",
    "no-dual": "--dual-learning false",
    "no-diffusion": "--diffusion false",
    "no-contrastive": "--contrastive false",
    "plain-bart": "--diffusion false --dual-learning false",
    "no-knowledge": "--knowledge-mode none",
    "parallel": "--rounding parallel",
    "frugal": "--lora-rank 2 --update-freq 2 --gradient-checkpointing true -dt train:ordered",
    "sigterm": "",
}
DCDIAL = {
    "dcdial": "-vstep 2 -stim 1e-9",
    "no-classifier": "--knowledge-classifier false",
    "no-encoder": "--semantic-encoder false",
    "one-stage": "--two-stage false",
    "plain-gpt2": "--semantic-encoder false --knowledge-classifier false",
}
EVALUATIONS = {
    "conddl": "-t kgdg:sample -dt train:evalmode --train-fraction 0.2 -bs 3",
    "dcdial": "-t kgdg:sample -dt test",
    "no-encoder": "-t kgdg:sample -dt test --eval-dialogues 1",  # One worker gets nothing.
    "one-stage": "-t kgdg:sample -dt test -m kgdg_agents/dcdial_stage1",
}
SGD_STEP = "-m kgdg_agents/dcdial_stage1 -dt train:ordered --dropout 0 --optimizer sgd -lr 0.1"
# Only this process has WordNet.
UNLIKE = ("tpb", "tps", "exps", "meteor")


def launch(folder, *arguments, **environment):
    """A worker that spawns others must be a program. A fork saves the rest their imports."""
    environment |= {"NOTES": str(folder / "notes"), "OMP_NUM_THREADS": "1"}

    def work():
        output = os.open(folder / f"output{environment.get('SLURM_PROCID', '')}", WRITE)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ.update(environment)
        if arguments[0] == "parlai":
            os.execv(sys.executable, [sys.executable, WORKER, *arguments])
        sys.argv = [WORKER, *arguments]
        log_to(open(output, "w", buffering=1))  # noqa: SIM115
        runpy.run_path(WORKER, run_name="__main__")

    return fork(work)


def finish(folder, *processes):
    for process in processes:
        process.join(600)
        process.kill()
    outputs = "\n".join(path.read_text()[-3000:] for path in folder.glob("output*"))
    assert all(process.exitcode == 0 for process in processes), outputs


def notes(folder, name):
    lines = [(folder / f"notes-{rank}").read_text().splitlines() for rank in (0, 1)]
    found = [[json.loads(line) for line in ranks] for ranks in lines]
    return [[note for note in ranks if Path(note[0]).stem == name] for ranks in found]


def scores(report):
    values = {key: float(value) for key, value in report.items() if not key.endswith(UNLIKE)}
    assert values["exs"] > 1
    return values


def quick(name):
    """Writing replies takes most of a run's time, so few variants do it."""
    return ["--skip-generation", str(name not in ("conddl", "parallel", "dcdial"))]


def four_turns(gpt2, folder, name):
    data = [{"turns": list(pair)} for pair in zip(tiny.QUESTIONS, tiny.ANSWERS, strict=True)]
    for fold in ("train", "valid", "test"):
        write(folder / "data" / f"{fold}.jsonl", data)
    flags = [*SGD_STEP.split(), "--lr-scheduler", "none", "-tstep", "1", "-t", "kgdg:file"]
    flags += ["--score-seen", "true"]
    return [*tiny.dcdial_flags(gpt2, folder / name), *flags, "--kgdg-data", str(folder / "data")]


@pytest.fixture(scope="module")
def slurm(backbones, gpt2, tmp_path_factory):
    """Two tasks that run every job, as `srun python -m parlai.scripts.distributed_train` would."""
    folder = tmp_path_factory.mktemp("slurm")
    jobs = [
        ["train", *flags_of(networks, folder / name), *flags.split(), *quick(name)]
        for flags_of, networks, variants in [
            (tiny.training_flags, backbones, CONDDL),
            (tiny.dcdial_flags, gpt2, DCDIAL),
        ]
        for name, flags in variants.items()
    ]
    jobs += [job for job in jobs if str(folder / "sigterm") in job or str(folder / "dcdial") in job]
    jobs.append(["train", *four_turns(gpt2, folder, "halves"), "-bs", "2"])
    for name, flags in EVALUATIONS.items():
        files = ["-mf", str(folder / name), "-rf", str(folder / f"{name}.json")]
        jobs.append(["eval", *files, *flags.split()])
    jobs = [
        [*job, "--distributed-world-size", "2", "--port", str(find_free_port())] for job in jobs
    ]
    (folder / "jobs").write_text(json.dumps(jobs))
    write(folder / "bin" / "scontrol", "#!/bin/sh\necho 127.0.0.1\n").chmod(0o755)
    cluster = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "SLURM_JOB_NODELIST": "here"}
    tasks = [
        launch(folder, "slurm", str(folder / "jobs"), SLURM_PROCID=n, SLURM_LOCALID=n, **cluster)
        for n in "01"
    ]
    finish(folder, *tasks)
    return folder


@pytest.mark.parametrize("name", [*CONDDL, *DCDIAL])
def test_workers_hold_the_same_weights_after_every_update(slurm, name):
    first, second = notes(slurm, name)
    has_two_stages = name in ("dcdial", "no-classifier")
    # "sigterm" was stopped on one worker and resumed, and "dcdial" was run again when finished.
    assert [note[1] for note in first] == [1, 2, 3] * (1 + has_two_stages)
    assert first == second and len({note[2] for note in first}) == len(first)
    assert (slurm / f"{name}.test").exists()


def test_a_sigterm_to_one_worker_saves_and_stops_both(slurm):
    assert "Stopped, and saved update 2" in (slurm / "output0").read_text()


def test_two_workers_take_the_step_of_one_with_both_batches(slurm, gpt2):
    tiny.TrainModel.main(*four_turns(gpt2, slurm, "whole"), "-bs", "4")
    whole, halves = (read_model_file(slurm / n, "dcdial")["weights"] for n in ("whole", "halves"))
    torch.testing.assert_close(whole, halves, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("name", EVALUATIONS)
def test_two_workers_report_what_one_does(slurm, name):
    alone = tiny.evaluate(slurm / name, *EVALUATIONS[name].split())
    together = json.loads((slurm / f"{name}.json").read_text())["report"]
    assert scores(together) == pytest.approx(scores(alone), rel=1e-4)


def test_the_multiprocessing_commands(gpt2, tmp_path):
    model, workers = tmp_path / "model", ["--distributed-world-size", "2"]
    train = ["multiprocessing_train", *tiny.dcdial_flags(gpt2, model), *workers]
    finish(tmp_path, launch(tmp_path, "parlai", *train))
    first, second = notes(tmp_path, "model")
    assert first == second and len(first) == 6
    flags = [
        "-mf",
        str(model),
        "-t",
        "kgdg:sample",
        "-dt",
        "valid",
        "-rf",
        str(tmp_path / "report"),
        *workers,
    ]
    finish(tmp_path, launch(tmp_path, "parlai", "multiprocessing_eval", *flags))
    together = json.loads((tmp_path / "report").read_text())["report"]
    assert scores(together) == pytest.approx(scores(tiny.evaluate(model)), rel=1e-4)
