"""The table of our scores beside the papers'. A column holds one definition of its metric."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgdg_agents.agents.host.presets import project_file
from kgdg_agents.research.contests import System
from kgdg_agents.research.papers import PAPERS
from kgdg_agents.research.report import provenance
from kgdg_agents.research.report.score_tables import on_all_data
from kgdg_agents.research.report.scoreboard import Scoreboard
from kgdg_agents.research.report.scores import COLUMNS
from kgdg_agents.research.tables import Cell, Estimate, Table

_UNITS = (
    "Shares are percentages. Brackets hold 95% bootstrap intervals over dialogues, which leave out "
    "the noise of training. Dist and Entropy have none, and change with the number of turns."
)
_PERPLEXITIES = (
    "Perplexity is pooled over tokens. Mean perplexity is the mean of each reply's, cut at 64 "
    "tokens, as KAT-TSLF has it."
)
_NOT_THE_SAME = (
    "Quoted rows are on the papers' own examples, which are not exactly those of our rows even "
    "where the splits have one name. They are tested against nothing."
)
_TRAINING = ("Turns trained", "Updates", "Epochs")
# The papers' other definitions. Each gets a column of its own, after that of our nearest key.
_OTHER_DEFINITIONS = {
    "ppl": ("mean_ppl", COLUMNS["mean_ppl"].title),
    "meteor": ("meteor_1.5", "METEOR 1.5"),
    "corpus_bleu_4": ("bleu", "BLEU, order not stated"),
}
_STOCK_TASKS = {"wizard_of_wikipedia": "wow", "convai2": "personachat"}

Quoted = Mapping[str, Any]


@dataclass(frozen=True)
class _Column:
    key: str
    title: str
    # None: all of them.
    systems: Sequence[System] | None = None
    takes_quoted: bool = True


def main_table(board: Scoreboard, keys: Sequence[str], data: str) -> Table:
    systems, floors, sources = on_all_data(board), board.of("floors"), list(_quoted(board))
    quoted_keys = {key for source in sources for row in source["rows"].values() for key in row}
    columns = _columns(board, [*systems, *floors], keys, quoted_keys)
    is_told = any(any(provenance.training_of(system)) for system in systems)
    training = _TRAINING if is_told else ()
    split = provenance.split_of(board.contest)

    def ours(system: System) -> list[Cell]:
        how: list[Cell] = [*provenance.training_of(system)[: len(training)], str(len(system.runs))]
        how = [""] * len(how) if system in floors else how
        figures = [
            (column.systems is None or system in column.systems)
            and board.estimate(system, column.key)
            for column in columns
        ]
        pool = provenance.pool_of(system)
        return [system.label, split, pool, *how, *(figure or "" for figure in figures)]

    def theirs(label: str, row: Quoted) -> list[Cell]:
        figures = [_as_printed(row.get(c.key) if c.takes_quoted else None) for c in columns]
        return [f"{label} (quoted)", row["split"], row["pool"], *[""] * len(training), "", *figures]

    groups = [list(map(ours, systems)), list(map(ours, floors))]
    notes = [data, _UNITS, *[_PERPLEXITIES] * any(c.key == "mean_ppl" for c in columns)]
    for source in sources:
        groups.append([theirs(label, source | row) for label, row in source["rows"].items()])
        notes.append(f"Quoted from {source['data']}. {source['note']}")
    header = ["System", "Split", "Pool", *training, "Seeds", *(c.title for c in columns)]
    notes += [_NOT_THE_SAME] * bool(sources)
    return Table(f"Scores: {board.contest.name}", header, groups, notes)


def _quoted(board: Scoreboard) -> Iterator[dict[str, Any]]:
    """The papers' tables of this task. They are of test sets, and stand beside no other."""
    options = board.contest.source.options
    if not str(options.get("datatype", "test")).startswith("test"):
        return
    task = provenance.task_of(options)
    reproduced = {system.paper for system in board.systems}
    for paper in [paper for paper in PAPERS if paper in reproduced] or PAPERS:
        for source in json.loads(project_file(paper, "quoted.json").read_text(encoding="utf-8")):
            if source["task"] in (task, f"kgdg:{_STOCK_TASKS.get(task, task)}"):
                yield source


def _columns(
    board: Scoreboard, systems: Sequence[System], keys: Sequence[str], quoted_keys: set[str]
) -> list[_Column]:
    measured = [key for key in keys if any(board.has(system, key) for system in systems)]
    columns = []
    for key in measured:
        if key == "ppl":
            columns += _by_cut([system for system in systems if board.has(system, key)])
        else:
            columns.append(_Column(key, COLUMNS[key].title))
        other, title = _OTHER_DEFINITIONS.get(key, ("", ""))
        if other in quoted_keys and other not in measured:
            columns.append(_Column(other, title))
    return columns


def _by_cut(systems: Sequence[System]) -> list[_Column]:
    """Pooled perplexities share a column only if their references were cut at the same length."""
    groups: dict[int, list[System]] = {}
    for system in systems:
        losses = (given.loss for given in system.runs[0].replies.values())
        cut = max((loss.tokens for loss in losses if loss and loss.is_cut), default=0)
        groups.setdefault(cut, []).append(system)
    title = COLUMNS["ppl"].title
    if len(groups) == 1:
        return [_Column("ppl", title)]
    # The papers state no cut for it, so theirs go with the longest.
    cuts = sorted(groups, key=lambda cut: cut or float("inf"))
    return [
        _Column("ppl", title + f", cut at {cut}" * bool(cut), groups[cut], cut == cuts[-1])
        for cut in cuts
    ]


def _as_printed(figure: str | None) -> Cell:
    return Estimate(float(figure), len(figure.partition(".")[2])) if figure else ""
