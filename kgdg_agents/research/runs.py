"""Reads runs, and sorts them into systems and comparison groups.

A run is one model's replies: from a folder of `kgdg reproduce`, a world log, or JSON Lines by
example id. A system is the runs that differ in their seed alone, and a comparison group is the
systems that answered the same examples.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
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
from kgdg_agents.research.experiments import TEACHER_FLAGS
from kgdg_agents.research.jobs import JobStep, steps_in

_RECORD = Schema(
    example_id="id",
    text="reply response prediction output",
    **dict.fromkeys(("evidence", "ranking", "text_candidates", "declined", "seconds"), ""),
)
# Prefixes of the options that come from a log's own record, never from its model's saved flags.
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
        label = name or (path.stem if stems[path.stem] == 1 else str(path.parent / path.stem))
        for run in (
            _in_folder(name, path, notes) if path.is_dir() else [_in_file(label, path, notes)]
        ):
            if run.path.resolve() in seen:
                raise InputError(f"{run.path} is given twice. Give it once.")
            seen.add(run.path.resolve())
            yield run


def _in_folder(name: str, folder: Path, notes: Notes) -> Iterator[Run]:
    steps = steps_in(folder)
    trainings = {step.folder: step for step in steps if step.kind == "train"}
    if not any(step.kind != "train" and step.is_done() for step in steps):
        raise InputError(
            f"{folder} holds no finished run of `kgdg reproduce`. Run that first, or name the "
            "world logs themselves."
        )
    for step in steps:
        if step.kind != "train" and not step.is_done():
            notes.add(Place(step.file("")), "not finished, so it is left out.")
        elif step.kind == "replies":
            model_file = step.folder / "model" if step.folder in trainings else None
            run = _from_log(named(step, name).label, step.file(".jsonl"), model_file)
            yield replace(run, step=step, training=trainings.get(step.folder))


def _in_file(label: str, path: Path, notes: Notes) -> Run:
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


@dataclass(eq=False)
class System:
    label: str
    train_fraction: float
    # The name of its experiment in `kgdg reproduce`, or "floors", or empty.
    experiment: str
    runs: list[Run] = field(default_factory=list)

    @property
    def is_on_all_data(self) -> bool:
        return self.experiment != "low-resource"

    @property
    def share(self) -> str:
        return str(Fraction(self.train_fraction).limit_denominator(100_000))

    @property
    def title(self) -> str:
        return self.label + f", on {self.share}" * (self.train_fraction < 1)

    @property
    def paper(self) -> str:
        return step.paper if (step := self.runs[0].step) else ""

    @property
    def options(self) -> Mapping[str, Any]:
        return self.runs[0].options


@dataclass
class ComparisonGroup:
    name: str
    # The run whose log gives the examples.
    source: Run
    systems: list[System] = field(default_factory=list)
    # Set where this is the part of a larger group that its teacher marked.
    subset: str = ""

    @property
    def cases(self) -> Mapping[str, Case]:
        return self.source.cases

    def subsets(self) -> list["ComparisonGroup"]:
        parts = []
        for subset in sorted({case.subset for case in self.cases.values()} - {""}):
            cases = {name: case for name, case in self.cases.items() if case.subset == subset}
            source = replace(self.source, cases=cases)
            parts.append(
                ComparisonGroup(f"{self.name}, {subset} subset", source, self.systems, subset)
            )
        return parts

    def shuffled_ids(self, seed: int = 0) -> list[str]:
        """In the order of a hash, so that nobody picks the examples that are shown."""
        return sorted(self.cases, key=lambda name: _digest(f"{seed} {name}"))

    def fingerprint(self) -> str:
        cases = sorted((name, _reference(case)) for name, case in self.cases.items())
        return _digest(ascii(cases))[:10]

    def mismatch(self, run: Run) -> str:
        """Empty if the run answered exactly these examples."""
        ours, theirs = self.cases.keys(), run.replies.keys()
        if ours != theirs:
            sides = [(self.source.path, ours - theirs), (run.path, theirs - ours)]
            return "; ".join(
                f"{len(only)} only in {path}, such as {min(only)}" for path, only in sides if only
            )
        for name, case in run.cases.items():
            if _reference(case) != _reference(self.cases[name]):
                return f"{name} has one reference in {self.source.path}, and another in {run.path}"
        return ""

    def narrowed_to(self, run: Run) -> Run:
        """A model is not scored on dialogues that it has seen, so then nor are the others."""
        ours, theirs = self.cases.keys(), run.replies.keys()
        is_explained = (ours <= theirs or run.options.get("kept_out")) and (
            theirs <= ours or self.source.options.get("kept_out")
        )
        if not (is_explained and (common := ours & theirs)):
            return run
        self.source = _only(self.source, common)
        for system in self.systems:
            system.runs = [_only(each, common) for each in system.runs]
        return _only(run, common)

    def add(self, run: Run) -> None:
        if all(case.answer.pool == self.cases[n].answer.pool for n, case in run.cases.items()):
            run = replace(run, cases={})  # Pools are large, and one copy is enough.
        step, is_floor = run.step, run.options.get("model") == "kgdg_agents/floor"
        label = run.label + " (given the gold knowledge)" * _is_given_gold(run.options)
        label += " (with --score-seen)" * bool(run.options.get("score_seen"))
        fraction = step.train_fraction if step else 1.0
        for system in self.systems:
            if (system.label, system.train_fraction) == (label, fraction):
                if system.experiment != "floors":  # Two papers' folders hold the same floors.
                    _check_is_another_seed(system, run)
                    system.runs.append(run)
                return
        experiment = step.experiment if step else "floors" * is_floor
        self.systems.append(System(label, fraction, experiment, [run]))


def comparison_groups(runs: Iterable[Run]) -> list[ComparisonGroup]:
    """`kgdg reproduce` names its sets of examples. Any other run must have answered one of them."""
    groups: dict[str, ComparisonGroup] = {}
    others: list[Run] = []
    for run in runs:
        if run.step:
            _join(
                [groups.setdefault(run.step.examples, ComparisonGroup(run.step.examples, run))], run
            )
        else:
            others.append(run)
    if others and not groups:
        log = next((run for run in others if run.cases), None)
        if log is None:
            raise InputError(
                f"{others[0].path} has no references. Add a world log of the same examples: "
                "parlai eval_model -m kgdg_agents/floor -t TASK -dt test --world-logs floor.jsonl"
            )
        name = str(log.options.get("datatype", "examples")).partition(":")[0]
        groups[name] = ComparisonGroup(name, log)
    for run in others:
        _join(list(groups.values()), run)
    return list(groups.values())


def _join(groups: list[ComparisonGroup], run: Run) -> None:
    for group in groups:
        if not group.mismatch(run):
            return group.add(run)
    nearest = max(groups, key=lambda group: len(group.cases.keys() & run.replies.keys()))
    run = nearest.narrowed_to(run)
    if mismatch := nearest.mismatch(run):
        raise InputError(
            f"These runs answered different examples: {mismatch}. Evaluate both with the same "
            "task, teacher flags and -dt. For a subset use --eval-dialogues, as the turns that "
            "-ne takes depend on -bs."
        )
    nearest.add(run)


def _only(run: Run, names: set[str]) -> Run:
    return replace(
        run,
        replies={name: reply for name, reply in run.replies.items() if name in names},
        cases={name: case for name, case in run.cases.items() if name in names},
        options={**run.options, "kept_out": True},
    )


def _is_given_gold(options: Mapping[str, Any]) -> bool:
    """By our flags, or by those of the stock Wizard of Wikipedia."""
    modes = map(options.get, ("knowledge_mode", "knowledge_in_text"))
    stock = map(options.get, ("prepend_gold_knowledge", "only_checked_knowledge"))
    return "gold" in modes or any(stock)


def _check_is_another_seed(system: System, run: Run) -> None:
    for other in system.runs:
        is_same_seed = run.seed is not None and run.seed == other.seed
        if is_same_seed or _recipe(run) != _recipe(other):
            raise InputError(
                f"{other.path} and {run.path} are both called {system.label}, but are not two "
                "seeds of one command. Tell them apart as NAME=PATH."
            )


def _recipe(run: Run) -> list[set[str]]:
    commands = [step.settings for step in (run.training, run.step) if step]
    return [{flag for flag in flags if not flag.startswith("--seed ")} for flags in commands]


def _reference(case: Case) -> str:
    return clean(case.answer.references[0])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
