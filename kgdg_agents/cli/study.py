"""Export a blind sheet for human raters, and read their filled sheets back."""

import argparse
import sys
from pathlib import Path

from kgdg_agents.cli.report import RUN_HELP
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import Notes

# The functions import what they need: it takes seconds, which `kgdg --help` should not.


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    exporter = actions.add_parser("export", help="write a sheet and its key")
    add = exporter.add_argument
    add("runs", nargs="+", metavar="RUN", help=RUN_HELP)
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
    exporter.set_defaults(run=export)
    reader = actions.add_parser("read", help="print the results of filled sheets")
    add = reader.add_argument
    add("key", type=Path, metavar="KEY", help="the study's key.json, or its folder")
    add("sheets", type=Path, nargs="+", metavar="SHEET", help="one .xlsx or .csv for each rater")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown")
    reader.set_defaults(run=read)


def export(flags: argparse.Namespace) -> None:
    from kgdg_agents.research.contests import sort_into_contests
    from kgdg_agents.research.runs import read_runs
    from kgdg_agents.research.study.design import choose_systems, design_study
    from kgdg_agents.research.study.sheets import write_study

    if flags.examples < 1:
        raise InputError(f"--examples {flags.examples} is out of range. Give at least 1.")
    notes = Notes()
    contest = sort_into_contests(read_runs(flags.runs, notes))[0]
    systems = choose_systems(contest, flags.systems or ())
    study = design_study(contest, systems, flags.kind, flags.examples, flags.seed)
    write_study(study, flags.out.expanduser())
    _tell(notes)
    print(
        f"{len(study.items)} rows on {min(flags.examples, len(contest.cases))} turns, from: "
        f"{'; '.join(study.systems)}.\nGive each rater a copy of {flags.out / 'sheet.xlsx'}, or of "
        "sheet.csv with instructions.txt. Keep key.json to yourself."
    )


def read(flags: argparse.Namespace) -> None:
    from kgdg_agents.research import tables
    from kgdg_agents.research.study.design import read_key
    from kgdg_agents.research.study.results import results_table
    from kgdg_agents.research.study.sheets import read_sheet

    study, notes = read_key(flags.key / "key.json" if flags.key.is_dir() else flags.key), Notes()
    if len({path.resolve() for path in flags.sheets}) < len(flags.sheets):
        raise InputError("A sheet is given twice, which would inflate agreement. Give each once.")
    table = results_table(study, [read_sheet(path, study, notes) for path in flags.sheets])
    _tell(notes)
    if flags.format == "csv":
        print(tables.as_csv([table]), end="")
    else:
        print((tables.as_latex if flags.format == "latex" else tables.as_markdown)(table), end="")


def _tell(notes: Notes) -> None:
    for note in notes:
        print(note, file=sys.stderr)
