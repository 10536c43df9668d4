"""Our layers as ONNX Runtime graphs with 8-bit weights, for replies on a CPU.

A token costs little more than reading the weights once. torch's own int8 kernels, called from
Python, took twice as long.
"""

from importlib.util import find_spec


def is_available() -> bool:
    return bool(find_spec("onnx") and find_spec("onnxruntime"))
