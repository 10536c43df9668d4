"""Which fold a dialogue is in: by the name that it stands under, or by its words."""

from collections.abc import Sequence

from ..episodes import FOLDS, fold_of_each
from .kin import join_families
from .logs import Log

_OTHER_NAMES = {"training": "train", "validation": "valid", "val": "valid", "dev": "valid"}


def fold_named(name: str) -> str:
    return name.lower() if name.lower() in FOLDS else _OTHER_NAMES.get(name.lower(), "")


def split(logs: Sequence[Log]) -> dict[str, list[Log]]:
    """A dialogue's words decide its fold, so adding or moving unrelated ones never changes it."""
    join_families(logs)
    fold_of = fold_of_each(log.family for log in logs)
    return {fold: [log for log in logs if fold_of[log.family] == fold] for fold in FOLDS}
