"""Says what was measured: the data, each system's settings, and what its runs cost."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from kgdg_agents.agents.flags.shared import spelled
from kgdg_agents.research.contests import Contest, System
from kgdg_agents.research.papers import TEACHER_FLAGS
from kgdg_agents.research.steps import Step
from kgdg_agents.research.tables import Cell, Estimate, Table

_DATA_FLAGS = (*TEACHER_FLAGS, "eval_dialogues", "score_seen")
_SPLIT_FLAGS = {"kgdg:cmu_dog": "cmu_dog_split", "kgdg:personachat": "personachat_edition"}
_MODEL_NAMES = ("chat_model", "backbone", "model")
_UNKNOWN = "not recorded"


def describe_data(contest: Contest, signature: str) -> str:
    options, cases = contest.source.options, contest.cases
    used = {name: value for name, value in options.items() if name.startswith(_DATA_FLAGS)}
    used.pop("kgdg_split_of", None)  # A path, which each model's evaluation sets by itself.
    flags = [spelled(name, value) for name, value in (used | _inline(options)).items() if value]
    return (
        f"Data: {' '.join([task_of(options) or _UNKNOWN, *flags])}. "
        f"Split: {split_of(contest)}; {len(cases):,} turns of "
        f"{len({case.dialogue for case in cases.values()}):,} dialogues "
        f"(fingerprint {contest.fingerprint()}). Metrics: {signature}."
    )


def task_of(options: Mapping[str, Any]) -> str:
    return ":".join(part for part in str(options.get("task") or "").split(":") if "=" not in part)


def _inline(options: Mapping[str, Any]) -> dict[str, str]:
    """The flags that are written inside `-t`, which beat the others."""
    parts = (part.partition("=") for part in str(options.get("task")).split(":"))
    return {name: value for name, is_flag, value in parts if is_flag}


def split_of(contest: Contest) -> str:
    options = {**contest.source.options, **_inline(contest.source.options)}
    fold = str(options.get("datatype", _UNKNOWN)).partition(":")[0]
    kind = options.get(_SPLIT_FLAGS.get(task_of(options), ""))
    split = f"{kind} {fold}" if kind else fold
    split = f"sample of {split}" if int(options.get("eval_dialogues") or 0) else split
    split += ", less what was trained on" * bool(options.get("kept_out"))
    return f"{contest.subset} turns of {split}" if contest.subset else split


def pool_of(system: System) -> str:
    options = {**system.options, **_inline(system.options)}
    if not (task := task_of(options)):
        return _UNKNOWN
    if str(options.get("one_passage")).lower() in ("true", "1"):
        return "one passage"
    if task == "kgdg:cmu_dog":
        return options.get("cmu_dog_pool", "section")
    personas = options.get("personachat_personas")
    return f"{personas} persona" if personas else "the task's"


def training_of(system: System) -> list[Cell]:
    """Turns, updates and epochs of the whole training set, as means over seeds."""
    records = [run.options.get("trained") or {} for run in system.runs]
    return [
        Estimate(fmean(record[name] for record in records), digits)
        if all(record.get(name) is not None for record in records)
        else ""
        for name, digits in [("turns", 0), ("updates", 0), ("epochs", 2)]
    ]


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
