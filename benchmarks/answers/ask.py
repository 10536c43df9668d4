"""Asks questions about documents through the Python API, and counts the marks of the replies.

    python -m benchmarks.answers.ask QUESTIONS.jsonl [--model FILE] [FLAG=VALUE ...]

docs/development.md gives the layout of the questions.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import Any

from benchmarks.answers import baselines
from benchmarks.answers.marks import marks
from kgdg_agents import load

Json = dict[str, Any]


def ask(bot: Any, entries: Iterable[Json]) -> Iterator[Json]:
    for entry in entries:
        chat = bot.chat(entry["document"])
        for turns in entry["chats"]:
            chat.reset()
            for turn in turns:
                start = perf_counter()
                reply = chat.reply(turn["text"])
                yield {
                    "seconds": perf_counter() - start,
                    "set": entry["set"],
                    "question": turn["text"],
                    "reply": reply.text,
                    "origin": reply.origin,
                    "marks": marks(turn, reply),
                }


def summary(rows: Iterable[Json]) -> Iterator[str]:
    counts = defaultdict(list)
    for row in rows:
        for name, is_right in row["marks"].items():
            counts["all", name].append(is_right)
            counts[row["set"], name].append(is_right)
    for (part, name), given in sorted(counts.items()):
        yield f"{part}, {name}: {sum(given)} of {len(given)} ({mean(given):.0%})"


def bot_for(flags: argparse.Namespace) -> Any:
    if flags.quoting is not None:
        return baselines.Quoter(flags.quoting)
    if flags.prompted or flags.no_writer:
        write = baselines.prompted(flags.prompted) if flags.prompted else baselines.silent
        return baselines.BehindOurSearch(write)
    return load(flags.model, **dict(flag.split("=", 1) for flag in flags.of_the_model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Counts the marks of replies to questions.")
    parser.add_argument("questions", type=Path)
    parser.add_argument("of_the_model", nargs="*", metavar="FLAG=VALUE", help="As for `load`.")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--model", default="zoo:kgdg/conddl_docs/model")
    add("--quoting", type=float, help="Quote the nearest sentence, down to this similarity.")
    add("--no-writer", action="store_true", help="Quote what our search finds.")
    add("--prompted", metavar="CHAT_MODEL", help="Let this model write from what our search finds.")
    parser.add_argument("--log", type=Path, help="Write the replies here, as JSON lines.")
    flags = parser.parse_intermixed_args()
    with flags.questions.open(encoding="utf-8") as lines:
        listed = list(map(json.loads, lines))
    replies = list(ask(bot_for(flags), listed))
    if flags.log:
        flags.log.write_text("".join(f"{json.dumps(row)}\n" for row in replies), "utf-8")
    print(*summary(replies), f"{mean(row['seconds'] for row in replies):.3f} s a reply", sep="\n")
