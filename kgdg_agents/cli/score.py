"""Score any system's replies, from two text files or from ParlAI's world logs."""

import argparse
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kgdg_agents.dialogue import Piece
from kgdg_agents.errors import InputError
from kgdg_agents.files.text import JSON_SUFFIXES, Place, read_plain_text
from kgdg_agents.metrics import learned

if TYPE_CHECKING:
    from kgdg_agents.metrics.scorer import Answer, Scorer

_FORMAT = 1


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] REPLIES REFERENCES\n       %(prog)s [options] LOG.jsonl ..."
    parser.epilog = "Text files have one reply or reference a line. Logs are scored together."
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="replies and references, or world logs")
    add("--evidence", type=Path, metavar="FILE", help="each reply's evidence, one a line")
    add(
        "--metrics",
        type=_learned_keys,
        default=[],
        metavar="KEYS",
        help="supported, bertscore, or both with a comma. --evidence brings supported",
    )
    add("--json", action="store_true", help="print one JSON object")
    add_scorer_flags(parser)
    parser.set_defaults(run=run)


def add_scorer_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-meteor", action="store_true", help="leave out METEOR, which is slow")
    add("--word-vectors", type=Path, metavar="FILE", help="GloVe or word2vec text, for emb_ keys")
    for name, details in learned.FLAGS.items():
        add(f"--{name.replace('_', '-')}", **details)


def _learned_keys(text: str) -> list[str]:
    keys = [key.strip() for key in text.split(",") if key.strip() not in ("", "default")]
    if unknown := set(keys) - set(learned.KEYS):
        raise argparse.ArgumentTypeError(
            f"{min(unknown)} is not {' or '.join(learned.KEYS)}. The others always come."
        )
    return keys


def scorer_of(flags: argparse.Namespace, keys: Iterable[str]) -> "Scorer":
    from kgdg_agents.metrics.scorer import Scorer

    models = learned.Learned.asked(keys, vars(flags))
    return Scorer(not flags.no_meteor, flags.word_vectors, models)


def run(flags: argparse.Namespace) -> None:
    from kgdg_agents.research.runs import logged_options

    scorer = scorer_of(flags, [*flags.metrics, *["supported"] * bool(flags.evidence)])
    totals: dict[str, Any] = {}
    count = 0
    for answer in _read_answers(flags.files, flags.evidence):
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


def _read_answers(paths: Sequence[Path], evidence: Path | None) -> Iterator["Answer"]:
    from kgdg_agents.agents.host.world_logs import LOG_AGAIN, logged_turns

    are_logs = [path.suffix.lower() in JSON_SUFFIXES for path in paths]
    if evidence and any(are_logs):
        raise InputError("A world log holds its own evidence. Give --metrics supported instead.")
    if all(are_logs):
        for turn in (turn for path in paths for turn in logged_turns(path)):
            if turn.answer.text is None:
                raise turn.place.error(f"a reply has no `text`. {LOG_AGAIN}, with generation on.")
            yield turn.answer
    elif any(are_logs):
        raise InputError(
            "A world log holds its own references, and batches change its order. "
            "Give logs alone, or two text files."
        )
    elif len(paths) == 2:
        yield from _paired(paths[0], paths[1], evidence)
    else:
        raise InputError("Give two text files, REPLIES and REFERENCES, or world logs (.jsonl).")


def _paired(
    replies_path: Path, references_path: Path, evidence_path: Path | None
) -> Iterator["Answer"]:
    from kgdg_agents.metrics.declining import declines
    from kgdg_agents.metrics.scorer import Answer

    references = _lines(references_path, "file of references")
    while references and not references[-1]:
        references.pop()
    if not references:
        raise InputError(f"{references_path} is empty. Give one reference a line.")

    def beside_references(path: Path, role: str) -> list[str]:
        lines = _lines(path, role)
        # A blank line is an empty one, unless it comes after the last reference.
        while len(lines) > len(references) and not lines[-1]:
            lines.pop()
        if len(lines) != len(references):
            raise InputError(
                f"{path} has {len(lines)} lines, and {references_path} has "
                f"{len(references)}. Give one line a reply, and a blank line for an empty one."
            )
        return lines

    replies = beside_references(replies_path, "file of replies")
    cited = beside_references(evidence_path, "file of evidence") if evidence_path else None
    for index, (reply, reference) in enumerate(zip(replies, references, strict=True)):
        if reference:
            # A blank line is evidence that supports nothing.
            evidence = None if cited is None else [Piece(cited[index])]
            yield Answer(reply, [reference], evidence=evidence, declined=declines(reply))
        elif reply:
            raise Place(references_path, index + 1).error(
                "the reference is blank. Fill it in, or remove the line from both files."
            )


def _lines(path: Path, role: str) -> list[str]:
    text = read_plain_text(path, role)
    return [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []
