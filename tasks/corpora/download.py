"""Fetches a corpus as ParlAI's own builders do, so that its data folder serves both of us."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from parlai.core import build_data
from parlai.core.build_data import DownloadableFile

from kgdg_agents.agents.host import downloads
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Place, read_text

_FOLDERS = {
    "cmu_dog": "cmu_dog",
    "convai2": "ConvAI2",
    "coqa": "CoQA",
    "personachat": "Persona-Chat",
    "squad2": "SQuAD2",
    "wizard_of_internet": "wizard_of_interent",  # ParlAI's spelling.
    "wizard_of_wikipedia": "wizard_of_wikipedia",
}


def built_folder(datapath: str, task: str) -> Path:
    """The folder of a task that ParlAI has a builder for."""
    folder = Path(datapath, _FOLDERS[task])
    with _building(folder):
        import_module(f"parlai.tasks.{task}.build").build({"datapath": datapath})
    return folder


def unpacked_folder(datapath: str, task: str, archive: DownloadableFile) -> Path:
    """The folder of a task that ParlAI has no builder for, unpacked from its archive."""
    folder = Path(datapath, task)
    if not build_data.built(str(folder)):
        with _building(folder):
            build_data.make_dir(str(folder))
            archive.download_file(str(folder))
            build_data.mark_done(str(folder))
    return folder


def corpus_file(datapath: str, task: str, name: str) -> Path:
    path = built_folder(datapath, task) / name
    if not path.is_file():
        raise InputError(
            f"{path} is missing, though the folder is marked as built. Take it from "
            f"{_resources(task)[0].url}, or move the folder away to have it fetched again."
        )
    return path


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, "corpus file"))
    except json.JSONDecodeError as error:
        raise _not_json(Place(path, error.lineno), error.msg) from error


def read_json_lines(path: Path) -> Iterator[Any]:
    """A line at a time, as a file may hold whole web pages."""
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except json.JSONDecodeError as error:
                raise _not_json(Place(path, number), error.msg) from error
            except UnicodeDecodeError as error:
                raise _not_json(Place(path, number), "not UTF-8") from error


def _not_json(place: Place, cause: str) -> InputError:
    return place.error(f"not valid JSON ({cause}). Download it again.")


def _resources(task: str) -> Sequence[DownloadableFile]:
    builder = import_module(f"parlai.tasks.{task}.build")
    return getattr(builder, "RESOURCES", None) or [builder.DATASET_FILE]


@contextmanager
def _building(folder: Path) -> Iterator[None]:
    downloads.install()
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot build {folder}: {error}. Check the disk's space and --datapath. If an earlier "
            "try was stopped, move that folder away."
        ) from error
