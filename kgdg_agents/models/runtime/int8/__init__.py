"""Our layers as ONNX Runtime graphs with 8-bit weights, for replies on a CPU.

A token costs little more than reading the weights once. torch's own int8 kernels, called from
Python, took twice as long.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def is_available() -> bool:
    return bool(find_spec("onnx") and find_spec("onnxruntime"))


def load(module: str) -> ModuleType:
    """One of this package's modules, which all import ONNX Runtime."""
    # It reports its use to Microsoft unless this is set before it loads.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module(f"{__name__}.{module}")
