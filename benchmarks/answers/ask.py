"""Asks questions about documents through the Python API, and counts the marks of the replies.

    python -m benchmarks.answers.ask QUESTIONS.jsonl [--model FILE | --quoting THRESHOLD]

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

from benchmarks.answers.marks import marks
from benchmarks.answers.quoting import Quoter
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Counts the marks of replies to questions.")
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", default="zoo:kgdg/conddl_wow/model")
    parser.add_argument("--quoting", type=float, help="Ask the baseline, with this threshold.")
    parser.add_argument("--log", type=Path, help="Write the replies here, as JSON lines.")
    flags = parser.parse_args()
    with flags.questions.open(encoding="utf-8") as lines:
        listed = list(map(json.loads, lines))
    replies = list(
        ask(load(flags.model) if flags.quoting is None else Quoter(flags.quoting), listed)
    )
    if flags.log:
        flags.log.write_text("".join(f"{json.dumps(row)}\n" for row in replies), "utf-8")
    print(*summary(replies), f"{mean(row['seconds'] for row in replies):.3f} s a reply", sep="\n")
