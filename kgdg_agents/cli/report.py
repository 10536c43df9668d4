"""Compare runs: one HTML page, and its tables as Markdown, CSV and LaTeX."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kgdg_agents.cli.score import add_scorer_flags, scorer_of
from kgdg_agents.errors import InputError

if TYPE_CHECKING:
    from kgdg_agents.research.report.document import Report

RUN_HELP = (
    "a folder of `kgdg reproduce`, a world log, or JSON Lines with example_id and text. "
    "NAME=PATH names it; files of one name are one system's seeds"
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add_report_flags(parser, Path("kgdg-runs/report"), [])
    parser.set_defaults(run=write)


def add_report_flags(parser: argparse.ArgumentParser, out: Path, columns: list[str]) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=out, help="by default, %(default)s")
    add("--baseline", metavar="NAME", help="by default the plain backbone, or else the first run")
    add(
        "--metrics", nargs="+", default=columns, metavar="KEY", help="columns, such as f1 supported"
    )
    add("--replies", type=int, default=12, metavar="N", help="turns to show side by side (12)")
    add_scorer_flags(parser)


def checked_columns(flags: argparse.Namespace) -> list[str]:
    # These take seconds to import, which `kgdg --help` should not.
    from kgdg_agents.research.report.scores import COLUMNS

    if flags.replies < 0:
        raise InputError(f"--replies {flags.replies} is out of range. Give 0 or more.")
    keys = [key for keys in flags.metrics for key in keys.split(",") if key]
    for key in keys:
        if key not in COLUMNS:
            raise InputError(f"--metrics {key} is not one of {', '.join(COLUMNS)}.")
    return keys


def write(flags: argparse.Namespace) -> "Report":
    from kgdg_agents.research.report.document import build_report, write_report

    keys = checked_columns(flags)
    scorer = scorer_of(flags, keys)
    report = build_report(flags.runs, scorer, flags.baseline, keys, flags.replies)
    write_report(report, flags.out.expanduser())
    scorer.tell_what_is_missing(lambda note: print(note, file=sys.stderr))
    for note in report.notes:
        print(note, file=sys.stderr)
    print(
        f"Wrote {flags.out / 'report.html'}, with tables.md, tables.csv and tables.tex beside it."
    )
    return report
