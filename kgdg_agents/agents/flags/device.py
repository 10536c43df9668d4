"""Chooses between the GPU and the CPU, and says which it is. Untested on a GPU."""

import os
import re
import subprocess
from contextlib import suppress

import torch
from parlai.core.opt import Opt
from parlai.utils import logging

_OTHER_BUILD = "Install the build that docs/install.md names for it, or give --no-cuda."


def choose_device(opt: Opt) -> str:
    """Sets --no-cuda for a card that torch sees but cannot run on."""
    if not opt["no_cuda"] and torch.cuda.is_available():
        index = opt["gpu"] if opt.get("gpu", -1) >= 0 else torch.cuda.current_device()
        card = torch.cuda.get_device_name(index)
        if _has_code_for(index):
            logging.report(f"Device: GPU {index}, {card}")
            return "cuda"
        opt["no_cuda"] = True
        _warn(card, f"torch {torch.__version__} has no code for it. {_OTHER_BUILD}")
    elif not opt["no_cuda"] and (found := _card_and_driver()):
        _warn(found[0], _why_unseen(found[1]))
    else:
        logging.report("Device: CPU" + ", as --no-cuda asks" * opt["no_cuda"])
    return "cpu"


def _warn(card: str, reason: str) -> None:
    logging.warning(f"Device: CPU. The {card} is not used: {reason}")


def _has_code_for(index: int) -> bool:
    """Compiled code runs on later cards of its generation, and PTX on all later cards."""
    major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(  # AMD's have other names.
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    )


def _card_and_driver() -> tuple[str, str] | None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        listed = subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=10)
        card, driver = listed.partition("\n")[0].rsplit(", ", 1)
        return card, driver
    return None


def _why_unseen(driver: str) -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA. {_OTHER_BUILD}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible} hides it."
    return f"torch's CUDA {torch.version.cuda} does not start on driver {driver}. {_OTHER_BUILD}"
