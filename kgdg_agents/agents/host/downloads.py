"""A patch to ParlAI, by which only a whole download takes its place in the data folder.

ParlAI writes straight to the file and never fetches one that exists, so after one cut download
every later try fails its checksum.
"""

import copy
import time
from pathlib import Path

from parlai.core import build_data
from parlai.core.build_data import DownloadableFile
from parlai.utils import logging

from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.files.writing import replacing

_stock_download = DownloadableFile.download_file


def install() -> None:
    DownloadableFile.download_file = _download_file


def _download_file(file: DownloadableFile, dpath: str) -> None:
    path = Path(dpath, file.file_name)
    if path.exists():
        try:
            file.checksum(dpath)
        except AssertionError:  # Someone may have put it there, so it is not deleted.
            aside = path.rename(path.with_name(f"{path.name}.wrong-{time.time_ns()}"))
            logging.warning(f"{path} has the wrong checksum. It is now {aside}: delete it at will.")
    if not path.exists():
        with as_command_error(), replacing(path) as partial:
            _fetch(file, partial, path)
    if file.zipped:
        build_data.untar(dpath, file.file_name)


def _fetch(file: DownloadableFile, partial: Path, path: Path) -> None:
    packed = copy.copy(file)
    packed.file_name, packed.zipped = partial.name, False
    try:
        _stock_download(packed, str(partial.parent))
    except (RuntimeError, OSError, AssertionError) as error:
        cause = "its checksum is wrong" if isinstance(error, AssertionError) else str(error)
        raise InputError(
            f"Cannot get {path.name}: {cause.rstrip('.')}. Run this again. If that fails too, "
            f"download {file.url} elsewhere, and save it as {path} "
            + ("without unpacking it." if file.zipped else "unchanged.")
        ) from error
