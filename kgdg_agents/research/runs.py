"""Reads systems' replies: folders of `kgdg reproduce`, world logs, and JSON Lines by example id."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kgdg_agents.agents.host.answers import REPLY_FIELDS, with_reply
from kgdg_agents.agents.host.world_logs import logged_turns
from kgdg_agents.agents.messages import clean, read_evidence
from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, as_text, is_blank
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.text import Notes, Place, read_text
from kgdg_agents.metrics.scorer import Answer
from kgdg_agents.metrics.statistics import ReferenceLoss
from kgdg_agents.research.papers import TEACHER_FLAGS
from kgdg_agents.research.steps import Step, steps_in

_RECORD = Schema(
    example_id="id",
    text="reply response prediction output",
    **dict.fromkeys(("evidence", "ranking", "text_candidates", "declined", "seconds"), ""),
)
# How the names start of what only a log's own record can tell, whatever its model was trained with.
_OF_THE_COMMAND = (
    *TEACHER_FLAGS,
    *("task", "datatype", "eval_dialogues", "knowledge_in_text", "kept_out", "score_seen"),
    *("precision", "checker", "trained"),
)


@dataclass(frozen=True)
class Case:
    """An example, apart from any system's reply to it."""

    dialogue: str
    context: Context
    answer: Answer
    # A smaller test set that has it too, or empty.
    subset: str = ""


@dataclass(frozen=True)
class SystemReply:
    text: str | None
    evidence: Sequence[Piece] | None = None
    loss: ReferenceLoss | None = None
    seconds: float | None = None
    # All that is scored of it, as a ParlAI message has it.
    fields: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, reply: Mapping[str, Any], loss: ReferenceLoss | None = None) -> "SystemReply":
        text, seconds = reply.get("text"), reply.get("seconds")
        return cls(
            text if isinstance(text, str) else None,
            read_evidence(reply),
            loss,
            seconds if isinstance(seconds, int | float) else None,
            {name: reply[name] for name in REPLY_FIELDS if name in reply},
        )


@dataclass(frozen=True)
class Run:
    label: str
    path: Path
    replies: Mapping[str, SystemReply]
    # Empty for a file of replies alone.
    cases: Mapping[str, Case] = field(default_factory=dict)
    # ParlAI's options, as far as they are on record.
    options: Mapping[str, Any] = field(default_factory=dict)
    step: Step | None = None
    training: Step | None = None

    @property
    def seed(self) -> int | None:
        return self.step.seed if self.step else None


def split_name(argument: str) -> tuple[str, Path]:
    """From PATH or NAME=PATH."""
    name, _, rest = argument.partition("=")
    if rest and not Path(argument).exists():
        return name, Path(rest).expanduser()
    return "", Path(argument).expanduser()


def named(step: Step, name: str) -> Step:
    """Floors are the same in every folder, so they keep their labels."""
    is_renamed = name and step.experiment != "floors"
    return replace(step, label=f"{name}: {step.label}") if is_renamed else step


def read_runs(arguments: Sequence[str], notes: Notes) -> Iterator[Run]:
    given = [split_name(argument) for argument in arguments]
    stems = Counter(path.stem for _, path in given)
    seen: set[Path] = set()
    for name, path in given:
        if path.is_dir():
            runs = _in_folder(name, path, notes)
        else:
            label = name or (path.stem if stems[path.stem] == 1 else str(path.with_suffix("")))
            runs = iter([_from_file(label, path, notes)])
        for run in runs:
            if run.path.resolve() in seen:
                raise InputError(f"{run.path} is given twice. Give it once.")
            seen.add(run.path.resolve())
            yield run


def _in_folder(name: str, folder: Path, notes: Notes) -> Iterator[Run]:
    steps = steps_in(folder)
    trainings = {step.folder: step for step in steps if step.kind == "train"}
    finished = [step for step in steps if step.kind == "replies" and step.is_done()]
    if not any(step.kind != "train" and step.is_done() for step in steps):
        raise InputError(
            f"{folder} holds no finished run of `kgdg reproduce`. Run that first, or name the "
            "world logs themselves."
        )
    for step in steps:
        if step.kind != "train" and not step.is_done():
            notes.add(Place(step.file("")), "not finished, so it is left out.")
    for step in finished:
        model_file = step.folder / "model" if step.folder in trainings else None
        run = _from_log(named(step, name).label, step.file(".jsonl"), model_file)
        yield replace(run, step=step, training=trainings.get(step.folder))


def _from_file(label: str, path: Path, notes: Notes) -> Run:
    _, first = next(json_values(path, "file of replies"))
    if isinstance(first, dict) and "dialog" in first:
        if not path.with_suffix(".metadata").exists():
            notes.add(Place(path), "it has no .metadata file, so its task and mode are not known.")
        return _from_log(label, path, None)
    replies: dict[str, SystemReply] = {}
    for place, record in json_values(path, "file of replies"):
        layout = _RECORD.layout(list(record), place, notes) if isinstance(record, dict) else {}
        fields = {name: list(record.values())[index] for name, index in layout.items()}
        if is_blank(fields.get("example_id")) or fields.get("text") is None:
            raise place.error(
                'this is neither a world log nor a reply. Write {"example_id": "...", '
                '"text": "..."}, with "" for an empty reply.'
            )
        name = as_text(fields["example_id"], place.at("example_id"))
        if name in replies:
            raise place.error(f"{name} has a reply already. Give each seed a file of its own.")
        fields["text"] = as_text(fields["text"], place.at("text"))
        try:
            replies[name] = SystemReply.of(fields)
        except InputError as error:
            raise place.at("evidence").error(str(error)) from error
    return Run(label, path, replies)


def _from_log(label: str, path: Path, model_file: Path | None) -> Run:
    replies: dict[str, SystemReply] = {}
    cases: dict[str, Case] = {}
    repeats = Counter[str]()
    for turn in logged_turns(path):
        answer, name = turn.answer, turn.example_id
        if name is None:  # A stock teacher's turn is known by all that was said up to its end.
            said = [*(said.text for said in turn.context.turns), clean(answer.references[0])]
            name = hashlib.sha256(json.dumps(said).encode()).hexdigest()[:12]
            repeats[name] += 1
            name, dialogue = f"{name}#{repeats[name]}", str(turn.episode)
        else:
            dialogue = name.rpartition("/")[0] or str(turn.episode)
        if name in replies:
            raise turn.place.error(f"{name} has a reply already. Give each run a log of its own.")
        replies[name] = SystemReply.of(turn.reply, answer.loss)
        unanswered = replace(with_reply(answer, {}), loss=None)
        cases[name] = Case(dialogue, turn.context, unanswered, turn.subset)
    return Run(label, path, replies, cases, logged_options(path, model_file))


def logged_options(log: Path, model_file: Path | None = None) -> dict[str, Any]:
    """ParlAI records a command's defaults, and not the saved model's values that replaced them."""
    recorded = _json_object(log.with_suffix(".metadata")).get("opt") or {}
    if not recorded.get("model_file"):
        return recorded
    saved = _json_object(Path(f"{model_file or recorded['model_file']}.opt"))
    of_model = {name: v for name, v in saved.items() if not name.startswith(_OF_THE_COMMAND)}
    of_command = {name: v for name, v in recorded.items() if name.startswith(_OF_THE_COMMAND)}
    return of_model | recorded.get("override", {}) | of_command


def _json_object(path: Path) -> dict[str, Any]:
    with suppress(ValueError):  # A log may travel without its companions.
        if isinstance(value := json.loads(read_text(path, "record")), dict):
            return value
    return {}
