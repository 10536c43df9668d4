"""The two papers' figures: ConDDL's low-resource curve and DcDial's heat map of attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from kgdg_agents.files.json_values import json_values
from kgdg_agents.research.contests import System
from kgdg_agents.research.report.score_tables import on_the_curve
from kgdg_agents.research.report.scoreboard import Scoreboard
from kgdg_agents.research.report.scores import COLUMNS
from kgdg_agents.research.steps import Step
from kgdg_agents.research.tables import Cell, Estimate, Table

_ATTENTION_FORMAT = 1
_CURVE_CAPTION = (
    "Scores by training size, with 95% intervals over dialogues. The table below has each "
    "point's number of updates."
)
_MARKERS = "osD^vPX"
# Neighbouring curves are moved apart by this factor, or their bars would hide each other.
_DODGE = 1.05


@dataclass(frozen=True)
class Drawing:
    name: str
    caption: str
    figure: Figure


def low_resource_curve(board: Scoreboard) -> Drawing:
    systems = on_the_curve(board)
    curves: dict[str, list[System]] = {}
    for system in systems:
        curves.setdefault(system.label, []).append(system)
    keys = [
        key for key in ("f1", "ppl", "knowledge_acc") if all(board.has(s, key) for s in systems)
    ]
    figure = Figure(figsize=(3.6 * len(keys), 3.4), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for index, (label, points) in enumerate(curves.items()):
            shift = _DODGE ** (index - (len(curves) - 1) / 2)
            places = [system.train_fraction * shift for system in points]
            found = [estimate for system in points if (estimate := board.estimate(system, key))]
            marker = _MARKERS[index % len(_MARKERS)]
            (line,) = axes.plot(
                places, [e.value for e in found], marker=marker, label=_plain(label)
            )
            lows, highs = zip(*(e.interval or (e.value, e.value) for e in found), strict=True)
            axes.vlines(places, lows, highs, color=line.get_color(), alpha=0.5)
        axes.set(xscale="log", xlabel="Share of the training dialogues", title=COLUMNS[key].title)
        ticks = {system.train_fraction: system.share for system in systems}
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    name = "-".join(["low-resource", *board.contest.name.replace(",", "").split()])
    return Drawing(name, _CURVE_CAPTION, figure)


def read_attention(step: Step) -> dict[str, Any]:
    place, record = next(json_values(step.file(".json"), "record of attention"))
    if not isinstance(record, dict) or record.get("format") != _ATTENTION_FORMAT:
        raise place.error("this kgdg-agents cannot read its format. Upgrade, or remove the file.")
    return record


def attention_table(steps: Sequence[Step]) -> Table:
    rows: list[list[Cell]] = []
    for step in steps:
        record = read_attention(step)
        shares = [Estimate(100 * record[key]) for key in ("attention_share", "position_share")]
        rows.append([step.label, str(step.seed), str(record["turns"]), *shares])
    header = ["System", "Seed", "Turns", "Attention on Y_T", "Positions in Y_T"]
    note = "Percentages: means over heads and turns, in the last layer, at a reply's last token."
    return Table("Attention on the encoder's output", header, [rows], [note])


def attention_map(steps: Sequence[Step]) -> Drawing:
    """Each system's first seed: the whole input, and Y_T alone."""
    shown = {step.label: read_attention(step)["shown"] for step in reversed(steps)}
    figure = Figure(figsize=(11, 2.5 * len(shown) + 0.3), layout="constrained")
    grid = figure.subplots(len(shown), 2, squeeze=False, width_ratios=[4, 1])
    # The first token takes most of the attention, so a linear scale would show little else.
    style = {
        "cmap": "Reds",
        "norm": PowerNorm(0.5, 0, 1),
        "aspect": "auto",
        "interpolation": "none",
    }
    for (whole, part), (label, turn) in zip(grid, reversed(shown.items()), strict=True):
        weights, edges = np.array(turn["weights"]), [0, *accumulate(turn["parts"].values())]
        image = whole.imshow(weights, **style)
        for edge in edges[1:-1]:
            whole.axvline(edge - 0.5, color="black", linewidth=0.6)
        middles = [(start + stop - 1) / 2 for start, stop in pairwise(edges)]
        whole.set_xticks(middles, list(turn["parts"]))
        whole.set(title=_plain(label), ylabel="Head")
        part.imshow(weights[:, edges[1] : edges[2]], **style)
        part.set(title="Y_T alone", xticks=[], yticks=[])
    figure.colorbar(image, ax=grid, label="Attention")
    replies = "; ".join(f"{label}: “{turn['reply']}”" for label, turn in reversed(shown.items()))
    caption = f"The last layer's attention at the last token of one reply. {replies}"
    return Drawing("attention", caption, figure)


def _plain(label: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return label.replace("$", r"\$")
