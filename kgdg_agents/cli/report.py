"""Compare runs: one HTML page, and its tables as Markdown, CSV and LaTeX."""

import argparse
import sys
from pathlib import Path

from kgdg_agents.cli.score import add_scorer_flags
from kgdg_agents.errors import InputError

RUN_HELP = (
    "a folder of `kgdg reproduce`, a world log, or JSON Lines with example_id and text. "
    "NAME=PATH names it; files of one name are one system's seeds"
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add("--out", type=Path, default=Path("kgdg-runs/report"), help="by default, %(default)s")
    add("--baseline", metavar="NAME", help="by default the plain backbone, or else the first run")
    add("--metrics", nargs="+", default=[], metavar="KEY", help="the columns, such as f1 ppl")
    add("--replies", type=int, default=12, metavar="N", help="turns to show side by side (12)")
    add_scorer_flags(parser)
    parser.set_defaults(run=run)


def run(flags: argparse.Namespace) -> None:
    # These take seconds to import, which `kgdg --help` should not.
    from kgdg_agents.metrics.scorer import Scorer
    from kgdg_agents.research.report.document import build_report, write_report

    if flags.replies < 0:
        raise InputError(f"--replies {flags.replies} is out of range. Give 0 or more.")
    scorer = Scorer(not flags.no_meteor, flags.word_vectors)
    keys = [key for keys in flags.metrics for key in keys.split(",") if key]
    report = build_report(flags.runs, scorer, flags.baseline, keys, flags.replies)
    write_report(report, flags.out.expanduser())
    scorer.tell_what_is_missing(lambda note: print(note, file=sys.stderr))
    for note in report.notes:
        print(note, file=sys.stderr)
    print(
        f"Wrote {flags.out / 'report.html'}, with tables.md, tables.csv and tables.tex beside it."
    )
