"""Sorts runs into systems and comparison groups.

A system is the runs that differ in their seed alone, and a comparison group is the systems that
answered the same examples.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from kgdg_agents.agents.messages import clean
from kgdg_agents.errors import InputError
from kgdg_agents.research.runs import Case, Run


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
            first, second = self.source.path, run.path
            return "; ".join(
                f"{lacks} lacks {len(only):,} that {has} has, such as {min(only)}"
                for has, lacks, only in [
                    (first, second, ours - theirs),
                    (second, first, theirs - ours),
                ]
                if only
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
                f"{others[0].path} has no references. Add a folder of runs on the same examples, "
                "or a world log of them: "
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
            f"These runs answered different examples: {mismatch}. Give both a reply to each "
            "example. In ParlAI, use the same task, teacher flags and -dt, and for a subset "
            "--eval-dialogues, as the turns that -ne takes depend on -bs."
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
