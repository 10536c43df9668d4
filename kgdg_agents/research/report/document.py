"""Puts a report together from runs, and writes its files."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context

from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes, Place
from kgdg_agents.metrics.scorer import Scorer
from kgdg_agents.research.contests import Contest, sort_into_contests
from kgdg_agents.research.papers import SWAPS, load_paper
from kgdg_agents.research.report import figures, provenance, score_tables
from kgdg_agents.research.report.figures import Drawing
from kgdg_agents.research.report.main_table import main_table
from kgdg_agents.research.report.scoreboard import Scoreboard, scoreboards
from kgdg_agents.research.report.significance import significance_tables
from kgdg_agents.research.report.swap_table import swap_table
from kgdg_agents.research.runs import named, read_runs, split_name
from kgdg_agents.research.steps import steps_in
from kgdg_agents.research.tables import Table, as_csv, as_latex, as_markdown

_USUAL_COLUMNS = (
    *("f1", "ppl", "mean_ppl", "corpus_bleu_1", "corpus_bleu_4", "rouge_l_f", "meteor"),
    *("dist_1", "dist_2", "knowledge_acc", "grounding", "copy_rate"),
    *("hits@1", "decline_precision", "decline_recall"),
)
_TURNS_SHOWN = 3
_DECLINES = "A system that declines in words of its own, with no `declined` field, gets no credit."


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
    contests = sort_into_contests(read_runs(arguments, report.notes))
    systems = [system for contest in contests for system in contest.systems]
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
    papers = dict.fromkeys(system.paper for system in systems if system.paper)
    of_papers = [key for paper in papers for key in load_paper(paper).columns]
    keys = list(dict.fromkeys(keys or of_papers or _USUAL_COLUMNS))
    scorer = replace(scorer, meteor=scorer.meteor and "meteor" in keys)  # It is the slowest.
    for contest in contests:
        caveats = list(own_work)
        if any(case.answer.answerable is False for case in contest.cases.values()):
            caveats.append(_DECLINES)
        for board in scoreboards(contest, scorer):
            data = provenance.describe_data(board.contest, scorer.signature())
            report.parts += _parts(board, keys, " ".join([data, *caveats]), baseline)
    folders = [(name, path) for name, path in map(split_name, arguments) if path.is_dir()]
    steps = [named(step, name) for name, folder in folders for step in steps_in(folder)]
    if looked := [step for step in steps if step.experiment == "attention" and step.is_done()]:
        report.parts += [figures.attention_map(looked), figures.attention_table(looked)]
    report.parts.append(swap_table([s for s in steps if s.kind == SWAPS.script and s.is_done()]))
    if contests:
        report.parts += [provenance.settings_table(contests), provenance.prompt_table(systems)]
        report.samples = _samples(contests[0], samples)
    report.parts = [part for part in report.parts if isinstance(part, Drawing) or part.rows]
    return report


def _parts(
    board: Scoreboard, keys: Sequence[str], data: str, baseline: str | None
) -> list[Table | Drawing]:
    tests = list(significance_tables(board, baseline))
    if board.of("search"):
        return [score_tables.search_table(board, data), *tests]
    parts: list[Table | Drawing] = [main_table(board, keys, data)]
    parts.append(score_tables.seed_table(board, keys))
    if board.of("low-resource"):
        parts += [figures.low_resource_curve(board), score_tables.low_resource_table(board, keys)]
    return [*parts, *tests]


def _samples(contest: Contest, count: int) -> list[dict[str, Any]]:
    """Drawn by a hash of the ids, so that nobody picks them."""
    systems = [s for s in contest.systems if s.experiment != "floors" and s.is_on_all_data]
    samples = []
    for name in contest.shuffled_ids()[:count]:
        case = contest.cases[name]
        replies = [(system.label, system.runs[0].replies[name]) for system in systems]
        if written := [(label, given) for label, given in replies if given.text is not None]:
            turns = case.context.turns[-_TURNS_SHOWN:]
            samples.append({"id": name, "case": case, "turns": turns, "replies": written})
    return samples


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
    template = (files(__package__) / "page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report, notes=list(report.notes))


def _image(drawing: Drawing, kind: str) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default Type 3 fonts.
        drawing.figure.savefig(buffer, format=kind, dpi=160)
    return buffer.getvalue()
