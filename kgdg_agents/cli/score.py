"""Score any system's replies, from two text files or from ParlAI's world logs."""

import argparse
import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kgdg_agents.metrics import learned

if TYPE_CHECKING:
    from kgdg_agents.metrics.scorer import Scorer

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
    parser.add_argument(
        "--evidence", type=Path, metavar="FILE", help="each reply's evidence, one a line"
    )
    parser.add_argument(
        "--metrics",
        type=_learned_keys,
        default=[],
        metavar="KEYS",
        help="supported, bertscore, or both with a comma. --evidence brings supported",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_scorer_flags(parser)
    parser.set_defaults(run=run)


def add_scorer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-meteor", action="store_true", help="leave out METEOR, which is slow")
    parser.add_argument(
        "--word-vectors", type=Path, metavar="FILE", help="GloVe or word2vec text, for emb_ metrics"
    )
    for name, details in learned.FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **details)


def _learned_keys(text: str) -> list[str]:
    keys = [key.strip() for key in text.split(",") if key.strip() not in ("", "default")]
    if unknown := set(keys) - set(learned.KEYS):
        raise argparse.ArgumentTypeError(
            f"{min(unknown)} is not {' or '.join(learned.KEYS)}. The others always come."
        )
    return keys


def scorer_of(flags: argparse.Namespace, keys: Iterable[str]) -> "Scorer":
    # NLTK takes seconds to import, which `kgdg --help` should not.
    from kgdg_agents.metrics.scorer import Scorer

    models = learned.Learned.asked(keys, vars(flags))
    return Scorer(not flags.no_meteor, flags.word_vectors, models)


def run(flags: argparse.Namespace) -> None:
    from kgdg_agents.cli.reply_files import read_answers
    from kgdg_agents.research.runs import logged_options

    scorer = scorer_of(flags, [*flags.metrics, *["supported"] * bool(flags.evidence)])
    totals: dict[str, Any] = {}
    count = 0
    for answer in read_answers(flags.files, flags.evidence):
        count += 1
        for key, statistic in scorer.score(answer).items():
            totals[key] = totals[key] + statistic if key in totals else statistic
    scorer.tell_what_is_missing(lambda note: print(note, file=sys.stderr))
    if "supported" in scorer.learned.keys - totals.keys():
        print("supported is left out: no reply has knowledge or --evidence.", file=sys.stderr)
    for path in flags.files:
        if warning := scorer.learned.marks_own_work(logged_options(path)):
            print(f"{path}: {warning}", file=sys.stderr)
    scores = {key: totals[key].value() for key in sorted(totals)}
    if "ppl" in totals and totals["mean_ppl"].count < totals["f1"].count:
        print("Perplexity is left out: only some replies come with a loss.", file=sys.stderr)
        del scores["ppl"], scores["mean_ppl"]
    elif math.isnan(scores.get("mean_ppl", 0)):
        print("mean_ppl is left out: it needs a log of --label-truncate 64.", file=sys.stderr)
        del scores["mean_ppl"]
    details = {"exs": count, "signature": scorer.signature()}
    if flags.json:
        print(json.dumps(scores | details | {"format": _FORMAT}, indent=2))
        return
    for key, shown in ({key: f"{value:.4f}" for key, value in scores.items()} | details).items():
        print(f"{key:<19} {shown}")
