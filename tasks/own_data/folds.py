"""Train, valid and test: from the files of a folder, or by splitting one file."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.files.knowledge import Knowledge, read_knowledge_file
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, tidy

from ..episodes import FOLDS, Episode
from .logs import Log, settle, with_runs_joined, words_of
from .names import Names
from .overlap import keep_out_overlap
from .repeats import merge_repeats
from .shapes import read_transcripts
from .speakers import find_bots
from .splits import Splitter, fold_named
from .transcripts import Reader, Transcript

_DATA_SUFFIXES = JSON_SUFFIXES + TABLE_SUFFIXES
_UNSPLIT = "all"


@contextmanager
def _in_bulk() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()  # Reading makes no cycles, and the search for them slows a large file by half.
    try:
        yield
    finally:
        words_of.cache_clear()
        if was_enabled:
            gc.enable()


@_in_bulk()
def read_folds(
    path: Path,
    knowledge: Path | None,
    bot: str | None,
    needed: Sequence[str],
    notes: Notes,
    fields: str | None = None,
    splitter: Splitter | None = None,
    keeps_overlap: bool = True,
) -> dict[str, list[Episode]]:
    """Reads all folds, so that a fault in any shows at once. Those in `needed` are not empty."""
    if not path.exists():
        raise InputError(f"--kgdg-data {path} does not exist. Check the path.")
    files = _files_of(path, needed, notes) if path.is_dir() else {_UNSPLIT: path}
    beside = files.pop("knowledge", None)
    knowledge = knowledge or beside
    common = read_knowledge_file(knowledge, notes) if knowledge else Knowledge()
    reader = Reader(
        Names(fields), notes, frozenset(map(tidy, (bot or "").casefold().split(","))) - {""}
    )
    transcripts = _transcripts(files, reader)
    reader.names.refuse_unseen(path)
    bots = find_bots([transcript for listed in transcripts.values() for transcript in listed], bot)
    found = {fold: _dialogues(listed, bots, common, notes) for fold, listed in transcripts.items()}
    splitter = splitter or Splitter()
    folds = splitter.split(found[_UNSPLIT], path) if _UNSPLIT in found else found
    untraced = (
        "some dialogues that the model has seen are gone from this file. New ones with no known "
        "`id` may be those in other words, so they are not held out"
    )
    if splitter.untraced:
        notes.add(Place(path), f"{untraced}. That moves {splitter.untraced:,} to train.")
    for fold in needed:
        if fold not in folds:
            raise InputError(f"{path} has {' and '.join(folds)}, but no `{fold}`. Add it.")
        if not folds[fold] and splitter.untraced:
            raise Place(path).error(
                f"{untraced}, and none is left for {fold}. Restore the file, or train a new model "
                "on it. If they are new, give a folder with train, valid and test files."
            )
        if not folds[fold]:
            raise InputError(
                f"{path} has too few different dialogues to leave one for {fold}. "
                "Give at least 3, or a folder with train, valid and test files."
            )
    if not keeps_overlap:
        keep_out_overlap(folds, notes)
    episodes = {fold: [_episode(log, common) for log in logs] for fold, logs in folds.items()}
    for fold in needed:
        if not any(episode.replies() for episode in episodes[fold]):
            raise InputError(
                f"Every {fold} exchange of {path} is also in an earlier split, so none is held "
                "out. Give it dialogues of its own. To score these all the same, add "
                "--score-seen true."
            )
    return episodes


def _files_of(folder: Path, needed: Sequence[str], notes: Notes) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        is_knowledge = file.stem.lower() == "knowledge"
        part = "knowledge" if is_knowledge else fold_named(file.stem)
        suffixes = _DATA_SUFFIXES + ((".txt", ".md") if is_knowledge else ())
        if part and file.suffix.lower() in suffixes:
            if files.setdefault(part, file) != file:
                raise InputError(f"{folder} has both {files[part].name} and {file.name}. Keep one.")
        elif is_knowledge or file.suffix.lower() in _DATA_SUFFIXES:
            notes.add(
                Place(file), "the file is not read: it is no train, valid, test or knowledge."
            )
    for fold in needed:
        if fold not in files:
            raise InputError(
                f"{folder} has no {fold} file. Add {fold}.jsonl, .json, .csv or .tsv, "
                "or give --kgdg-data one file to split."
            )
    return {part: files[part] for part in (*FOLDS, "knowledge") if part in files}


def _transcripts(files: dict[str, Path], reader: Reader) -> dict[str, list[Transcript]]:
    found: dict[str, list[Transcript]] = {fold: [] for fold in (_UNSPLIT, *FOLDS)}
    for fold, file in files.items():
        for transcript in read_transcripts(file, reader):
            found[transcript.fold or fold].append(transcript)
    if found[_UNSPLIT] and any(found[fold] for fold in FOLDS):
        place = found[_UNSPLIT][0].place
        raise place.error("the file names splits, and this is in none. Move it into one.")
    return {fold: transcripts for fold, transcripts in found.items() if transcripts}


def _dialogues(
    transcripts: Sequence[Transcript], bots: set[str], common: Knowledge, notes: Notes
) -> list[Log]:
    logs = [log for each in transcripts if (log := settle(each, bots, common, notes))]
    if not logs:
        raise transcripts[0].place.error(
            "no dialogue in the file has a turn by the bot. Turns alternate from the partner, "
            "unless they name a `speaker`. In a table, they share a `dialogue_id`. "
            "In one text, each starts a line with `Name:`."
        )
    logs = merge_repeats(logs, notes)
    uses: Counter[str] = Counter()
    for log in logs:
        uses[log.name] += 1
        log.name += f"#{uses[log.name]}" if uses[log.name] > 1 else ""
        log.turns = with_runs_joined(log.turns)
        if not log.turns[-1].by_bot:
            notes.add(log.end, "the last turn has no reply, so no model reads it.")
    return logs


def _episode(log: Log, common: Knowledge) -> Episode:
    return Episode(log.name, log.turns, log.topic, common_pool=common.pieces)
