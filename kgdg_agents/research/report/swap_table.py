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
    "Each module's output is swapped for that of a turn from another dialogue. A module that does "
    "work is worse when swapped, which need not make the model better than one without it. Its "
    "verdict rests on its first measure. Selection is the share of turns with the right evidence. "
    "Brackets hold 95% intervals over dialogues, and p is from a paired permutation test."
)
# With fewer, no permutation test reaches the level.
_FEWEST_DIALOGUES = 6
_LEVEL = 0.05


def swap_table(steps: Sequence[Step]) -> Table:
    groups, notes = [], [_NOTE]
    for step in steps:
        place, record = next(json_values(step.file(".json"), "record of swaps"))
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise place.error("this kgdg-agents cannot read its format. Upgrade, or remove it.")
        label = step.label + (f", seed {step.seed}" if step.seed is not None else "")
        modules = [result["module"] for result in record["results"]]
        are_few = record.get("dialogues", _FEWEST_DIALOGUES) < _FEWEST_DIALOGUES
        otherwise = f"Only {record['dialogues']} dialogues" if are_few else "Not significant"
        groups.append(
            [
                [label, *_cells(result, modules.index(result["module"]) == row, otherwise)]
                for row, result in enumerate(record["results"])
            ]
        )
        notes.append(f"On {record['turns']:,} {record['datatype']} turns of {record['task']}.")
    return Table("Swapped outputs", _HEADER, groups, list(dict.fromkeys(notes)))


def _cells(result: dict[str, Any], has_verdict: bool, otherwise: str) -> list[Cell]:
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
        (verdict if result["p"] < _LEVEL else otherwise) * has_verdict,
    ]
