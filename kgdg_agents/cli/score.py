"""Score any system's replies, from two text files or from ParlAI's world logs."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

_FORMAT = 1


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] REPLIES REFERENCES\n       %(prog)s [options] LOG.jsonl ..."
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="replies and references, one a line; or world logs, which are scored together",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_scorer_flags(parser)
    parser.set_defaults(run=run)


def add_scorer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-meteor", action="store_true", help="leave out METEOR, which is slow")
    parser.add_argument(
        "--word-vectors", type=Path, metavar="FILE", help="GloVe or word2vec text, for emb_ metrics"
    )


def run(flags: argparse.Namespace) -> None:
    # NLTK takes seconds to import, which `kgdg --help` should not.
    from kgdg_agents.cli.reply_files import read_answers
    from kgdg_agents.metrics.scorer import Scorer

    scorer = Scorer(not flags.no_meteor, flags.word_vectors)
    totals: dict[str, Any] = {}
    count = 0
    for answer in read_answers(flags.files):
        count += 1
        for key, statistic in scorer.score(answer).items():
            totals[key] = totals[key] + statistic if key in totals else statistic
    scorer.tell_what_is_missing(lambda note: print(note, file=sys.stderr))
    scores = {key: totals[key].value() for key in sorted(totals)}
    details = {"exs": count, "signature": scorer.signature()}
    if flags.json:
        print(json.dumps(scores | details | {"format": _FORMAT}, indent=2))
        return
    for key, shown in ({key: f"{value:.4f}" for key, value in scores.items()} | details).items():
        print(f"{key:<14} {shown}")
