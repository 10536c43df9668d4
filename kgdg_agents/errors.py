"""The error that users can fix themselves."""

from collections.abc import Iterator
from contextlib import contextmanager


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
