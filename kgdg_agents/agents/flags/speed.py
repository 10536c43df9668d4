"""The flags for speed and memory: what each run allows, and what they do to a model."""

from typing import Any

import torch
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from torch import nn

from kgdg_agents.agents.flags.device import choose_device
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.blocks import BlockModel
from kgdg_agents.models.backbones.causal import LanguageModel
from kgdg_agents.models.backbones.cross_encoder import Reranker
from kgdg_agents.models.backbones.encoder_decoder import Stack
from kgdg_agents.models.backbones.lora import cast_linears, quantize_frozen
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.runtime import frozen_int8, int8
from kgdg_agents.models.runtime.kernels import cpu_has_bf16, keep_freed_memory


def add_speed_flags(parser: ParlaiParser) -> None:
    group = parser.add_argument_group("Speed")
    group.add_argument(
        "--cuda-graphs",
        type="bool",
        default=False,
        help="On a GPU, write single replies by replaying a CUDA graph. Untested.",
    )
    group.add_argument(
        "--gradient-checkpointing",
        type="bool",
        default=False,
        help="Train in less memory, by running the backbone's layers again in the backward pass.",
    )
    group.add_argument(
        "--frozen-int8",
        type="bool",
        default=False,
        help="Train adapters faster, with the frozen layers in int8. It applies in bf16 on a CPU.",
    )
    group.add_argument(
        "--precision",
        default="auto",
        choices=["auto", "fp32", "bf16", "int8"],
        help="fp32 is exact. auto: int8 for a chat on a CPU, bf16 for a chat on a GPU and for "
        "training on hardware that has it, and otherwise fp32.",
    )


def choose_precision(opt: Opt, trains: bool) -> str:
    on_gpu = choose_device(opt) == "cuda"
    precision, chats = opt["precision"], bool(opt.get("interactive_mode")) and not trains
    if opt["cuda_graphs"] and not on_gpu:
        raise InputError("--cuda-graphs true needs a GPU. Leave it out.")
    if precision == "auto":
        if on_gpu:
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            return "bf16" if has_bf16 and (chats or trains) else "fp32"
        if trains and cpu_has_bf16():
            return "bf16"
        return "int8" if chats and int8.is_available() else "fp32"
    if precision == "int8":
        if trains:
            raise InputError("--precision int8 is for replies only. Train in fp32 or bf16.")
        if on_gpu:
            raise InputError("--precision int8 runs on a CPU. Add --no-cuda, or use bf16.")
        if not int8.is_available():
            raise InputError("--precision int8 needs ONNX Runtime: pip install onnx onnxruntime")
    return precision


def fit_precision(chosen: str, asked: str, model: Any) -> str:
    if chosen == "int8" and (obstacle := int8.load("models").obstacle(model)):
        if asked == "auto":
            return "fp32"
        raise InputError(f"--precision int8 cannot run {obstacle}. Use fp32.")
    return chosen


def speed_up(model: Any, opt: Opt, learns: bool) -> None:
    precision = opt["precision"]
    if precision != "fp32" and not learns:
        reduce_weights(model, precision)
    reduce_encoders(model, precision, learns)
    on_gpu = next(model.parameters()).is_cuda
    suits_int8 = learns and precision == "bf16" and not on_gpu and frozen_int8.is_supported()
    if opt["frozen_int8"] and suits_int8:
        for network in model.large_layers():
            quantize_frozen(network)
    if on_gpu:
        # cuDNN plans attention anew for each shape, and few of our batches share one.
        torch.backends.cuda.enable_cudnn_sdp(False)
    elif not opt.get("interactive_mode"):
        keep_freed_memory()
    if opt["cuda_graphs"]:
        replay_steps(model)
    if opt["gradient_checkpointing"]:
        recompute_layers(model)


def reduce_weights(model: Any, precision: str) -> None:
    if precision == "int8":
        int8.load("models").quantize(model)
    else:
        for network in model.large_layers():
            cast_linears(network)


def reduce_encoders(model: nn.Module, precision: str, trains: bool) -> None:
    """Puts the frozen sentence encoder and the reranker in int8.

    On a CPU they would otherwise take half of the time of a turn whose pool is new.
    """
    if precision == "fp32" or next(model.parameters()).is_cuda or not int8.is_available():
        return
    for module in list(model.modules()):
        learns = trains and getattr(module, "trainable", False)
        if isinstance(module, SentenceEncoder | Reranker) and not learns:
            module.quantize(keep=trains)


def replay_steps(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, Stack):
            module.replays = True
        elif isinstance(module, BlockModel):
            module.blocks.replays = True


def recompute_layers(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, Stack | LanguageModel):
            module.recompute_layers()
