"""Writes a file so that a kill or a full disk leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kgdg_agents.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path of the same name to write to, which takes the place of `path` at the end."""
    # A folder, since safetensors makes temporary files of its own, and a kill would leave them.
    scratch = path.with_name(f".{path.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        yield scratch / path.name
        with (scratch / path.name).open("r+b") as file:  # Windows syncs only what may be written.
            os.fsync(file.fileno())
        os.replace(scratch / path.name, path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is whole. "
            "Check the disk's space and the folder's permissions, and run the same command again."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
