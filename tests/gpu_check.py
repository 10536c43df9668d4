"""Checks every family of backbones on a GPU, with no network. Without a GPU, it rehearses.

Outputs and resuming are checked on tiny backbones, and speed on random weights of the real size.
"""

import argparse
import json
import math
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tiny
import torch
import transformers
from parlai.utils import logging

from kgdg_agents.models.storage.model_file import read_model_file

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks import dialogues, ours, peers

FORMAT = 1
ON_GPU = torch.cuda.is_available()
REPLY_TOKENS = 24
MESSAGES = [
    {"text": question, "knowledge": tiny.FACTS, "eval_labels": [answer]}
    for question, answer in zip(tiny.QUESTIONS, tiny.ANSWERS, strict=True)
]
_BART_SIDE = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
# Each family's model, its tiny backbone, and the sizes of its usual member.
FAMILIES = {
    "bart": (
        "conddl",
        tiny.save_bart,
        {"vocab_size": 50265, "d_model": 768, "init_std": 0.02}
        | {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in _BART_SIDE.items()},
    ),
    "t5": (
        "conddl",
        tiny.save_t5,
        {"vocab_size": 32128, "d_model": 768, "d_kv": 64, "d_ff": 2048}
        | {"num_heads": 12, "num_layers": 12, "num_decoder_layers": 12},
    ),
    "gpt2": (
        "dcdial",
        tiny.save_causal,
        {"vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12}
        | {"initializer_range": 0.02},
    ),
    "llama": (
        "dcdial",
        partial(tiny.save_causal, family="llama"),
        {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "head_dim": 64}
        | {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
        | {"initializer_range": 0.02},
    ),
}


def resume(kind, backbones, folder, _):
    """In bf16, with checkpointed layers, and then once more on the CPU."""
    train, model = tiny.train if kind == "conddl" else tiny.train_dcdial, folder / "model"
    flags = ["--precision", "bf16", "--gradient-checkpointing", "true", "-lr", "2e-3"]
    flags += ["--skip-generation", "true", "--lr-scheduler", "none"]
    found = []
    for steps, device in [(4, []), (8, []), (9, ["--no-cuda"])]:
        valid, _ = train(backbones, model, *flags, "-tstep", str(steps), *device)
        state = read_model_file(Path(f"{model}.checkpoint"), kind, "training")["training"]
        counts = [int(each["step"]) for each in state["optimizer"]["state"].values()]
        assert state["number_training_updates"] == max(counts) == steps, (steps, counts)
        found.append(valid["ppl"].value())
    assert all(map(math.isfinite, found)), found
    return {"perplexities": found}


def outputs(kind, backbones, folder, _):
    """Of the model that `resume` trained, against those of the CPU in fp32."""

    def answers(*flags, batches=(MESSAGES,)):
        agent = tiny.load(folder / "model", *flags)
        said = [reply for batch in batches for reply in tiny.replies(agent, batch)]
        return [r["text"] for r in said], [r["metrics"]["loss"].value() for r in said]

    texts, losses = answers("--no-cuda", "--precision", "fp32")
    singly = [[message] for message in MESSAGES]
    runs = {
        "fp32": answers("--precision", "fp32"),
        "bf16": answers("--precision", "bf16"),
        "graphs": answers("--precision", "fp32", "--cuda-graphs", str(ON_GPU), batches=singly),
    }
    result = {}
    for name, (own_texts, own_losses) in runs.items():
        gap = max(abs(own / exact - 1) for own, exact in zip(own_losses, losses, strict=True))
        result[name] = {"same_replies": own_texts == texts, "largest_relative_gap_in_loss": gap}
        assert gap < 0.05 if name == "bf16" else gap < 1e-3 and own_texts == texts, result
    return result


def speed(kind, backbones, folder, repeats):
    """Median seconds. The first job of each warms up."""
    precision = "bf16" if ON_GPU else "fp32"
    flags = ["-m", f"kgdg_agents/{kind}", *tiny.as_flags(backbones), "--precision", precision]
    backbone = backbones["backbone"]

    def race(own, peer, jobs):
        times = {"ours": [], "transformers": []}
        for job in jobs:
            for name, contender in zip(times, (own, peer), strict=True):
                start = time.perf_counter()
                job = contender(job)  # Ours gives the tokens that it read.
                if ON_GPU:
                    torch.cuda.synchronize()
                times[name].append(time.perf_counter() - start)
        return {name: median(each[1:]) for name, each in times.items()}

    batches = dialogues.training_batches("kgdg:sample", 1 + repeats, 8)
    trainers = ours.Training([*flags, "-t", "kgdg:sample"]), peers.Training(backbone, precision)
    result = {"update": race(*trainers, batches)}
    del trainers
    said = [{"text": f"Number {n}?", "knowledge": tiny.FACTS} for n in range(1 + repeats)]
    said = [message | {"episode_done": True} for message in said]
    peer = peers.Generate(backbone, REPLY_TOKENS)
    for name, graphs in [("reply", False), ("reply with --cuda-graphs", True)][: 1 + ON_GPU]:
        own = ours.Chat([*flags, "--cuda-graphs", str(graphs)], REPLY_TOKENS)
        result[name] = race(own, peer, said)
    return result


def enlarge(folder, kind, sizes):
    config = transformers.AutoConfig.from_pretrained(folder, **sizes)
    auto = "AutoModelForSeq2SeqLM" if kind == "conddl" else "AutoModelForCausalLM"
    getattr(transformers, auto).from_config(config).save_pretrained(folder)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--repeats", type=int, default=10, help="Timed jobs of each kind.")
    parser.add_argument("--tiny", action="store_true", help="Time the tiny backbones.")
    flags = parser.parse_args(arguments)
    record = {"format": FORMAT, "device": torch.cuda.get_device_name() if ON_GPU else "CPU"}
    record |= {"torch": torch.__version__, "transformers": transformers.__version__, "checks": {}}
    for family in flags.families:
        kind, save, sizes = FAMILIES[family]
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            encoder = tiny.save_sentence_encoder(folder / "encoder")
            backbones = {"backbone": save(folder / family), "selector_backbone": encoder}
            for check in (resume, outputs, speed):
                start = time.perf_counter()
                try:
                    if check is speed and not flags.tiny:
                        enlarge(folder / family, kind, sizes)
                    result = check(kind, backbones, folder, flags.repeats)
                except (Exception, SystemExit):  # A GPU may be at hand only once, so all go on.
                    result = {"failed": traceback.format_exc()}
                result["seconds"] = round(time.perf_counter() - start, 1)
                record["checks"][f"{family} {check.__name__}"] = result
                flags.output.write_text(json.dumps(record, indent=1) + "\n")
                print(f"{family} {check.__name__}: {result.get('failed', 'passed')}", flush=True)
    return any("failed" in result for result in record["checks"].values())


if __name__ == "__main__":
    logging.disable()
    transformers.logging.disable_progress_bar()
    sys.exit(main())
