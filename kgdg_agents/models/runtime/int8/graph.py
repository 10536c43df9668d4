"""Builds and runs a graph of transformer parts. Values are named by strings."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.runtime.int8 import weights
from kgdg_agents.models.runtime.int8.store import kept
from kgdg_agents.models.runtime.int8.weights import Linear

_HIDDEN = -1e9
CONTRIB = "com.microsoft"
_ACTIVATIONS: dict[tuple[str, str], Callable[[Tensor], Tensor]] = {
    ("Gelu", CONTRIB): F.gelu,
    ("FastGelu", CONTRIB): partial(F.gelu, approximate="tanh"),
    ("Relu", ""): F.relu,
    ("QuickGelu", CONTRIB): F.silu,
}


class Graph:
    """`by_block` gives each few inputs and weights their own scale.

    T5 and Llama need it: a few of their coordinates are thousands of times as large as the rest.
    """

    def __init__(self, one_token: bool = False, by_block: bool = False) -> None:
        self.one_token, self._by_block = one_token, by_block
        self._nodes: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._constants: list[Any] = []
        # Each gives some constants that are costly to work out, and `_marks` stands for them all.
        self._later: list[Callable[[], dict[str, Tensor]]] = []
        self._marks = hashlib.sha256()

    def input(self, name: str, kind: int = TensorProto.FLOAT) -> str:
        self._inputs[name] = helper.make_tensor_value_info(name, kind, None)
        return name

    def constant(self, value: Tensor | Sequence[float] | int) -> str:
        name = f"constant{len(self._constants)}"
        array = torch.as_tensor(value).detach().numpy()
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{kind}{len(self._nodes)}.{index}" for index in range(count)]
        self._nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def linear(
        self, inputs: str, *layers: Any, by_token: bool = False, input_scale: Tensor | float = 1
    ) -> str:
        """The outputs of torch's layers side by side, or of one `Linear`.

        Inputs share one scale, or each token has its own where some are far the loudest.
        `input_scale` is what the caller has divided the inputs by.
        """
        layer = layers[0] if isinstance(layers[0], Linear) else Linear.of(*layers)
        *product, added = self._quantized(layer, input_scale)
        if self._by_block:
            # Accuracy level 4 rounds the inputs to 8 bits too.
            settings = {"bits": 8, "block_size": weights.BLOCK, "accuracy_level": 4}
            settings |= {"K": layer.inputs, "N": layer.outputs}
            outputs = self.op("MatMulNBits", inputs, *product, domain=CONTRIB, **settings)
            return self.op("Add", outputs, added) if layer.has_bias else outputs
        if self.one_token or not by_token:
            return self.op("DynamicQuantizeMatMul", inputs, *product, "", added, domain=CONTRIB)
        loudest = self.op("ReduceMax", self.op("Abs", inputs), axes=[-1])
        loudness = self.op("Add", loudest, self.constant([weights.TINY]))
        even = self.op("Div", inputs, loudness)
        outputs = self.op("DynamicQuantizeMatMul", even, *product, domain=CONTRIB)
        return self.op("Add", self.op("Mul", outputs, loudness), added)

    def feed_forward(
        self, inputs: str, activation: Any, expand: Any, gated: Any, contract: Any
    ) -> str:
        """`gated` is the layer that multiplies the activation, or None."""
        if gated is None:
            inner = self.linear(inputs, expand, by_token=True)
            inner = self.activation(inner, activation)
        else:
            both = self.linear(inputs, expand, gated, by_token=True)
            first, second = self.ops("Split", 2, both, axis=-1)
            inner = self.op("Mul", self.activation(first, activation), second)
        return self.linear(inner, contract, by_token=True)

    def norm(self, inputs: str, norm: Any) -> str:
        weight = self.constant(norm.weight)
        if isinstance(norm, nn.LayerNorm):
            bias = self.constant(norm.bias)
            return self.op("LayerNormalization", inputs, weight, bias, epsilon=norm.eps)
        epsilon = norm.variance_epsilon
        return self.op("SimplifiedLayerNormalization", inputs, weight, epsilon=epsilon)

    def activation(self, inputs: str, function: Callable[[Tensor], Tensor]) -> str:
        known = activation_op(function)
        assert known is not None
        settings = {"alpha": 1.0} if known[0] == "QuickGelu" else {}  # That makes it SiLU.
        return self.op(known[0], inputs, domain=known[1], **settings)

    def heads(self, inputs: str, heads: int, parts: int) -> list[str]:
        """[B, T, parts * D] to that many of [B, heads, T, D / heads]."""
        if self.one_token:
            turned = self.op("Reshape", inputs, self.constant([1, parts * heads, 1, -1]))
        else:
            split = self.op("Reshape", inputs, self.constant([0, 0, parts * heads, -1]))
            turned = self.op("Transpose", split, perm=[0, 2, 1, 3])
        return self.ops("Split", parts, turned, axis=1) if parts > 1 else [turned]

    def attend(self, queries: str, keys: str, values: str, bias: str, scale: float) -> str:
        """[B, T, D], from what `heads` gives."""
        scaled = {"alpha": scale, "transB": 1, "domain": CONTRIB}
        scores = self.op("Add", self.op("FusedMatMul", queries, keys, **scaled), bias)
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), values)
        if self.one_token:
            return self.op("Reshape", mixed, self.constant([1, 1, -1]))
        turned = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.op("Reshape", turned, self.constant([0, 0, -1]))

    def compile(self, *outputs: str) -> "Graph":
        """After this, the graph can run, and no longer grow."""
        results = [helper.make_tensor_value_info(o, TensorProto.FLOAT, None) for o in outputs]
        inputs = list(self._inputs.values())
        model = helper.make_model(
            helper.make_graph(self._nodes, "kgdg", inputs, results, self._constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)],
            ir_version=8,
        )
        self._marks.update(model.SerializeToString())
        serialized = kept(self._marks.hexdigest(), partial(self._with_weights, model))
        del model, self._nodes, self._constants, self._later
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # A pattern is kept for each shape, and ours vary.
        # Each graph has its own threads, which must leave the cores to the next one's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"])
        session._model_bytes = None  # Only kept to fall back on another provider.
        self._session, self._outputs = session, outputs
        return self

    def run(self, inputs: Mapping[str, np.ndarray]) -> list[Tensor]:
        given = {name: inputs[name] for name in self._inputs}
        return list(map(torch.from_numpy, self._session.run(self._outputs, given)))

    def bind(
        self, outputs: Sequence[np.ndarray], inputs: Mapping[str, np.ndarray]
    ) -> Callable[[], None]:
        """A run on these contiguous arrays, as they then are. An output may also be an input."""
        binding = self._session.io_binding()
        for name in self._inputs:
            binding.bind_cpu_input(name, inputs[name])
        for name, array in zip(self._outputs, outputs, strict=True):
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

        def run(_kept_alive: object = (outputs, inputs)) -> None:
            self._session.run_with_iobinding(binding)

        return run

    def _quantized(self, layer: Linear, input_scale: Tensor | float) -> list[str]:
        """The names of its integers, their scales, and its bias."""
        names = [f"layer{len(self._later)}.{part}" for part in ("integers", "scales", "bias")]
        for mark in (*layer.marks, torch.as_tensor(input_scale)):
            self._marks.update(mark.detach().numpy().tobytes())
        quantize = weights.by_block if self._by_block else weights.by_output

        def work_out() -> dict[str, Tensor]:
            weight, bias = layer.read()
            bias = torch.zeros(len(weight)) if bias is None else bias
            return dict(zip(names, (*quantize(weight, input_scale), bias), strict=True))

        self._later.append(work_out)
        return names

    @torch.no_grad()
    def _with_weights(self, model: Any) -> bytes:
        for work_out in self._later:
            for name, value in work_out().items():
                model.graph.initializer.append(
                    numpy_helper.from_array(value.detach().numpy(), name)
                )
        return model.SerializeToString()


def activation_op(function: Callable[[Tensor], Tensor]) -> tuple[str, str] | None:
    """The operator and its domain, found by what the function does rather than by its class."""
    probe = torch.linspace(-4, 4, 33)
    for op, known in _ACTIVATIONS.items():
        if torch.allclose(function(probe), known(probe), atol=1e-5):
            return op
    return None


def attention_bias(sight: Tensor | None, rows: int = 1) -> np.ndarray:
    """What is added to the scores. It is finite, so that a row of padding gives no NaN."""
    if sight is None:
        return np.zeros((rows, 1, 1, 1), np.float32)
    if sight.is_floating_point():
        return sight.clamp(min=_HIDDEN).numpy()
    return np.where(sight.numpy(), np.float32(0), np.float32(_HIDDEN))
