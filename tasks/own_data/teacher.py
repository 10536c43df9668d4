"""The teacher behind `-t kgdg:file`, and the steps from a file or a folder to its episodes."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging
from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_scored, is_train_model
from kgdg_agents.agents.host.data_record import DataRecord
from kgdg_agents.errors import InputError
from kgdg_agents.files.knowledge import Knowledge, read_knowledge_file
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, tidy

from ..episodes import FOLDS, Episode
from ..teacher import Flags, GroundedTeacher
from .cleaning import Log, clean, find_bots, settle, words_of
from .fields import Names
from .layouts import fold_named, read_transcripts
from .splits import Splitter, keep_out_overlap, merge_repeats, with_runs_joined
from .turns import Reader, Transcript

_DATA_SUFFIXES = JSON_SUFFIXES + TABLE_SUFFIXES
_UNSPLIT = "all"


class FileTeacher(GroundedTeacher):
    """People's own dialogues."""

    name = "kgdg:file"
    flags: ClassVar[Flags] = {
        "kgdg_data": {
            "type": "nonestr",
            "default": None,
            "help": "A JSON Lines, JSON, CSV or TSV file, or a folder with train, valid and test.",
        },
        "kgdg_knowledge": {
            "type": "nonestr",
            "default": None,
            "help": "A file of knowledge for all dialogues. In a folder, knowledge.* is one.",
        },
        "kgdg_bot": {
            "type": "nonestr",
            "default": None,
            "help": "The speaker whose turns are learned. Commas separate several.",
        },
        "kgdg_fields": {
            "type": "nonestr",
            "default": None,
            "help": "Your names for our fields or columns, as in reply=answer,knowledge=page. "
            "Inside -t, write reply;answer+knowledge;page.",
        },
    }

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument_group(cls.name).add_argument(
            "--kgdg-split-of",
            type="nonestr",
            default=None,
            help="Split an edited file as it was for this model. The model in use is the default.",
        )
        return parser

    def read(self, fold: str) -> list[Episode]:
        opt = self.opt
        if not opt["kgdg_data"]:
            raise InputError("-t kgdg:file needs your dialogues. Add --kgdg-data PATH.")
        knowledge = Path(opt["kgdg_knowledge"]).expanduser() if opt["kgdg_knowledge"] else None
        # `train_model` asks for the test set last, which is too late to learn that there is none.
        needs_all = self.training and is_train_model(opt) and not opt.get("evaltask")
        path, notes = Path(opt["kgdg_data"]).expanduser(), Notes()
        needed = FOLDS if needs_all else (fold,)
        model = not opt.get("score_seen") and opt.get("kgdg_split_of")
        splitter = Splitter(DataRecord.read(Path(model).expanduser()).splits if model else {})
        keeps_overlap = opt.get("score_seen") or not is_scored(opt)
        bot, fields = opt["kgdg_bot"], opt["kgdg_fields"]
        folds = read_folds(path, knowledge, bot, needed, notes, fields, splitter, keeps_overlap)
        self.splits = splitter.record
        for note in notes:
            warn_once(note)
        sizes = ", ".join(f"{len(episodes)} in {name}" for name, episodes in folds.items())
        logging.info(f"Dialogues of {path}: {sizes}")
        return folds[fold]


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
    names = Names(fields)
    transcripts = _transcripts(files, names, bot, notes)
    names.refuse_unseen(path)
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
    episodes = {
        fold: [Episode(log.name, log.turns, log.topic, common_pool=common.pieces) for log in logs]
        for fold, logs in folds.items()
    }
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


def _transcripts(
    files: dict[str, Path], names: Names, bot: str | None, notes: Notes
) -> dict[str, list[Transcript]]:
    found: dict[str, list[Transcript]] = {fold: [] for fold in (_UNSPLIT, *FOLDS)}
    speakers = frozenset(map(tidy, (bot or "").casefold().split(","))) - {""}
    for fold, file in files.items():
        reader = Reader(names, notes, speakers)
        clean(transcripts := read_transcripts(file, reader), reader)
        for transcript in transcripts:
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
        log.turns = list(with_runs_joined(log.turns))
        if not log.turns[-1].by_bot:
            notes.add(log.end, "the last turn has no reply, so no model reads it.")
    return logs
