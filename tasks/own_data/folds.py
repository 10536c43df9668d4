"""Train, valid and test: from the files of a folder, or by splitting one file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.files.knowledge import Knowledge, read_knowledge_file
from kgdg_agents.files.text import JSON_SUFFIXES, TABLE_SUFFIXES, Notes, Place, wording

from ..episodes import Episode, digest
from .dialogues import settle
from .drafts import Draft, read_drafts
from .speakers import find_bots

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


def read_folds(
    path: Path, knowledge: Path | None, bot: str | None, needed: Sequence[str], notes: Notes
) -> dict[str, list[Episode]]:
    """Reads all folds, so that a fault in any shows at once. Those in `needed` are not empty."""
    if not path.exists():
        raise InputError(f"--kgdg-data {path} does not exist. Check the path.")
    files = _files_of(path, needed) if path.is_dir() else {"all": path}
    beside = files.pop("knowledge", None)
    knowledge = knowledge or beside
    common = read_knowledge_file(knowledge, notes) if knowledge else Knowledge()
    drafts = {fold: read_drafts(file, notes) for fold, file in files.items()}
    bots = find_bots([draft for listed in drafts.values() for draft in listed], bot)
    folds: dict[str, list[Episode]] = {}
    first_seen: dict[str, Place] = {}
    for fold, listed in drafts.items():
        found = list(_episodes(listed, bots, common, notes))
        folds[fold] = [episode for _, episode in found]
        if not found:
            raise listed[0].place.error(
                "no dialogue in the file has a turn by the bot. Turns alternate from the partner, "
                "unless they name a `speaker`. In a table, they share a `dialogue_id`."
            )
        for place, episode in found:
            other = first_seen.setdefault(_fingerprint(episode), place).path
            if other != place.path:
                notes.add(place, f"the dialogue is also in {other.name}, which flatters scores.")
    folds = _split(folds["all"]) if "all" in folds else folds
    for fold in needed:
        if not folds[fold]:
            raise InputError(
                f"{path} has too few different dialogues to leave one for {fold}. "
                "Give at least 3, or a folder with train, valid and test files."
            )
    return folds


def _files_of(folder: Path, needed: Sequence[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        for part, stems in _STEMS.items():
            suffixes = _DATA_SUFFIXES + ((".txt", ".md") if part == "knowledge" else ())
            matches = file.stem.lower() in stems and file.suffix.lower() in suffixes
            if matches and files.setdefault(part, file) != file:
                raise InputError(f"{folder} has both {files[part].name} and {file.name}. Keep one.")
    for fold in needed:
        if fold not in files:
            raise InputError(
                f"{folder} has no {fold} file. Add {fold}.jsonl, .json, .csv or .tsv, "
                "or give --kgdg-data one file to split."
            )
    return {part: files[part] for part in _STEMS if part in files}


def _episodes(
    drafts: Sequence[Draft], bots: set[str], common: Knowledge, notes: Notes
) -> Iterator[tuple[Place, Episode]]:
    uses: Counter[str] = Counter()
    for draft in drafts:
        episode = Episode("", settle(draft, bots, common, notes))
        if episode.replies():
            name = draft.id or _fingerprint(episode)[:12]
            uses[name] += 1
            name += f"#{uses[name]}" if uses[name] > 1 else ""
            yield draft.place, Episode(name, episode.turns, draft.topic, common_pool=common.pieces)


def _fingerprint(episode: Episode) -> str:
    return digest("\n".join(wording(turn.text) for turn in episode.turns))


def _split(episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    """A dialogue's words decide its fold, so adding or moving others never changes it."""
    prints = [_fingerprint(episode) for episode in episodes]
    fold_of = {p: _BY_LAST_DIGIT[int(p, 16) % 10] for p in sorted(prints)}
    # A small file may leave a fold empty, which then takes a dialogue from another.
    for fold in FOLDS:
        sizes = Counter(fold_of.values())
        if not sizes[fold]:
            spare = (
                p for p, f in fold_of.items() if sizes[f] > 1 or f in FOLDS[FOLDS.index(fold) :]
            )
            if taken := max(spare, key=lambda p: sizes[fold_of[p]], default=None):
                fold_of[taken] = fold
    pairs = list(zip(episodes, prints, strict=True))
    return {fold: [episode for episode, p in pairs if fold_of[p] == fold] for fold in FOLDS}
