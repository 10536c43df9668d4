"""One command of an experiment, and the record of it that `kgdg report` reads."""

import json
import shlex
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.writing import replacing

_FORMAT = 1
SUFFIX = ".step.json"
# Stands for the step's own folder, so that a folder of runs can move.
FOLDER = "{folder}"


@dataclass(frozen=True)
class Step:
    folder: Path
    name: str
    # "train", "replies", or the script that it runs.
    kind: str
    command: list[str]
    # The file that the command writes last.
    last_file: str
    paper: str
    size: str
    experiment: str
    label: str
    # The variant's place among its paper's, by which a report orders its rows.
    rank: int
    seed: int | None
    train_fraction: float
    examples: str = ""
    # What it cost, over all tries. Unknown for a command that ran elsewhere.
    seconds: float | None = None
    peak_gb: float | None = None
    machine: str | None = None

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{suffix}"

    def is_done(self) -> bool:
        return (self.folder / self.last_file).exists()

    def arguments(self) -> list[str]:
        return [word.replace(FOLDER, str(self.folder)) for word in self.command]

    def shell(self) -> str:
        last_file = shlex.quote(str(self.folder / self.last_file))
        return f"{{ test -f {last_file} || {shlex.join(self.arguments())}; }}"

    def save(self) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "folder"}
        with replacing(self.file(SUFFIX)) as partial:
            partial.write_text(json.dumps({"format": _FORMAT, **fields}, indent=1) + "\n")

    def resumed(self) -> "Step":
        """With the costs so far. Refuses a folder that holds the work of another command."""
        if not self.file(SUFFIX).exists():
            return self
        before = read_step(self.file(SUFFIX))
        has_work = before.is_done() or (self.kind == "train" and any(self.folder.glob("model*")))
        if before.command != self.command and has_work:
            raise InputError(
                f"{self.folder} holds a run of other flags ({_difference(before, self)}). "
                "Choose another --out, or remove that folder."
            )
        if before.command != self.command:
            return self
        return replace(self, seconds=before.seconds, peak_gb=before.peak_gb, machine=before.machine)


def read_step(path: Path) -> Step:
    place, fields = next(json_values(path, "record of a run"))
    remedy = "Remove it, and run `kgdg reproduce` again."
    if not isinstance(fields, dict) or not isinstance(version := fields.pop("format", None), int):
        raise place.error(f"this is no record of a run. {remedy}")
    if version > _FORMAT:
        raise place.error(f"format {version} is newer than this kgdg-agents reads. Upgrade it.")
    try:
        return Step(path.parent, **fields)
    except TypeError as error:
        raise place.error(f"the record is damaged ({error}). {remedy}") from error


def _difference(before: Step, now: Step) -> str:
    def pairs(step: Step) -> set[str]:
        return {f"{a} {b}" for a, b in pairwise(step.command) if a.startswith("--")}

    gone, new = sorted(pairs(before) - pairs(now)), sorted(pairs(now) - pairs(before))
    return "; ".join(
        f"{when}: {' '.join(flags)}" for when, flags in [("then", gone), ("now", new)] if flags
    )
