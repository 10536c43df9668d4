"""Reads runs. A run is one model's replies: from a folder, a world log, or JSON Lines by id."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any

from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from kgdg_agents.agents.host.answers import REPLY_FIELDS, with_reply
from kgdg_agents.agents.host.sampling import messages_of
from kgdg_agents.agents.host.world_logs import LoggedTurn, logged_turns, turns_of
from kgdg_agents.agents.messages import clean, read_evidence
from kgdg_agents.dialogue import Context, Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.fields import Schema, as_text, is_blank
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.text import Notes, Place, read_text
from kgdg_agents.metrics.scorer import Answer
from kgdg_agents.metrics.statistics import ReferenceLoss
from kgdg_agents.research.experiments import TEACHER_FLAGS, Options, as_flags
from kgdg_agents.research.jobs import JobStep, read_record, steps_in

_RECORD = Schema(
    example_id="id",
    text="reply response prediction output",
    **dict.fromkeys(("evidence", "ranking", "text_candidates", "declined", "seconds"), ""),
    reference_loss="",
)
PACKED_FORMAT = 1
_OF_THE_TEACHER = (*TEACHER_FLAGS, "task", "datatype", "eval_dialogues", "knowledge_in_text")
# Prefixes of the options that come from a log's own record, never from its model's saved flags.
_OF_THE_COMMAND = (*_OF_THE_TEACHER, "kept_out", "score_seen", "precision", "checker", "trained")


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
    step: JobStep | None = None
    training: JobStep | None = None

    @property
    def seed(self) -> int | None:
        return self.step.seed if self.step else None


def split_name(argument: str) -> tuple[str, Path]:
    """From PATH or NAME=PATH."""
    name, _, rest = argument.partition("=")
    if rest and not Path(argument).exists():
        return name, Path(rest).expanduser()
    return "", Path(argument).expanduser()


def named(step: JobStep, name: str) -> JobStep:
    """Floors are the same in every folder, so they keep their labels."""
    is_renamed = name and step.experiment != "floors"
    return replace(step, label=f"{name}: {step.label}") if is_renamed else step


def read_runs(arguments: Sequence[str], notes: Notes) -> Iterator[Run]:
    given = [split_name(argument) for argument in arguments]
    stems, seen = Counter(path.stem for _, path in given), set[Path]()
    for name, path in given:
        if not path.exists():
            raise InputError(
                f"{path} does not exist. Give a folder of runs, a world log or a file of replies."
            )
        label = name or (path.stem if stems[path.stem] == 1 else str(path.parent / path.stem))
        runs = (
            runs_in_folder(name, path, notes) if path.is_dir() else [_in_file(label, path, notes)]
        )
        for run in runs:
            if run.path.resolve() in seen:
                raise InputError(f"{run.path} is given twice. Give it once.")
            seen.add(run.path.resolve())
            yield run


def runs_in_folder(name: str, folder: Path, notes: Notes) -> Iterator[Run]:
    steps = steps_in(folder)
    trainings = {step.folder: step for step in steps if step.kind == "train"}
    if not any(step.kind != "train" and step.is_done() for step in steps):
        raise InputError(
            f"{folder} is not a folder with a finished run of `kgdg reproduce`. Check the path, "
            "or run that first. `kgdg report` also takes world logs, each by its own path."
        )
    for step in steps:
        if step.kind != "train" and not step.is_done():
            notes.add(Place(step.file("")), "not finished, so it is left out.")
        elif step.kind == "replies":
            model_file = step.folder / "model" if step.folder in trainings else None
            label, log = named(step, name).label, step.file(".jsonl")
            run = _from_log(label, log, model_file) if _is_log(log) else _packed(label, log, notes)
            yield replace(run, step=step, training=trainings.get(step.folder))


def _is_log(path: Path) -> bool:
    _, first = next(json_values(path, "file of replies"))
    return isinstance(first, dict) and "dialog" in first


def _in_file(label: str, path: Path, notes: Notes) -> Run:
    if _is_log(path):
        if not path.with_suffix(".metadata").exists():
            notes.add(Place(path), "it has no .metadata file, so its task and mode are not known.")
        return _from_log(label, path, None)
    replies: dict[str, SystemReply] = {}
    for place, record in json_values(path, "file of replies"):
        layout = _RECORD.layout(list(record), place, notes) if isinstance(record, dict) else {}
        fields = {name: list(record.values())[index] for name, index in layout.items()}
        loss = _reference_loss(fields.get("reference_loss"), place.at("reference_loss"))
        if is_blank(fields.get("example_id")) or (fields.get("text") is None and not loss):
            raise place.error(
                'this is neither a world log nor a reply. Write {"example_id": "...", '
                '"text": "..."}, with "" for an empty reply.'
            )
        name = as_text(fields["example_id"], place.at("example_id"))
        if name in replies:
            raise place.error(f"{name} has a reply already. Give each seed a file of its own.")
        if fields.get("text") is not None:
            fields["text"] = as_text(fields["text"], place.at("text"))
        try:
            replies[name] = SystemReply.of(fields, loss)
        except InputError as error:
            raise place.at("evidence").error(str(error)) from error
    return Run(label, path, replies)


def _reference_loss(given: object, place: Place) -> ReferenceLoss | None:
    match given:
        case None:
            return None
        case [float(total) | int(total), int(tokens), bool(is_cut)] if (
            0 <= total < inf and tokens > 0
        ):
            return ReferenceLoss(total, tokens, is_cut)
    raise place.error(
        f"{given!r:.80} is no loss. Give the summed loss in nats, the number of tokens, and "
        "whether the reference was cut, as in [41.7, 13, false]."
    )


def _packed(label: str, path: Path, notes: Notes) -> Run:
    """A run of `kgdg pack`. Its examples come from the corpus."""
    record = path.with_suffix(".json")
    options = read_record(record, "record of a packed run", PACKED_FORMAT).get("options")
    if not isinstance(options, dict):
        raise Place(record).error("it has no `options`. Restore the file that `kgdg pack` wrote.")
    replies = _in_file(label, path, notes).replies
    cases = _from_turns(label, path, _served_turns(corpus_flags(options, record), record)).cases
    # A model is not scored on the dialogues that it has seen.
    missing = set() if options.get("kept_out") else cases.keys() - replies.keys()
    if odd := missing | (replies.keys() - cases.keys()):
        raise Place(path).error(
            f"{len(odd):,} examples, such as {min(odd)}, are only here or only in your copy of "
            f"{options['task']}. Restore this file, or download the corpus again."
        )
    return Run(label, path, replies, {name: cases[name] for name in replies}, options)


def _served_turns(flags: list[str], source: Path) -> Iterator[LoggedTurn]:
    """The turns that a log of one of our teachers would hold, without replies."""
    (teacher,) = create_task_agent_from_taskname(ParlaiParser(True, False).parse_args(flags))
    episodes = (messages_of(teacher, index) for index in range(teacher.num_episodes()))
    dialogs = ([[dict(message), {}] for message in each] for each in episodes)
    return turns_of((Place(source), {"dialog": dialog}) for dialog in dialogs)


def corpus_flags(options: Options, path: Path) -> list[str]:
    """Only for our public corpora, since any other task's name could import code or read a file."""
    task = str(options.get("task"))
    if not re.fullmatch(r"kgdg:(?!file$)\w+", task) or options.get("corpus_path"):
        raise Place(path).error(
            f"a packed run takes its examples from a corpus that kgdg downloads, which -t {task} "
            "is not. Share the world logs themselves."
        )
    own = {n: v for n, v in options.items() if n.startswith(_OF_THE_TEACHER) and v is not None}
    own.pop("kgdg_split_of", None)
    return as_flags(own)


def _from_log(label: str, path: Path, model_file: Path | None) -> Run:
    run = _from_turns(label, path, logged_turns(path))
    return replace(run, options=logged_options(path, model_file))


def _from_turns(label: str, path: Path, turns: Iterable[LoggedTurn]) -> Run:
    replies: dict[str, SystemReply] = {}
    cases: dict[str, Case] = {}
    repeats = Counter[str]()
    for turn in turns:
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
    return Run(label, path, replies, cases)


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
