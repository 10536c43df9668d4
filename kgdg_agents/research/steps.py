"""One command of an experiment, and the record of it that `kgdg report` reads."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from kgdg_agents.errors import InputError
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.writing import replacing

_FORMAT = 2
SUFFIX = ".step.json"
# Stands for the step's own folder, so that a folder of runs can move.
FOLDER = "{folder}"
# These say where or how a command runs, and leave its result alone.
_HARMLESS = ("--datapath", "--no-cuda", "--gradient-checkpointing", "--save-every-n-secs")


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
    # What the user added to the presets.
    added_flags: list[str] = field(default_factory=list)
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
        if self.file(SUFFIX).exists() and read_step(self.file(SUFFIX)) == self:
            return  # The command that is running it may be about to write its costs.
        with replacing(self.file(SUFFIX)) as partial:
            partial.write_text(json.dumps({"format": _FORMAT, **fields}, indent=1) + "\n")

    def has_work(self) -> bool:
        """A model may have been deleted since it wrote its logs."""
        traces = ("model*", "*.jsonl") if self.kind == "train" else ()
        return self.is_done() or any(any(self.folder.glob(pattern)) for pattern in traces)

    def resumed(self) -> "Step":
        """With the costs so far. Refuses a folder that holds the work of another command."""
        if not self.file(SUFFIX).exists():
            return self
        before = read_step(self.file(SUFFIX))
        if before.has_work():
            _require_same_flags(self.folder, before.command, self.command)
        elif settings(before.command) != settings(self.command):
            return self
        return replace(self, seconds=before.seconds, peak_gb=before.peak_gb, machine=before.machine)


def settings(words: Sequence[str]) -> set[str]:
    """Each flag that bears on a result, with its value."""
    flags = re.findall(r"(?<!\S)--?[a-z]\S*(?: (?!--?[a-z])\S+)*", shlex.join(words))
    return {flag for flag in flags if flag.split()[0] not in _HARMLESS}


def _require_same_flags(folder: Path, before: Sequence[str], now: Sequence[str]) -> None:
    sides = [("then", settings(before) - settings(now)), ("now", settings(now) - settings(before))]
    if changes := [f"{when}: {' '.join(sorted(flags))}" for when, flags in sides if flags]:
        raise InputError(
            f"{folder} holds a run of other flags ({'; '.join(changes)}). "
            "Choose another --out, or remove that folder."
        )


def steps_in(folder: Path) -> list[Step]:
    paths = folder.rglob(f"*{SUFFIX}")
    # Hidden folders hold files that are half written, and trials.
    shown = (p for p in paths if not any(n[0] == "." for n in p.relative_to(folder).parent.parts))
    steps = map(read_step, shown)
    return sorted(steps, key=lambda step: (step.paper, step.rank, step.label, step.seed or 0))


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
