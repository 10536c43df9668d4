"""Puts a report together from runs, draws the two papers' figures, and writes its files."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from kgdg_agents.agents.host.presets import PROJECTS
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes, Place
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.research import report_tables
from kgdg_agents.research.experiments import SWAPS, load_project
from kgdg_agents.research.jobs import JobStep, read_record, steps_in
from kgdg_agents.research.runs import named, read_runs, split_name
from kgdg_agents.research.scores import COLUMNS, Scoreboard, scoreboards
from kgdg_agents.research.swaps import swap_table
from kgdg_agents.research.systems import ComparisonGroup, System, comparison_groups
from kgdg_agents.research.tables import Cell, Estimate, Table, as_csv, as_latex, as_markdown

_USUAL_COLUMNS = (
    *("f1", "ppl", "mean_ppl", "corpus_bleu_1", "corpus_bleu_4", "rouge_l_f", "meteor"),
    *("dist_1", "dist_2", "knowledge_acc", "grounding", "copy_rate"),
    *("hits@1", "decline_precision", "decline_recall"),
)
_TURNS_SHOWN = 3
_DECLINES = "A system that declines in words of its own, with no `declined` field, gets no credit."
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


@dataclass
class Report:
    parts: list[Table | Drawing] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    @property
    def tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]


def build_report(
    arguments: Sequence[str],
    scorer: Scorer,
    baseline: str | None = None,
    keys: Sequence[str] = (),
    samples: int = 0,
) -> Report:
    report = Report()
    groups = comparison_groups(read_runs(arguments, report.notes))
    systems = [system for group in groups for system in group.systems]
    labels = dict.fromkeys(system.label for system in systems if system.is_on_all_data)
    if baseline is not None and baseline not in labels:
        raise InputError(
            f"--baseline {baseline} names no system. Give one of: {'; '.join(labels)}."
        )
    own_work = {
        f"{system.label}: {warning}": Place(system.runs[0].path)
        for system in systems
        if (warning := scorer.learned.marks_own_work(system.options))
    }
    for warning, place in own_work.items():
        report.notes.add(place, warning)
    papers = dict.fromkeys(system.paper for system in systems if system.paper in PROJECTS)
    of_papers = [key for paper in papers for key in load_project(paper).columns]
    keys = list(dict.fromkeys(keys or of_papers or _USUAL_COLUMNS))
    scorer = replace(scorer, meteor=scorer.meteor and "meteor" in keys)  # It is the slowest.
    for group in groups:
        caveats = list(own_work)
        if any(case.answer.answerable is False for case in group.cases.values()):
            caveats.append(_DECLINES)
        for board in scoreboards(group, scorer):
            data = report_tables.describe_data(board.group, scorer.signature())
            report.parts += _parts(board, keys, " ".join([data, *caveats]), baseline)
    folders = [(name, path) for name, path in map(split_name, arguments) if path.is_dir()]
    steps = [named(step, name) for name, folder in folders for step in steps_in(folder)]
    if looked := [step for step in steps if step.experiment == "attention" and step.is_done()]:
        report.parts += [_attention_map(looked), _attention_table(looked)]
    report.parts.append(swap_table([s for s in steps if s.kind == SWAPS.script and s.is_done()]))
    if groups:
        report.parts += [report_tables.settings_table(groups), report_tables.prompt_table(systems)]
        report.samples = _samples(groups[0], samples)
    report.parts = [part for part in report.parts if isinstance(part, Drawing) or part.rows]
    return report


def _parts(
    board: Scoreboard, keys: Sequence[str], data: str, baseline: str | None
) -> list[Table | Drawing]:
    tests = list(report_tables.significance_tables(board, baseline))
    if board.of("search"):
        return [report_tables.search_table(board, data), *tests]
    parts: list[Table | Drawing] = [report_tables.main_table(board, keys, data)]
    parts.append(report_tables.seed_table(board, keys))
    if board.of("low-resource"):
        parts += [_low_resource_curve(board), report_tables.low_resource_table(board, keys)]
    return [*parts, *tests]


def _samples(group: ComparisonGroup, count: int) -> list[dict[str, Any]]:
    systems = [s for s in group.systems if s.experiment != "floors" and s.is_on_all_data]
    samples = []
    for name in group.shuffled_ids()[:count]:
        case = group.cases[name]
        replies = [(system.label, system.runs[0].replies[name]) for system in systems]
        if written := [(label, given) for label, given in replies if given.text is not None]:
            turns = case.context.turns[-_TURNS_SHOWN:]
            samples.append({"id": name, "case": case, "turns": turns, "replies": written})
    return samples


def _low_resource_curve(board: Scoreboard) -> Drawing:
    systems = report_tables.on_the_curve(board)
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
            shares = [system.train_fraction * shift for system in points]
            found = [estimate for system in points if (estimate := board.estimate(system, key))]
            marker = _MARKERS[index % len(_MARKERS)]
            (line,) = axes.plot(
                shares, [e.value for e in found], marker=marker, label=_plain(label)
            )
            lows, highs = zip(*(e.interval or (e.value, e.value) for e in found), strict=True)
            axes.vlines(shares, lows, highs, color=line.get_color(), alpha=0.5)
        axes.set(xscale="log", xlabel="Share of the training dialogues", title=COLUMNS[key].title)
        ticks = {system.train_fraction: system.share for system in systems}
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    name = "-".join(["low-resource", *board.group.name.replace(",", "").split()])
    return Drawing(name, _CURVE_CAPTION, figure)


def _attention(step: JobStep) -> dict[str, Any]:
    return read_record(step.file(".json"), "record of attention", _ATTENTION_FORMAT)


def _attention_table(steps: Sequence[JobStep]) -> Table:
    rows: list[list[Cell]] = []
    for step in steps:
        record = _attention(step)
        shares = [Estimate(100 * record[key]) for key in ("attention_share", "position_share")]
        rows.append([step.label, str(step.seed), str(record["turns"]), *shares])
    header = ["System", "Seed", "Turns", "Attention on Y_T", "Positions in Y_T"]
    note = "Percentages: means over heads and turns, in the last layer, at a reply's last token."
    return Table("Attention on the encoder's output", header, [rows], [note])


def _attention_map(steps: Sequence[JobStep]) -> Drawing:
    """Each system's first seed: the whole input, and Y_T alone."""
    shown = {step.label: _attention(step)["shown"] for step in reversed(steps)}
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
    """Escapes dollar signs, between which Matplotlib reads text as mathematics."""
    return label.replace("$", r"\$")


def write_report(report: Report, folder: Path) -> None:
    latex = "% Needs \\usepackage{booktabs,adjustbox}\n" + "\n".join(map(as_latex, report.tables))
    contents = {
        "report.html": _page(report).encode(errors="replace"),
        "tables.md": "\n".join(map(as_markdown, report.tables)).encode(),
        "tables.tex": latex.encode(),
        "tables.csv": as_csv(report.tables).encode("utf-8-sig"),
    }
    drawings = [part for part in report.parts if isinstance(part, Drawing)]
    contents |= {f"{drawing.name}.pdf": _image(drawing, "pdf") for drawing in drawings}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"Cannot write the report in {folder}: {error.strerror}. Choose another --out."
        ) from error


def _page(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["png"] = lambda drawing: base64.b64encode(_image(drawing, "png")).decode()
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report, notes=list(report.notes))


def _image(drawing: Drawing, kind: str) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default Type 3 fonts.
        drawing.figure.savefig(buffer, format=kind, dpi=160)
    return buffer.getvalue()
