"""Shares the cores between torch and ONNX Runtime, whose threads know nothing of each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_lent: ContextVar[int | None] = ContextVar("lent", default=None)


@contextmanager
def lending_cores() -> Iterator[None]:
    """torch's threads spin for milliseconds after their work, so it is left with one."""
    token = _lent.set(_lent.get() or torch.get_num_threads())
    try:
        with _torch_threads(1):
            yield
    finally:
        _lent.reset(token)


@contextmanager
def all_cores() -> Iterator[None]:
    """Takes lent cores back for a long job."""
    with _torch_threads(_lent.get() or torch.get_num_threads()):
        yield


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
