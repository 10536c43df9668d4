"""The error that users can fix themselves."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(ValueError):
    """A bad file, flag or message. Its text gives the cause and the remedy."""


class CommandError(InputError, SystemExit):
    """An `InputError` that ends a command with its message and no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = f"Error: {message}"


@contextmanager
def as_command_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise CommandError(str(error)) from error


def require_parlai() -> None:
    """On Python 3.12 and later, pip cannot install it as a dependency."""
    if not find_spec("parlai"):
        command = f"{sys.executable} -m pip install --no-deps parlai==1.7.2"
        raise ModuleNotFoundError(f"kgdg-agents needs ParlAI. Run: {command}", name="parlai")
