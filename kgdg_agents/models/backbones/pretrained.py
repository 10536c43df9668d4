"""Loads pretrained networks. What differs between transformers versions is here."""

import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.pooling import MEAN, POOLINGS, pooling_of
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.runtime.kernels import Linear

_Loaded = TypeVar("_Loaded")
_IS_VERSION_4 = transformers.__version__.startswith("4.")
# transformers 5 passes over `encode(text, add_prefix_space=True)`.
ENCODE_ADDS_PREFIX_SPACE = _IS_VERSION_4
# It would otherwise ask the hub, from a thread, to convert any model that has no safetensors.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
# transformers 5 would fetch unpinned code from the hub: for layers on a GPU, and for any attention
# that a model's configuration names.
_KERNEL_CHOICES = ("attn_implementation", "experts_implementation")
_NO_HUB_CODE = {} if _IS_VERSION_4 else {"use_kernels": False, **dict.fromkeys(_KERNEL_CHOICES)}
# The commit that is read of each hub model. Adapters and thresholds fit one set of weights alone.
PINNED = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "cross-encoder/nli-MiniLM2-L6-H768": "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
    "deepset/tinyroberta-squad2": "12b287c9df677e28b07f0a023850dba68c997dbf",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "facebook/bart-base": "aadd2ab0ae0c8268c7c9693540e9904811f36177",
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli": (
        "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7"
    ),
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


class Role(Enum):
    ENCODER_DECODER = auto()
    LANGUAGE_MODEL = auto()
    SENTENCE_ENCODER = auto()
    TOKEN_ENCODER = auto()
    PAIR_CLASSIFIER = auto()
    SPAN_READER = auto()


_HEADS = {
    Role.PAIR_CLASSIFIER: "ForSequenceClassification",
    Role.SPAN_READER: "ForQuestionAnswering",
}


@dataclass(frozen=True)
class Backbone:
    name: str
    network: Any
    serialized_tokenizer: str
    # The hub's commit.
    revision: str | None = None
    # A sentence encoder's.
    pooling: str = MEAN

    def saved_config(self) -> dict[str, Any]:
        """What `rebuild_backbone` needs to make this network again, without its weights."""
        config = json.loads(self.network.config.to_json_string(use_diff=True))
        return {"config": config, "tokenizer": self.serialized_tokenizer}


def load_backbone(
    name: str, flag: str, role: Role, revision: str | None = None, pooling: str | None = None
) -> Backbone:
    """Load by hub name or folder. `flag` is the one that the user would have to change.

    A stored model gives the `revision` and the `pooling` that it was trained with.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    revision = revision_for(name, revision)
    backbone = _cached_first(partial(_load, name, flag, role, revision=revision))
    # The pinned encoders are known to take the mean, which saves reading their settings.
    if role is Role.SENTENCE_ENCODER and not pooling and revision != PINNED.get(name):
        pooling = _cached_first(partial(_pooling, backbone, flag))
    if (pooling := pooling or MEAN) not in POOLINGS:
        raise InputError(
            f"{flag} {name} makes its vectors with {pooling}, which kgdg-agents cannot do. Name "
            f"an encoder whose only step is one of these poolings: {', '.join(POOLINGS)}."
        )
    return replace(backbone, pooling=pooling)


def _pooling(backbone: Backbone, flag: str, local_files_only: bool, **_: Any) -> str:
    tokenizer = Tokenizer(backbone.serialized_tokenizer)
    is_uncased = tokenizer.encode("The Sea") == tokenizer.encode("the sea")
    with _explained(backbone.name, flag):
        return pooling_of(backbone.name, backbone.revision or "main", local_files_only, is_uncased)


def _cached_first(load: Callable[..., _Loaded]) -> _Loaded:
    """transformers would ask the hub for news of every file, and wait where there is no network."""
    with _without_progress_bars():
        with suppress(InputError):
            return load(trust_remote_code=False, local_files_only=True)
        return load(trust_remote_code=False, local_files_only=False)


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Only a download takes long enough for one. Its bars are the hub's, which stay."""
    were_shown = transformers.logging.is_progress_bar_enabled()
    hub_shows = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()
    if hub_shows:
        enable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            transformers.logging.enable_progress_bar()


