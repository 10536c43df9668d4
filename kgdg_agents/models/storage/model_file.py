"""Our model file: safetensors with a JSON header, so that reading one runs no code."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from kgdg_agents.errors import InputError
from kgdg_agents.files.writing import replacing
from kgdg_agents.models.storage.migrate import FORMAT_VERSION, migrate_contents

Fields = TypeVar("Fields")

_HEADER_KEY = "kgdg_agents"


def write_model_file(path: Path, kind: str, contents: dict[str, Any]) -> None:
    """Write JSON values and tensors, nested at will. The old file stays until the new is whole."""
    tensors: dict[str, Tensor] = {}
    header = {"format": FORMAT_VERSION, "kind": kind, "contents": _pack(contents, "", tensors)}
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors makes a file that only its owner reads.
        try:
            save_file(tensors, partial, metadata={_HEADER_KEY: json.dumps(header)})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        partial.chmod(usual_mode)


def read_model_file(path: Path, kind: str | None, *sections: str) -> dict[str, Any]:
    """The named top-level entries, or all. Tensors of others are not read."""
    with _opened(path) as file:
        header = json.loads(file.metadata()[_HEADER_KEY])
        if header["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {header['format']}, and this kgdg-agents reads up to "
                f"{FORMAT_VERSION}. Upgrade kgdg-agents."
            )
        if kind not in (None, header["kind"]):
            raise InputError(
                f"{path} holds a {header['kind']} model, not {kind}. "
                f"Use -m kgdg_agents/{header['kind']}."
            )
        contents = migrate_contents(header["contents"], header["kind"], header["format"])
        return {key: _unpack(contents[key], file.get_tensor) for key in sections or contents}


def kind_of(path: Path) -> str | None:
    """None for a file that is not one of our models."""
    with suppress(InputError), _opened(path) as file:
        return str(json.loads(file.metadata()[_HEADER_KEY])["kind"])
    return None


def read_architecture(path: Path, kind: str, make: Callable[..., Fields]) -> Fields:
    fields = read_model_file(path, kind, "architecture")["architecture"]
    try:
        return make(**fields)
    except TypeError as error:
        raise InputError(
            f"{path} has an architecture that is not known here ({error}). Upgrade kgdg-agents."
        ) from error


def weight_names(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(json.loads(file.metadata()[_HEADER_KEY])["contents"]["weights"])


def load_weights(path: Path, parameters: Mapping[str, Tensor]) -> None:
    """One tensor at a time, so that memory never holds the model twice."""
    with _opened(path) as file, torch.no_grad():
        saved = json.loads(file.metadata()[_HEADER_KEY])["contents"]["weights"]
        for name, parameter in parameters.items():
            if name not in saved:
                raise _misfit(path, f"it lacks the weight {name}")
            weight = _unpack(saved[name], file.get_tensor)
            if weight.shape != parameter.shape:
                shapes = f"{list(weight.shape)} there, and {list(parameter.shape)} in the model"
                raise _misfit(path, f"the shape of {name} is {shapes}")
            parameter.copy_(weight)


def _misfit(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} does not fit the agent's code: {cause}. Use the class and flags that trained "
        "it, as they were then, or start a new model: another -mf, and no --init-model."
    )


def frozen_fingerprint(model: nn.Module) -> str:
    """Tells one backbone from another, from the first values of each frozen weight."""
    digest = hashlib.sha256()
    for _, parameter in sorted(model.named_parameters()):
        if not parameter.requires_grad:
            digest.update(parameter.detach().flatten()[:256].cpu().numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    remedy = "Copy it again, or check that it was saved by a kgdg_agents model."
    try:
        # A mapped file would count as memory, and change the tensors if it were overwritten.
        with safe_open(path, framework="pt", backend="pread") as file:
            if _HEADER_KEY not in (file.metadata() or {}):
                raise InputError(f"{path} is not a kgdg-agents model file. {remedy}")
            yield file
    except (OSError, SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read the model file {path} ({error}). {remedy}") from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"The model file {path} is damaged ({error!r}). {remedy}") from error


def _pack(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().contiguous()
        return {"$tensor": name}
    if isinstance(value, list | tuple):
        return [_pack(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
    if isinstance(value, dict):
        packed = {key: _pack(item, f"{name}/{key}", tensors) for key, item in value.items()}
        # An optimiser's state has integer keys, which a JSON object would turn into text.
        is_object = all(isinstance(key, str) for key in packed)
        return packed if is_object else {"$pairs": list(packed.items())}
    return value


def _unpack(value: Any, get_tensor: Callable[[str], Tensor]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, get_tensor) for item in value]
    if not isinstance(value, dict):
        return value
    if "$tensor" in value:
        return get_tensor(value["$tensor"])
    return {key: _unpack(item, get_tensor) for key, item in value.get("$pairs", value.items())}
