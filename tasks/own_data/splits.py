"""Which fold a dialogue is in: by the name that it stands under, or by its words.

An edit changes a dialogue's words. So a model carries a record of each file that was split for it,
and the dialogues of a later version of that file keep the folds that they had.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from kgdg_agents.agents.host.data_record import short_hash, trigrams

from ..episodes import FOLDS, fold_of_each
from .kin import join_families
from .logs import Log, words_of

_OTHER_NAMES = {"training": "train", "validation": "valid", "val": "valid", "dev": "valid"}
_TRAIN, _TEST = FOLDS.index("train"), FOLDS.index("test")
# A file under another name is taken for a version of one whose trigrams it has this share of.
_SHARE_OF_A_VERSION = 0.4
_SAMPLED_TRIGRAMS, _SAMPLED_DIALOGUES = 256, 1000


def fold_named(name: str) -> str:
    return name.lower() if name.lower() in FOLDS else _OTHER_NAMES.get(name.lower(), "")


@dataclass
class Splitter:
    # Records of earlier splits, each under a hash of itself.
    earlier: Mapping[str, Any] = field(default_factory=dict)
    # Set by `split`: its own record, and the dialogues that it kept from being held out.
    record: dict[str, Any] = field(default_factory=dict)
    untraced: int = 0

    def split(self, logs: Sequence[Log], path: Path) -> dict[str, list[Log]]:
        join_families(logs)
        hashed = fold_of_each(log.family for log in logs)
        file = short_hash(str(path.resolve()))
        keys = [(short_hash(log.fingerprint), short_hash(log.name)) for log in logs]
        known, has_lost_some = _known_folds(keys, self._versions(file, logs))
        folds: dict[str, int] = {}
        for log, fold in zip(logs, known, strict=True):
            if fold is not None:
                folds[log.family] = min(fold, folds.get(log.family, fold))
        for log in logs:
            if log.family not in folds:
                # It may be a dialogue that the model has seen, in other words.
                self.untraced += has_lost_some and hashed[log.family] != "train"
                folds[log.family] = _TRAIN if has_lost_some else FOLDS.index(hashed[log.family])
        rows = sorted((*key, folds[log.family]) for key, log in zip(keys, logs, strict=True))
        sample = heapq.nsmallest(_SAMPLED_DIALOGUES, logs, key=lambda log: log.fingerprint)
        sampled = heapq.nsmallest(_SAMPLED_TRIGRAMS, set(_trigrams(sample)))
        record = {"file": file, "trigrams": sampled, "dialogues": torch.tensor(rows)}
        self.record = {str(short_hash(repr((file, rows)))): record}
        return {
            name: [log for log in logs if folds[log.family] == n] for n, name in enumerate(FOLDS)
        }

    def _versions(self, file: int, logs: Sequence[Log]) -> list[list[int]]:
        """The dialogues of this file's earlier versions: two hashes (words, id) and a fold each."""
        wanted = {
            t for each in self.earlier.values() if each["file"] != file for t in each["trigrams"]
        }
        found = wanted.intersection(_trigrams(logs)) if wanted else set()
        return [
            row
            for each in self.earlier.values()
            if each["file"] == file
            or len(found.intersection(each["trigrams"]))
            > _SHARE_OF_A_VERSION * len(each["trigrams"])
            for row in each["dialogues"].tolist()
        ]


def _known_folds(
    keys: Sequence[tuple[int, int]], rows: Sequence[list[int]]
) -> tuple[list[int | None], bool]:
    """Each dialogue's fold by its words or else its id, and whether one that was seen is gone."""
    present = {words for words, _ in keys}
    rows = sorted(rows, key=lambda row: -row[2])  # Of two folds, the earlier holds.
    by_words = {words: fold for words, _, fold in rows}
    by_id = {name: fold for words, name, fold in rows if words not in present}
    gone = by_id.keys() - {name for _, name in keys}
    known = [by_words.get(words, by_id.get(name)) for words, name in keys]
    return known, any(by_id[name] != _TEST for name in gone)


def _trigrams(logs: Iterable[Log]) -> Iterator[int]:
    for log in logs:
        yield from trigrams(words_of(turn.text) for turn in log.turns)
