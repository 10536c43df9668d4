"""Says what was measured: the data, each system's settings, and what its runs cost."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from kgdg_agents.agents.flags.shared import spelled
from kgdg_agents.research.contests import Contest, System
from kgdg_agents.research.plan import TEACHER_FLAGS
from kgdg_agents.research.steps import Step
from kgdg_agents.research.tables import Cell, Estimate, Table

_DATA_FLAGS = (*TEACHER_FLAGS, "eval_dialogues")
_MODEL_NAMES = ("chat_model", "backbone", "model")
_UNKNOWN = "not recorded"


def describe_data(contest: Contest, signature: str) -> str:
    options, cases = contest.source.options, contest.cases
    typed = options.get("override") or {}
    flags = [spelled(name, value) for name, value in typed.items() if name.startswith(_DATA_FLAGS)]
    return (
        f"Data: {' '.join([options.get('task') or _UNKNOWN, *flags])}. "
        f"Split: {options.get('datatype', _UNKNOWN)}; {len(cases):,} turns of "
        f"{len({case.dialogue for case in cases.values()}):,} dialogues "
        f"(fingerprint {contest.fingerprint()}). Metrics: {signature}."
    )


def settings_table(contests: Sequence[Contest]) -> Table:
    groups = []
    for contest in contests:
        rows: list[list[Cell]] = []
        for system in (system for system in contest.systems if system.experiment != "floors"):
            options = system.options
            label = system.title
            steps = [(run.training, run.step) for run in system.runs]
            peaks = [step.peak_gb for pair in steps for step in pair if step and step.peak_gb]
            rows.append(
                [
                    label,
                    contest.name,
                    str(next(filter(None, map(options.get, _MODEL_NAMES)), "")),
                    _knowledge_mode(options),
                    str(options.get("num_samples", 1)) if options else "",
                    _decoding(options),
                    *(_minutes(column) for column in zip(*steps, strict=True)),
                    Estimate(max(peaks)) if peaks else "",
                ]
            )
        groups.append(rows)
    header = ["System", "Examples", "Model", "Knowledge", "Samples a reply", "Decoding"]
    header += ["Minutes to train", "Minutes to evaluate", "Peak GB"]
    return Table("Settings and costs", header, groups, _totals(contests))


def prompt_table(systems: Sequence[System]) -> Table:
    prompts = {s.label: s.options["prompt"] for s in systems if "chat_model" in s.options}
    rows: list[list[Cell]] = [[label, text.replace("\n", "\\n")] for label, text in prompts.items()]
    return Table("Prompts", ["System", "Prompt"], [rows])


def _knowledge_mode(options: Mapping[str, Any]) -> str:
    if (in_text := options.get("knowledge_in_text", "none")) != "none":
        return f"{in_text}, in the text"
    if "use_knowledge" in options:
        has_gate = options.get("knowledge_classifier")
        return "the document" + f", tag {options['use_knowledge']}" * bool(has_gate)
    return str(options.get("knowledge_mode", _UNKNOWN))


def _decoding(options: Mapping[str, Any]) -> str:
    if "chat_model" in options:
        return "remote" if options.get("chat_url") else f"greedy, {options.get('precision')}"
    precision = "fp32" if options.get("precision") == "auto" else options.get("precision")
    return ", ".join(filter(None, (options.get("inference"), precision)))


def _minutes(steps: Sequence[Step | None]) -> Cell:
    seconds = [step.seconds for step in steps if step and step.seconds]
    return Estimate(fmean(seconds) / 60) if seconds else ""


def _totals(contests: Sequence[Contest]) -> list[str]:
    runs = [run for contest in contests for system in contest.systems for run in system.runs]
    steps = {s.file(""): s for run in runs for s in (run.training, run.step) if s and s.seconds}
    if not steps:
        return []
    minutes = sum(step.seconds or 0 for step in steps.values()) / 60
    machines = "; ".join(sorted({str(step.machine) for step in steps.values()}))
    return [
        f"Minutes are means over seeds. The timed commands took {minutes:,.0f} in all, on: "
        f"{machines}. Memory is the process's own, without a GPU's."
    ]
