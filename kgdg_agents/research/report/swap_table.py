"""The table of what happens when a module's output is swapped for another turn's."""

from collections.abc import Sequence
from typing import Any

from kgdg_agents.files.json_values import json_values
from kgdg_agents.research.steps import Step
from kgdg_agents.research.tables import Cell, Estimate, Table

FORMAT = 1
# Each measure's title, scale and digits, and the sign of a change for the worse.
_MEASURES = {
    "f1": ("F1", 100, 1, -1),
    "knowledge_acc": ("Selection", 100, 1, -1),
    "ppl": ("Perplexity", 1, 2, 1),
    "gate_auc": ("AUC against marks", 1, 3, -1),
}
_HEADER = ("System", "Module", "Measure", "Own output", "Change when swapped", "p", "Verdict")
_NOTE = (
    "Each module's output is swapped for that of a turn from another dialogue. Brackets hold 95% "
    "intervals over dialogues, and p is from a paired permutation test. A module's verdict rests "
    "on its first measure. A module that is read need not beat a model without it."
)
_LEVEL = 0.05


def swap_table(steps: Sequence[Step]) -> Table:
    groups, notes = [], [_NOTE]
    for step in steps:
        place, record = next(json_values(step.file(".json"), "record of swaps"))
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise place.error("this kgdg-agents cannot read its format. Upgrade, or remove it.")
        label = step.label + (f", seed {step.seed}" if step.seed is not None else "")
        modules = [result["module"] for result in record["results"]]
        groups.append(
            [
                [label, *_cells(result, modules.index(result["module"]) == row)]
                for row, result in enumerate(record["results"])
            ]
        )
        notes.append(f"On {record['turns']:,} {record['datatype']} turns of {record['task']}.")
    return Table("Swapped outputs", _HEADER, groups, list(dict.fromkeys(notes)))


def _cells(result: dict[str, Any], has_verdict: bool) -> list[Cell]:
    title, scale, digits, worse = _MEASURES[result["measure"]]

    def estimate(value: float, bounds: Sequence[float] | None, is_signed: bool) -> Estimate:
        scaled = (scale * bounds[0], scale * bounds[1]) if bounds else None
        return Estimate(scale * value, digits, scaled, is_signed)

    change = result["swapped"] - result["own"]
    verdict = "Worse when swapped" if change * worse > 0 else "Better when swapped"
    return [
        result["module"],
        title,
        estimate(result["own"], result["own_interval"], False),
        estimate(change, result["interval"], True),
        Estimate(result["p"], 4),
        (verdict if result["p"] < _LEVEL else "No difference") * has_verdict,
    ]
