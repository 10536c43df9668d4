"""Copies a model from the package to where ParlAI expects to find it."""

import hashlib
import os
from pathlib import Path

from kgdg_agents.errors import CommandError

FOLDER = Path(__file__).parent
CHECKSUMS = "SHA256SUMS"


def install(name: str, datapath: str) -> None:
    """A copy that differs from the package's, such as that of another release, is replaced."""
    target = Path(datapath, "models", "kgdg", name)
    for line in (FOLDER / name / CHECKSUMS).read_text().splitlines():
        expected, file = line.split()
        if checksum(target / file) == expected:
            continue
        source = FOLDER / name / file
        if checksum(source) != expected:
            raise CommandError(f"{source} does not match its checksum. Install kgdg-agents again.")
        partial = target / f"{file}.{os.getpid()}.partial"  # Jobs may start at the same moment.
        try:
            target.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(source.read_bytes())
            partial.replace(target / file)
        except OSError as error:
            raise CommandError(
                f"Cannot copy the zoo model to {target}: {error.strerror}. "
                "Set PARLAI_DATAPATH to a folder that you can write to."
            ) from error


def checksum(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
