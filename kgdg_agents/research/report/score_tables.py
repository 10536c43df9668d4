"""The further tables of scores: over seeds, by training size, and searched."""

from collections.abc import Sequence
from statistics import geometric_mean, stdev

from kgdg_agents.research.contests import System
from kgdg_agents.research.report.scoreboard import Scoreboard
from kgdg_agents.research.report.scores import COLUMNS
from kgdg_agents.research.tables import Cell, Estimate, Table


def on_all_data(board: Scoreboard) -> list[System]:
    apart = ("floors", "search", "low-resource")
    return [system for system in board.systems if system.experiment not in apart]


def on_the_curve(board: Scoreboard) -> list[System]:
    """With the ends of the curves, which are trained on all the data."""
    labels = [system.label for system in board.of("low-resource")]
    systems = [system for system in board.systems if system.label in labels]
    return sorted(systems, key=lambda system: (-system.train_fraction, labels.index(system.label)))


def seed_table(board: Scoreboard, keys: Sequence[str]) -> Table:
    systems = [system for system in board.systems if len(system.runs) > 1]
    keys = _measured(board, systems, keys)
    groups = []
    for system in systems:
        label = system.title
        rows: list[list[Cell]] = [
            [label, run.path.name if run.seed is None else str(run.seed)] for run in system.runs
        ]
        rows.append([label, "Standard deviation"])
        for key in keys:
            values = board.by_seed(system, key) if board.has(system, key) else []
            cells = [Estimate(value, COLUMNS[key].digits + 1) for value in values]
            cells += [Estimate(stdev(values), COLUMNS[key].digits + 1)] if values else []
            for index, row in enumerate(rows):
                row.append(cells[index] if cells else "")
        groups.append(rows)
    title = f"Spread over seeds: {board.contest.name}"
    return Table(title, ["System", "Seed", *_titles(keys)], groups)


def low_resource_table(board: Scoreboard, keys: Sequence[str]) -> Table:
    systems = on_the_curve(board)
    keys = _measured(board, systems, keys)
    groups: dict[str, list[list[Cell]]] = {}
    for system in systems:
        label, *cells = _row(board, system, keys)
        updates = system.options.get("max_train_steps", -1)
        budget = str(updates) if updates > 0 else "by validation"
        groups.setdefault(system.share, []).append([label, system.share, budget, *cells])
    header = ["System", "Training data", "Updates", "Seeds", *_titles(keys)]
    note = "Where the updates differ too, compare systems within a share, and not across shares."
    return Table(f"Less training data: {board.contest.name}", header, [*groups.values()], [note])


def search_table(board: Scoreboard, data: str) -> Table:
    trials = by_perplexity(board)
    keys = _measured(board, trials, ["ppl", "knowledge_acc"])
    note = "Best first. Flags that a row does not name keep the preset's values."
    rows = [_row(board, trial, keys) for trial in trials]
    title = f"Search: {board.contest.name}"
    return Table(title, ["Flags", "Seeds", *_titles(keys)], [rows], [data, note])


def by_perplexity(board: Scoreboard) -> list[System]:
    trials = [trial for trial in board.of("search") if board.has(trial, "ppl")]
    return sorted(trials, key=lambda trial: geometric_mean(board.by_seed(trial, "ppl")))


def _measured(board: Scoreboard, systems: Sequence[System], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if any(board.has(system, key) for system in systems)]


def _titles(keys: Sequence[str]) -> list[str]:
    return [COLUMNS[key].title for key in keys]


def _row(board: Scoreboard, system: System, keys: Sequence[str]) -> list[Cell]:
    seeds = "" if system.experiment == "floors" else str(len(system.runs))
    return [system.label, seeds, *(board.estimate(system, key) or "" for key in keys)]