def _load(name: str, flag: str, role: Role, **options: Any) -> Backbone:
    with _explained(name, flag):
        config = transformers.AutoConfig.from_pretrained(name, **options)
    if problem := _unfit(config, role):
        raise InputError(f"{flag} {name} {problem} instead.")
    with _explained(name, flag):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        network = _network(_auto_class(role, config), name, **options)
        serialized_tokenizer = tokenizer.backend_tokenizer.to_str()
    # transformers 5 answers a folder without tokenizer files with an empty tokenizer.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{flag} {name} has no tokenizer. Save its tokenizer into that folder.")
    commit = commit_of(name, options["revision"])
    return Backbone(name, _prepared(network), serialized_tokenizer, commit)


def load_chat_model(name: str, flag: str) -> tuple[Any, Any]:
    """A network and its tokenizer as transformers has them, for its own `generate`."""
    source = str(folder) if (folder := Path(name).expanduser()).is_dir() else name

    def load(**options: Any) -> tuple[Any, Any]:
        with _explained(name, flag):
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
            if not tokenizer.chat_template:
                return None, tokenizer
            return _network(transformers.AutoModelForCausalLM, source, **options), tokenizer

    network, tokenizer = _cached_first(partial(load, revision=revision_for(name)))
    if network is None:
        raise InputError(f"{flag} {name} has no chat template. Name an instruction-tuned model.")
    return network, tokenizer


def rebuild_backbone(name: str, saved: dict[str, Any], role: Role, pooling: str) -> Backbone:
    """A network of the right shape with random weights, for a model file to fill."""
    settings = {k: v for k, v in saved["config"].items() if not k.endswith(_KERNEL_CHOICES)}
    config = transformers.AutoConfig.for_model(**settings)
    network = _auto_class(role, config).from_config(config, trust_remote_code=False)
    tokenizer = readable_everywhere(saved["tokenizer"])
    return Backbone(name, _prepared(network), tokenizer, pooling=pooling)


@contextmanager
def without_load_report() -> Iterator[None]:
    """For an encoder that was saved with a head, whose absence transformers warns of at length."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def attention_mask(encoder: Any, mask: Tensor) -> Tensor:
    """transformers 5 waits for the device to look at a plain mask, and takes a whole one as is."""
    if _IS_VERSION_4 or encoder.config.model_type not in ("bert", "roberta"):
        return mask.long()
    hidden = torch.finfo(torch.float32).min
    return torch.where(mask, 0.0, hidden)[:, None, None].expand(-1, 1, mask.shape[1], -1)


def cache_name(network: nn.Module) -> str:
    """What a network's arguments and outputs call the key-value cache."""
    is_renamed = "cache" in inspect.signature(network.forward).parameters  # Late in transformers 5.
    return "cache" if is_renamed else "past_key_values"


def cache_rows(network: Any, cache: Any, index: Tensor) -> Any:
    """Those rows of a language model's key-value cache. The cache given must not be used again."""
    if isinstance(cache, tuple):  # transformers 4
        return network._reorder_cache(cache, index)
    cache.reorder_cache(index)
    return cache


def rotary_kind(config: Any) -> str:
    settings = getattr(config, "rope_parameters", None) or config.rope_scaling or {}
    return settings.get("rope_type") or settings.get("type") or "default"


def rotary_frequencies(body: Any) -> Tensor:
    """transformers 4 keeps them in each layer."""
    holder = body if hasattr(body, "rotary_emb") else body.layers[0].self_attn
    return holder.rotary_emb.inv_freq


def checkpoint_layers(network: Any) -> None:
    network.gradient_checkpointing_enable({"use_reentrant": False})
    # transformers 5 also makes embeddings ask for gradients, which only reentrant checkpointing
    # needs.
    if hasattr(network, "_require_grads_hook"):
        network.disable_input_require_grads()


