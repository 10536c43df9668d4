"""Means, vote shares and Fleiss' kappa, from raters' sheets."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from kgdg_agents.research.resampling import Tally, interval, ratio
from kgdg_agents.research.study.design import CRITERIA, Study
from kgdg_agents.research.study.sheets import Ratings
from kgdg_agents.research.tables import Cell, Estimate, Table

_MEANINGS = {
    "scores": "Mean scores, from 0 to 1.",
    "votes": "Percentages of the votes. A vote for a reply that several systems gave is shared.",
}


def fleiss_kappa(items: Sequence[Sequence[Hashable]]) -> float | None:
    """Each item has one category from each rater. None where agreement has no meaning."""
    totals = Counter(category for item in items for category in item)
    if len(totals) < 2 or (raters := len(items[0])) < 2:
        return None
    agreeing = sum(count * (count - 1) for item in items for count in Counter(item).values())
    observed = agreeing / (len(items) * raters * (raters - 1))
    by_chance = sum((count / totals.total()) ** 2 for count in totals.values())
    return (observed - by_chance) / (1 - by_chance)


def results_table(study: Study, sheets: Sequence[Ratings]) -> Table:
    criteria = CRITERIA[study.kind]
    rows: list[list[Cell]] = [
        [system, *(_estimate(study, sheets, system, criterion) for criterion in criteria)]
        for system in study.systems
    ]
    kappas = [fleiss_kappa(_categories(study, sheets, criterion)) for criterion in criteria]
    agreement: list[Cell] = [
        "undefined" if kappa is None else Estimate(kappa, 2) for kappa in kappas
    ]
    examples = len({item.example_id for item in study.items.values()})
    note = (
        f"Raters: {len(sheets)}. Examples: {examples}. {_MEANINGS[study.kind]} "
        "Brackets hold 95% bootstrap intervals over examples."
    )
    header = ["System", *(name.replace("_", " ").capitalize() for name in criteria)]
    return Table("Manual evaluation", header, [rows, [["Fleiss' kappa", *agreement]]], [note])


def _estimate(study: Study, sheets: Sequence[Ratings], system: str, criterion: str) -> Cell:
    credits: dict[str, list[float]] = {}
    for name, item in study.items.items():
        for rating in (sheet[name, criterion] for sheet in sheets if (name, criterion) in sheet):
            if study.kind == "votes":
                writers = item.choices[int(rating)].systems
                credit = 100 * (system in writers) / len(writers)
                credits.setdefault(item.example_id, []).append(credit)
            elif system in item.choices[0].systems:
                credits.setdefault(item.example_id, []).append(rating)
    if not credits:
        return ""
    tally = Tally(np.array([(sum(given), len(given)) for given in credits.values()]), ratio)
    return Estimate(tally.value(), 1 if study.kind == "votes" else 2, interval(tally))


def _categories(study: Study, sheets: Sequence[Ratings], criterion: str) -> list[list[Hashable]]:
    """A vote's category is its system, since letters change from row to row."""
    items: list[list[Hashable]] = []
    for name, item in study.items.items():
        given = [sheet[name, criterion] for sheet in sheets if (name, criterion) in sheet]
        if len(given) < len(sheets):
            continue
        if study.kind == "scores":
            items.append([*given])
        elif len(item.choices) > 1:  # With one reply on offer, raters cannot but agree.
            items.append([tuple(item.choices[int(vote)].systems) for vote in given])
    return items
