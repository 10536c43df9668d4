"""Times our models beside their peers, and prints Markdown tables. docs/speed.md has the method."""

import argparse

import torch
import transformers

from benchmarks import suites
from kgdg_agents.models.conddl.config import Architecture as Conddl
from kgdg_agents.models.dcdial.config import Architecture as Dcdial

_SUITES = {
    "conddl-replies": suites.conddl_replies,
    "dcdial-replies": suites.dcdial_replies,
    "conddl-training": suites.conddl_training,
    "dcdial-training": suites.dcdial_training,
    "conddl-evaluation": suites.conddl_evaluation,
    "dcdial-evaluation": suites.dcdial_evaluation,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_SUITES, default=_SUITES)
    parser.add_argument("--turns", type=int, default=21, help="Replies to time.")
    parser.add_argument("--updates", type=int, default=5, help="Training updates to time.")
    parser.add_argument("--batches", type=int, default=10, help="Evaluation batches to time.")
    parser.add_argument("--release", default="be94061", help="A commit or a checkout, to evaluate.")
    parser.add_argument(
        "--precision",
        choices=["fp32", "bf16"],
        default="bf16" if torch.cuda.is_available() else "fp32",
        help="Of both sides, in training and evaluation.",
    )
    parser.add_argument("--untrained", action="store_true", help="Reply by --bart and --gpt2.")
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--no-ctranslate2", dest="ctranslate2", action="store_false")
    parser.add_argument("--bart", default=Conddl.backbone)
    parser.add_argument("--gpt2", default=Dcdial.backbone)
    parser.add_argument("--sentence-encoder", default=Conddl.selector_backbone)
    parser.add_argument("--conddl-task", default="kgdg:wow")
    parser.add_argument("--dcdial-task", default="kgdg:cmu_dog")
    options = parser.parse_args()
    if min(options.turns, options.updates, options.batches) < 1:
        parser.error("--turns, --updates and --batches must be at least 1.")

    on_gpu = torch.cuda.is_available()
    device = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{device}, torch {torch.__version__}, transformers {transformers.__version__}")
    for name in options.only:
        print("", *_SUITES[name](options), sep="\n", flush=True)


if __name__ == "__main__":
    main()
