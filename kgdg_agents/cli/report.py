"""Compare runs: one HTML page, and its tables as Markdown, CSV and LaTeX."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kgdg_agents.cli.score import add_scorer_flags, scorer_of
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes
from kgdg_agents.research.tables import as_csv, as_latex, as_markdown

if TYPE_CHECKING:
    from kgdg_agents.research.report import Report

_RUN_HELP = (
    "a folder of `kgdg reproduce`, a world log, or JSON Lines with example_id and text. "
    "NAME=PATH names it; files of one name are one system's seeds"
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=_RUN_HELP)
    add_report_flags(parser, Path("kgdg-runs/report"), [])
    parser.set_defaults(run=write)


def add_report_flags(parser: argparse.ArgumentParser, out: Path, columns: list[str]) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=out, help="by default, %(default)s")
    add("--baseline", metavar="NAME", help="by default the plain backbone, or else the first run")
    add("--metrics", nargs="+", default=columns, metavar="KEY", help="columns, such as f1 ppl")
    add("--replies", type=int, default=12, metavar="N", help="turns to show side by side (12)")
    add_scorer_flags(parser)


def checked_columns(flags: argparse.Namespace) -> list[str]:
    from kgdg_agents.research.scores import COLUMNS

    if flags.replies < 0:
        raise InputError(f"--replies {flags.replies} is out of range. Give 0 or more.")
    keys = [key for keys in flags.metrics for key in keys.split(",") if key]
    for key in keys:
        if key not in COLUMNS:
            raise InputError(f"--metrics {key} is not one of {', '.join(COLUMNS)}.")
    return keys


def write(flags: argparse.Namespace) -> "Report":
    from kgdg_agents.research.report import build_report, write_report

    keys = checked_columns(flags)
    scorer = scorer_of(flags, keys)
    report = build_report(flags.runs, scorer, flags.baseline, keys, flags.replies)
    write_report(report, flags.out.expanduser())
    scorer.tell_what_is_missing(lambda note: print(note, file=sys.stderr))
    _tell(report.notes)
    print(f"Wrote {flags.out / 'report.html'}, and beside it tables.md, .csv and .tex.")
    return report


def add_pack_flags(parser: argparse.ArgumentParser) -> None:
    """Copy a folder's runs without their models or the corpus's text, to publish them."""
    parser.add_argument("runs", type=Path, metavar="RUNS", help="a folder of `kgdg reproduce`")
    parser.add_argument("out", type=Path, metavar="FOLDER", help="for `kgdg report` to read")
    parser.set_defaults(run=_pack)


def _pack(flags: argparse.Namespace) -> None:
    from kgdg_agents.research.packing import pack

    notes = Notes()
    labels = pack(flags.runs.expanduser(), flags.out.expanduser(), notes)
    _tell(notes)
    print(f"Packed into {flags.out}: {'; '.join(dict.fromkeys(labels))}.")


def add_study_flags(parser: argparse.ArgumentParser) -> None:
    """Export a blind sheet for human raters, and read their filled sheets back."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    exporter = actions.add_parser("export", help="write a sheet and its key")
    add = exporter.add_argument
    add("runs", nargs="+", metavar="RUN", help=_RUN_HELP)
    add("--out", type=Path, required=True, metavar="FOLDER", help="a folder for this study")
    add(
        "--kind",
        choices=["scores", "votes"],
        default="scores",
        help="score each reply, as ConDDL's paper does (the default), or vote, as DcDial's does",
    )
    add("--systems", nargs="+", metavar="NAME", help="by default, a folder's main row and baseline")
    add("--examples", type=int, default=100, metavar="N", help="turns to draw (100)")
    add("--seed", type=int, default=0, help="draws the turns, and orders the replies")
    exporter.set_defaults(run=_export_study)
    reader = actions.add_parser("read", help="print the results of filled sheets")
    add = reader.add_argument
    add("key", type=Path, metavar="KEY", help="the study's key.json, or its folder")
    add("sheets", type=Path, nargs="+", metavar="SHEET", help="one .xlsx or .csv for each rater")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown")
    reader.set_defaults(run=_read_study)


def _export_study(flags: argparse.Namespace) -> None:
    from kgdg_agents.research.runs import read_runs
    from kgdg_agents.research.study import choose_systems, design_study, write_study
    from kgdg_agents.research.systems import comparison_groups

    if flags.examples < 1:
        raise InputError(f"--examples {flags.examples} is out of range. Give at least 1.")
    notes = Notes()
    group = comparison_groups(read_runs(flags.runs, notes))[0]
    systems = choose_systems(group, flags.systems or ())
    study = design_study(group, systems, flags.kind, flags.examples, flags.seed)
    write_study(study, flags.out.expanduser())
    _tell(notes)
    print(
        f"{len(study.items)} rows on {min(flags.examples, len(group.cases))} turns, from: "
        f"{'; '.join(study.systems)}.\nGive each rater a copy of {flags.out / 'sheet.xlsx'}, or of "
        "sheet.csv with instructions.txt. Keep key.json to yourself."
    )


def _read_study(flags: argparse.Namespace) -> None:
    from kgdg_agents.research.study import read_key, read_sheet, results_table

    study, notes = read_key(flags.key / "key.json" if flags.key.is_dir() else flags.key), Notes()
    if len({path.resolve() for path in flags.sheets}) < len(flags.sheets):
        raise InputError("A sheet is given twice, which would inflate agreement. Give each once.")
    table = results_table(study, [read_sheet(path, study, notes) for path in flags.sheets])
    _tell(notes)
    formats = {"markdown": as_markdown(table), "csv": as_csv([table]), "latex": as_latex(table)}
    print(formats[flags.format], end="")


def _tell(notes: Notes) -> None:
    for note in notes:
        print(note, file=sys.stderr)
