"""Counts the calls that would make Python wait for a GPU. It needs none."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

# These give Python a value, or a tensor whose shape depends on values.
_READS = {
    *("item", "tolist", "numpy", "cpu", "equal", "allclose", "__contains__"),
    *("__bool__", "__int__", "__float__", "__index__"),
    *("nonzero", "unique", "masked_select", "bincount", "isin"),
}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}


class Waits(TorchFunctionMode):
    """By line of code. Copies to the device are not counted.

    A tensor is on the host if it was made with no device, or from such tensors alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.counts, self._on_host = Counter[str](), WeakTensorKeyDictionary()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        given = list(_leaves([args, list(kwargs.values())]))
        on_device = [x for x in given if isinstance(x, Tensor) and x not in self._on_host]
        if (name in _READS and on_device) or (name in _INDEXING and self._has_mask(args[1])):
            self.counts[_caller()] += 1
        result = function(*args, **kwargs)
        moves = any(isinstance(x, torch.device) for x in given)
        if (moves or name == "cpu") and args and result is args[0]:
            result = result.view_as(result)  # On a CPU, a move gives the same object.
        if name == "cpu" or not (on_device or moves):
            for tensor in _leaves(result):
                if isinstance(tensor, Tensor):
                    self._on_host[tensor] = True
        return result

    def _has_mask(self, index: Any) -> bool:
        parts = [part for part in _leaves(index) if isinstance(part, Tensor)]
        return any(p.dtype == torch.bool and p not in self._on_host for p in parts)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _caller() -> str:
    frames = traceback.extract_stack()[:-2]
    frame = next(f for f in reversed(frames) if "torch" not in Path(f.filename).parts)
    return f"{Path(frame.filename).name}:{frame.lineno}"
