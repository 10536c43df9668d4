"""Made-up runs, and real ones that skip the start of a process."""

import importlib
import json
import random
import shlex
from pathlib import Path

from driving import write
from parlai.core import build_data
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.train_model import TrainModel

from kgdg_agents.research.experiments import as_flags, load_project
from kgdg_agents.research.plan import Request, plan_jobs

WORDS = ["red", "fox", "runs", "over", "old", "hill", "near", "blue", "lake", "today"]


def references(dialogues=12, turns=3):
    rng = random.Random(0)
    return {
        f"d{dialogue}/{turn}": " ".join(rng.choices(WORDS, k=rng.randint(5, 9)))
        for dialogue in range(dialogues)
        for turn in range(turns)
    }


def garbled(texts, share, seed=0):
    rng = random.Random(seed)
    return {
        name: " ".join("mud" if rng.random() < share else word for word in text.split())
        for name, text in texts.items()
    }


def world_log(path, replies, wanted=None, **reply_fields):
    """A field of the reply is a value, or a function of the example's id."""
    wanted, episodes = wanted or references(), {}
    for name, text in replies.items():
        message = {"text": f"Tell me of {name}", "eval_labels": [wanted[name]], "example_id": name}
        message["knowledge"] = ["The red fox runs.", "The lake is blue."]
        fields = {k: v(name) if callable(v) else v for k, v in reply_fields.items()}
        episodes.setdefault(name.split("/")[0], []).append([message, {"text": text, **fields}])
    return str(write(path, [{"dialog": dialog} for dialog in episodes.values()]))


_FILM = {0: {"movieName": "Up", "introduction": "A film."}, 1: "One.", 2: "Two.", 3: "Three."}


def _talk(name, turns=6):
    words = [name, "film", "up", "one", "two", "three", "four"]
    said = [
        {"uid": "ab"[i % 2], "text": " ".join(words[: i + 2]), "docIdx": i // 2}
        for i in range(turns)
    ]
    return {"history": said, "wikiDocumentIdx": 7}


def small_cmu_dog(datapath):
    """As in the real one, a conversation is in both of the official train and test sets."""
    folder = datapath / "cmu_dog"
    (folder / "conversations").mkdir(parents=True)
    build_data.mark_done(str(folder), "1.2")
    write(folder / "wiki_data.json", json.dumps({7: _FILM}))
    own = {fold: [f"{fold}{i}" for i in range(8)] for fold in ("train", "valid", "test")}
    for fold, names in own.items():
        official = [*names, *["both"] * (fold != "valid")]
        for suffix, kept in [("", official), ("_deduped", names if fold == "train" else official)]:
            talks = {name: _talk(name) for name in kept}
            write(folder / "conversations" / f"{fold}{suffix}.json", json.dumps(talks))
    return datapath


def tiny_flags(paper, backbones):
    """What shrinks any preset to the tiny backbones."""
    own = {
        "conddl": {"plan_length": 12, "plan_vocabulary": 300, "teacher_forcing_updates": 1},
        "dcdial": {"encoder_width": 16, "encoder_heads": 2, "stage1_max_train_steps": 2},
    }
    sizes = {"label_truncate": 12, "truncate": 32, "knowledge_truncate": 32}
    pace = {"max_train_steps": 3, "warmup_updates": 1, "validation_max_exs": 4}
    return {"task": "kgdg:sample", **backbones, **sizes, **pace, **own[paper]}


def run_here(paper, backbones, folder, seeds=(1,), only=(), keeps=lambda step: True):
    scoring = {"precision": "fp32"}
    request = Request(
        load_project(paper),
        "small",
        "wow",
        folder,
        seeds,
        only,
        tiny_flags(paper, backbones),
        scoring,
    )
    for step in filter(keeps, (step for job in plan_jobs(request) for step in job)):
        step.save()
        run_step(step)
    return Path(folder)


def run_step(step):
    _, script, *arguments = step.arguments()
    if script == "-m":
        importlib.import_module(arguments[0]).main(arguments[1:])
    else:
        {"train_model": TrainModel, "eval_model": EvalModel}[script].main(*arguments)


def run_jobs_here(jobs, *_):
    for step in (step for job in jobs for step in job if not step.is_done()):
        run_step(step)
    return 0


def tiny_joint_flags(backbones, gpt2):
    """What shrinks `kgdg reproduce cmu_dog`, on whichever data."""
    flags = ["-tstep", "3", "--warmup-updates", "1", "-bs", "2", "--validation-max-exs", "4"]
    flags += ["--truncate", "32", "--knowledge-truncate", "32", "--eval-flags", "--precision fp32"]
    for name, own in [
        ("conddl", backbones | {"plan_length": 12, "plan_vocabulary": 300}),
        ("dcdial", gpt2 | {"stage1_max_train_steps": 2}),
    ]:
        flags += [f"--{name}-flags", shlex.join(as_flags(own))]
    return flags