def _unfit(config: Any, role: Role) -> str | None:
    if role is Role.ENCODER_DECODER and not (config.is_encoder_decoder and family_of(config)):
        return f"is a {config.model_type} model. Name a bart or t5 model"
    if role in (Role.SENTENCE_ENCODER, Role.TOKEN_ENCODER) and config.is_encoder_decoder:
        return "has a decoder. Name a sentence encoder"
    if role in _HEADS and not any(n.endswith(_HEADS[role]) for n in config.architectures or ()):
        return f"has no head for this task. Name a model that was trained {_HEADS[role]}"
    # transformers also lists BART, BERT and their like as causal, for use with other settings.
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not (
        config.is_encoder_decoder or type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )
    if role is Role.LANGUAGE_MODEL and not is_causal:
        return f"is a {config.model_type} model. Name a causal language model, such as GPT-2,"
    return None


def _network(auto_class: Any, name: str, **options: Any) -> Any:
    # transformers 5 warns of every Flan-T5 that its two tables differ, as they should.
    is_t5 = auto_class is transformers.AutoModelForSeq2SeqLM
    with without_load_report() if is_t5 else nullcontext():
        return auto_class.from_pretrained(name, **options, **_NO_HUB_CODE)


def _auto_class(role: Role, config: Any) -> Any:
    if role is Role.ENCODER_DECODER and family_of(config).needs_output_layer:
        return transformers.AutoModelForSeq2SeqLM
    if role in _HEADS:
        return getattr(transformers, f"AutoModel{_HEADS[role]}")
    is_causal = role is Role.LANGUAGE_MODEL
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel


def readable_everywhere(serialized_tokenizer: str) -> str:
    """tokenizers 0.20 began to write each merge as a pair, which older versions cannot read."""
    tokenizer = json.loads(serialized_tokenizer)
    merges = tokenizer["model"].get("merges")
    if not merges or isinstance(merges[0], str) or any(" " in a + b for a, b in merges):
        return serialized_tokenizer
    tokenizer["model"]["merges"] = [" ".join(pair) for pair in merges]
    return json.dumps(tokenizer)


def _prepared(network: nn.Module) -> nn.Module:
    # We pool tokens ourselves. A pooler that a checkpoint lacks would be random at every load.
    if hasattr(network, "pooler") and not hasattr(network, "classifier"):
        network.pooler = None  # type: ignore[assignment]
    has_conv1d = any(isinstance(module, Conv1D) for module in network.modules())
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Conv1D):  # GPT-2's linear layer, which adapters would miss.
                setattr(parent, name, _as_linear(child))
            elif isinstance(child, NewGELUActivation):  # The same function in one kernel.
                setattr(parent, name, nn.GELU(approximate="tanh"))
            elif type(child) is nn.Linear:
                child.__class__ = Linear
    # Any weight that still points into the memory-mapped file would keep all of that file in
    # memory.
    if has_conv1d:
        for parameter in network.parameters():
            parameter.data = parameter.data.clone()
    return network.float()


def _as_linear(layer: Any) -> nn.Linear:
    linear = Linear(len(layer.weight), len(layer.bias), device="meta")
    linear.weight, linear.bias = nn.Parameter(layer.weight.detach().T.contiguous()), layer.bias
    return linear


@contextmanager
def _explained(name: str, flag: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, HTTP and weight libraries share no base class.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"Cannot load {flag} {name}: {cause}\n"
            f"Check the name and your connection to huggingface.co, or give {flag} a folder "
            "that holds the model's config, weights and tokenizer."
        ) from error


def family_of(config: Any) -> Any:
    """The `FAMILY` of the file in this package that is named as transformers' `model_type`, if any.

    It is a subclass of `EncoderDecoder` or of `LanguageModel`.
    """
    name = f"{__package__}.{config.model_type.replace('-', '_')}"
    return getattr(import_module(name), "FAMILY", None) if find_spec(name) else None


def revision_for(name: str, recorded: str | None = None) -> str:
    return recorded or PINNED.get(name, "main")


def commit_of(name: str, revision: str) -> str | None:
    """The hub's commit of a model that has been downloaded. A local folder has none."""
    if Path(name).is_dir():
        return None
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else None
