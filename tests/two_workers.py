"""ParlAI's distributed scripts on a CPU: what they ask of CUDA and NCCL is answered by gloo.

`python two_workers.py parlai ARGUMENTS` is the `parlai` command. `python two_workers.py slurm JOBS`
is one Slurm task, which runs each job of a JSON file. Every worker notes its weights in $NOTES.
"""

import atexit
import hashlib
import json
import os
import signal
import sys
import time
from datetime import timedelta

import torch
from parlai.__main__ import main
from parlai.scripts.distributed_eval import DistributedEval
from parlai.scripts.distributed_train import DistributedTrain
from parlai.utils import fsdp

from kgdg_agents.agents.host.trainable import TrainableAgent


def start_gloo(backend, start=torch.distributed.init_process_group, **options):
    start("gloo", timeout=timedelta(seconds=120), **options)
    # A gloo thread that frees its last tensors while Python exits aborts the process.
    atexit.unregister(time.sleep)
    atexit.register(time.sleep, 1)


def update_and_note(agent, update=TrainableAgent.update_params):
    rank = torch.distributed.get_rank()
    try:
        update(agent)
    finally:  # The scheduler ends a run by raising.
        weights = b"".join(p.detach().numpy().tobytes() for p in agent.model.parameters())
        note = [agent.opt["model_file"], agent.updates, hashlib.sha256(weights).hexdigest()]
        with open(f"{os.environ['NOTES']}-{rank}", "a") as file:
            file.write(json.dumps(note) + "\n")  # ParlAI silences a worker's `print`.
    if "sigterm" in agent.opt["model_file"] and (rank, agent.updates) == (1, 2):
        os.kill(os.getpid(), signal.SIGTERM)


# At the top level, since a spawned worker imports this file and runs nothing else of it.
torch.distributed.init_process_group = start_gloo
torch.cuda.device_count = lambda: 1
torch.cuda.init = lambda: None
torch.cuda.set_device = lambda device: None
torch.cuda.ByteTensor = torch.ByteTensor
torch.Tensor.cuda = lambda tensor: tensor
fsdp.JoinableTrainLoop.join_device = fsdp.JoinableEvaluator.join_device = "cpu"
TrainableAgent.update_params = update_and_note

if __name__ == "__main__":
    if sys.argv.pop(1) == "parlai":
        main()
    else:
        with open(sys.argv[1]) as jobs:
            for script, *arguments in json.load(jobs):
                try:
                    {"train": DistributedTrain, "eval": DistributedEval}[script].main(*arguments)
                except SystemExit as stop:
                    if stop.code != 143:
                        raise
