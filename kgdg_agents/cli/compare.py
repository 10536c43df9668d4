"""Evaluate several systems on the same turns, and report them beside the trivial baselines."""

import argparse
import shlex
import sys
from pathlib import Path

from kgdg_agents.cli import report
from kgdg_agents.cli.reproduce import run_to_the_end
from kgdg_agents.cli.score import scorer_of
from kgdg_agents.errors import InputError
from kgdg_agents.research.comparison import plan_comparison
from kgdg_agents.research.tables import as_markdown

_COLUMNS = [
    *("f1", "supported", "corpus_bleu_4", "dist_2", "avg_len", "copy_rate"),
    *("knowledge_acc", "knowledge_recall@5", "knowledge_mrr"),
    *("decline_precision", "decline_recall", "seconds"),
]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.epilog = "Other flags go to every eval_model, such as -t kgdg:wow --eval-dialogues 60."
    parser.add_argument(
        "--system",
        action="append",
        required=True,
        metavar="'NAME=FLAGS'",
        help="a name, and eval_model's flags for it, such as 'Mine=-mf runs/model'. Repeat it",
    )
    report.add_report_flags(parser, Path("kgdg-runs/compare"), _COLUMNS)
    parser.set_defaults(run=run, others=[])


def run(flags: argparse.Namespace) -> None:
    folder = flags.out.expanduser()
    steps = plan_comparison([_system(given) for given in flags.system], flags.others, folder)
    # A wrong column or scoring model should not wait for hours of replies.
    scorer_of(flags, report.checked_columns(flags)).learned.load()
    for step in steps:
        step.save()
        if step.is_done():
            print(f"{step.label} is evaluated already. To do that again, remove {step.folder}")
    unfinished = [[step] for step in steps if not step.is_done()]
    run_to_the_end(unfinished, folder, at_once=1)  # Runs that shared the cores would seem slower.
    print("Scoring the replies.", file=sys.stderr)
    flags.runs = [str(step.folder) for step in steps]
    print(as_markdown(report.write(flags).tables[0]))


def _system(given: str) -> tuple[str, list[str]]:
    name, _, flags = given.partition("=")
    try:
        words = shlex.split(flags)
    except ValueError as error:
        raise InputError(f"--system {given}: {error}. Check its quotes.") from error
    if not (name.strip() and words and words[0].startswith("-")):
        raise InputError(f"--system {given} is not NAME=FLAGS. Write 'Mine=-mf runs/model'.")
    return name.strip(), words
