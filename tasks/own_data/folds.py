"""Train, valid and test: from the files of a folder, or by splitting one file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kgdg_agents.errors import InputError
from kgdg_agents.files.knowledge import Knowledge, read_knowledge_file
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, wording

from ..episodes import Episode, digest
from .dialogues import settle
from .speakers import find_bots
from .transcripts import Transcript, read_transcripts

FOLDS = ("train", "valid", "test")
_STEMS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test",),
    "knowledge": ("knowledge",),
}
_DATA_SUFFIXES = JSON_SUFFIXES + TABLE_SUFFIXES
# Changing this, or what is hashed, would move people's test dialogues into training.
_BY_LAST_DIGIT = (*["train"] * 8, "valid", "test")


class _Dialogue(NamedTuple):
    place: Place
    fingerprint: str
    episode: Episode


def read_folds(
    path: Path, knowledge: Path | None, bot: str | None, needed: Sequence[str], notes: Notes
) -> dict[str, list[Episode]]:
    """Reads all folds, so that a fault in any shows at once. Those in `needed` are not empty."""
    if not path.exists():
        raise InputError(f"--kgdg-data {path} does not exist. Check the path.")
    files = _files_of(path, needed, notes) if path.is_dir() else {"all": path}
    beside = files.pop("knowledge", None)
    knowledge = knowledge or beside
    common = read_knowledge_file(knowledge, notes) if knowledge else Knowledge()
    transcripts = {fold: read_transcripts(file, notes) for fold, file in files.items()}
    bots = find_bots([transcript for listed in transcripts.values() for transcript in listed], bot)
    found = {
        fold: list(_settled(listed, bots, common, notes)) for fold, listed in transcripts.items()
    }
    first_seen: dict[str, Path] = {}
    for fold, dialogues in found.items():
        if not dialogues:
            raise transcripts[fold][0].place.error(
                "no dialogue in the file has a turn by the bot. Turns alternate from the partner, "
                "unless they name a `speaker`. In a table, they share a `dialogue_id`."
            )
        for place, fingerprint, _ in dialogues:
            if (other := first_seen.setdefault(fingerprint, place.path)) != place.path:
                notes.add(place, f"the dialogue is also in {other.name}, which flatters scores.")
    found = _split(found["all"]) if "all" in found else found
    folds = {fold: [each.episode for each in dialogues] for fold, dialogues in found.items()}
    for fold in needed:
        if not folds[fold]:
            raise InputError(
                f"{path} has too few different dialogues to leave one for {fold}. "
                "Give at least 3, or a folder with train, valid and test files."
            )
    return folds


def _files_of(folder: Path, needed: Sequence[str], notes: Notes) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        for part, stems in _STEMS.items():
            suffixes = _DATA_SUFFIXES + ((".txt", ".md") if part == "knowledge" else ())
            matches = file.stem.lower() in stems and file.suffix.lower() in suffixes
            if matches and files.setdefault(part, file) != file:
                raise InputError(f"{folder} has both {files[part].name} and {file.name}. Keep one.")
        looks_meant = file.suffix.lower() in _DATA_SUFFIXES or file.stem.lower() == "knowledge"
        if looks_meant and file not in files.values():
            notes.add(
                Place(file), "the file is not read: it is no train, valid, test or knowledge."
            )
    for fold in needed:
        if fold not in files:
            raise InputError(
                f"{folder} has no {fold} file. Add {fold}.jsonl, .json, .csv or .tsv, "
                "or give --kgdg-data one file to split."
            )
    return {part: files[part] for part in _STEMS if part in files}


def _settled(
    transcripts: Sequence[Transcript], bots: set[str], common: Knowledge, notes: Notes
) -> Iterator[_Dialogue]:
    uses: Counter[str] = Counter()
    for transcript in transcripts:
        turns = settle(transcript, bots, common, notes)
        if any(turn.by_bot for turn in turns):
            fingerprint = digest("\n".join(wording(turn.text) for turn in turns))
            name = transcript.id or fingerprint[:12]
            uses[name] += 1
            name += f"#{uses[name]}" if uses[name] > 1 else ""
            episode = Episode(name, turns, transcript.topic, common_pool=common.pieces)
            yield _Dialogue(transcript.place, fingerprint, episode)


def _split(dialogues: Sequence[_Dialogue]) -> dict[str, list[_Dialogue]]:
    """A dialogue's words decide its fold, so adding or moving others never changes it."""
    members: dict[str, list[str]] = {fold: [] for fold in FOLDS}
    for fingerprint in sorted({each.fingerprint for each in dialogues}):
        members[_BY_LAST_DIGIT[int(fingerprint, 16) % 10]].append(fingerprint)
    # A small file may leave a fold empty. It takes from the largest, or else from a later one.
    for index, fold in enumerate(FOLDS):
        donors = [m for i, m in enumerate(members.values()) if len(m) > 1 or (m and i > index)]
        if donors and not members[fold]:
            members[fold].append(max(donors, key=len).pop())
    fold_of = {fingerprint: fold for fold in FOLDS for fingerprint in members[fold]}
    return {fold: [d for d in dialogues if fold_of[d.fingerprint] == fold] for fold in FOLDS}
