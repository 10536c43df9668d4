"""Gives each row of a batch another row's output of a module, to test whether it is of any use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Output = TypeVar("Output")


class Swap:
    """A model passes its modules' outputs through this. Unless told to, it changes nothing."""

    def __init__(self) -> None:
        self._module: str | None = None

    @contextmanager
    def of(self, module: str | None) -> Iterator[None]:
        """Swaps this module's outputs. Neighbouring rows must be turns of different dialogues."""
        self._module = module
        try:
            yield
        finally:
            self._module = None

    def is_on(self, module: str) -> bool:
        return module == self._module

    def __call__(self, module: str, outputs: Sequence[Output]) -> list[Output]:
        return [*outputs[1:], *outputs[:1]] if self.is_on(module) else list(outputs)
