"""Made-up runs, and real ones that skip the start of a process."""

import importlib
import random
from pathlib import Path

from driving import write
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.train_model import TrainModel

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
        paper, "small", "wow", folder, seeds, only, tiny_flags(paper, backbones), scoring
    )
    for step in filter(keeps, (step for job in plan_jobs(request) for step in job)):
        step.save()
        _, script, *arguments = step.arguments()
        if script == "-m":
            importlib.import_module(arguments[0]).main(arguments[1:])
        else:
            {"train_model": TrainModel, "eval_model": EvalModel}[script].main(*arguments)
    return Path(folder)
