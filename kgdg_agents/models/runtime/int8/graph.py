"""Builds and runs a graph of transformer parts. Values are named by strings."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.lora import Weights, joined_weights
from kgdg_agents.models.runtime.int8.store import kept
from kgdg_agents.models.tensors import sample_of

BLOCK = 32
TINY = 1e-12
# Without VNNI, an x86 CPU adds two products of 255 and a weight in 16 bits.
_LARGEST_WEIGHT = 63
_ROWS_AT_ONCE = 4096
_MASKED = -1e9
CONTRIB = "com.microsoft"
_ACTIVATIONS: dict[tuple[str, str], Callable[[Tensor], Tensor]] = {
    ("Gelu", CONTRIB): F.gelu,
    ("FastGelu", CONTRIB): partial(F.gelu, approximate="tanh"),
    ("Relu", ""): F.relu,
    ("QuickGelu", CONTRIB): F.silu,
}


@dataclass(frozen=True)
class LinearWeights:
    outputs: int
    inputs: int
    has_bias: bool
    # Small tensors that tell it from any other layer.
    fingerprint: Sequence[Tensor]
    read: Callable[[], Weights]

    @classmethod
    def of(cls, *layers: Any) -> "LinearWeights":
        """One whose output is that of the layers, side by side."""
        fingerprint = [
            sample_of(weight) if name == "weight" else weight
            for layer in layers
            for name, weight in layer.named_parameters()
        ]
        outputs, inputs = sum(len(layer.weight) for layer in layers), layers[0].weight.shape[1]
        has_bias = layers[0].bias is not None
        return cls(outputs, inputs, has_bias, fingerprint, partial(joined_weights, *layers))


def _quantize_by_output(weight: Tensor, input_scale: Tensor | float) -> tuple[Tensor, Tensor]:
    """Integers [inputs, outputs], and each output's scale."""
    integers, scales = [], []
    for part in weight.split(_ROWS_AT_ONCE):
        rows = part * input_scale
        scales.append(rows.abs().amax(1).clamp(min=TINY) / _LARGEST_WEIGHT)
        integers.append(rows.div_(scales[-1][:, None]).round_().to(torch.int8))
    return torch.cat(integers).T.contiguous(), torch.cat(scales)


def _quantize_by_block(weight: Tensor, input_scale: Tensor | float) -> tuple[Tensor, Tensor]:
    """Unsigned integers [outputs, blocks, BLOCK], and each block's scale."""
    rows, columns = weight.shape
    blocks = F.pad(weight * input_scale, (0, -columns % BLOCK)).view(rows, -1, BLOCK)
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=TINY) / 127
    return (blocks / scales).round_().add_(128).to(torch.uint8), scales.flatten()


class Graph:
    """`by_block` gives each few inputs and weights their own scale.

    T5 and Llama need it: a few of their coordinates are thousands of times as large as the rest.
    """

    def __init__(self, one_token: bool = False, by_block: bool = False) -> None:
        self.one_token, self._by_block = one_token, by_block
        self._nodes: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._constants: list[Any] = []
        # Quantizing is slow, so it waits until no saved graph is found under the fingerprint.
        self._lazy_weights: list[Callable[[], dict[str, Tensor]]] = []
        self._fingerprint = hashlib.sha256()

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
        """The outputs of torch's layers side by side, or of one `LinearWeights`.

        Inputs share one scale, or each token has its own where some are far larger than the rest.
        `input_scale` is what the caller has divided the inputs by.
        """
        layer = layers[0] if isinstance(layers[0], LinearWeights) else LinearWeights.of(*layers)
        *product, added = self._quantized(layer, input_scale)
        if self._by_block:
            # Accuracy level 4 rounds the inputs to 8 bits too.
            settings = {"bits": 8, "block_size": BLOCK, "accuracy_level": 4}
            settings |= {"K": layer.inputs, "N": layer.outputs}
            outputs = self.op("MatMulNBits", inputs, *product, domain=CONTRIB, **settings)
            return self.op("Add", outputs, added) if layer.has_bias else outputs
        if self.one_token or not by_token:
            return self.op("DynamicQuantizeMatMul", inputs, *product, "", added, domain=CONTRIB)
        largest = self.op("ReduceMax", self.op("Abs", inputs), axes=[-1])
        scales = self.op("Add", largest, self.constant([TINY]))
        even = self.op("Div", inputs, scales)
        outputs = self.op("DynamicQuantizeMatMul", even, *product, domain=CONTRIB)
        return self.op("Add", self.op("Mul", outputs, scales), added)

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
        self._fingerprint.update(model.SerializeToString())
        serialized = kept(self._fingerprint.hexdigest(), partial(self._with_weights, model))
        del model, self._nodes, self._constants, self._lazy_weights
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

    def _quantized(self, layer: LinearWeights, input_scale: Tensor | float) -> list[str]:
        """The names of its integers, their scales, and its bias."""
        names = [
            f"layer{len(self._lazy_weights)}.{part}" for part in ("integers", "scales", "bias")
        ]
        for sample in (*layer.fingerprint, torch.as_tensor(input_scale)):
            self._fingerprint.update(sample.detach().numpy().tobytes())
        quantize = _quantize_by_block if self._by_block else _quantize_by_output

        def quantized() -> dict[str, Tensor]:
            weight, bias = layer.read()
            bias = torch.zeros(len(weight)) if bias is None else bias
            return dict(zip(names, (*quantize(weight, input_scale), bias), strict=True))

        self._lazy_weights.append(quantized)
        return names

    @torch.no_grad()
    def _with_weights(self, model: Any) -> bytes:
        for quantized in self._lazy_weights:
            for name, value in quantized().items():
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


def attention_bias(attn_mask: Tensor | None, rows: int = 1) -> np.ndarray:
    """What is added to the scores. It is finite, so that a row of padding gives no NaN."""
    if attn_mask is None:
        return np.zeros((rows, 1, 1, 1), np.float32)
    if attn_mask.is_floating_point():
        return attn_mask.clamp(min=_MASKED).numpy()
    return np.where(attn_mask.numpy(), np.float32(0), np.float32(_MASKED))
