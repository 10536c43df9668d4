"""Asks a model factual and off-topic questions about short documents, one chat for each.

The documents, questions and labels are model-written. They are for evaluation, never training.
"""

import argparse
import csv
import re
from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from kgdg_agents import Bot, load

DOCUMENTS = Path(__file__).with_name("documents")


def ask_all(bot: Bot, folder: Path) -> dict[str, list[bool]]:
    """A row has words of the right piece and a pattern for the answer, or neither if off topic."""
    rows = csv.DictReader((folder / "questions.csv").read_text(encoding="utf-8").splitlines())
    results: dict[str, list[bool]] = defaultdict(list)
    for document, questions in groupby(rows, itemgetter("document")):
        chat = bot.chat(folder / document)
        for row in questions:
            reply = chat.reply(row["question"])
            cited = reply.evidence[0].text if reply.evidence else ""
            checks = {"off topic, no evidence": not cited}
            if row["evidence"]:
                checks = {
                    "cites the right piece": row["evidence"] in cited,
                    "holds the answer": bool(re.search(row["answer"], reply.text, re.IGNORECASE)),
                }
            print(f"{row['question']}\n  {reply.text}\n  evidence: {cited or 'none'}")
            for name, passed in checks.items():
                results[name].append(passed)
                if not passed:
                    print(f"  FAILED: {name}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.questions", description=__doc__)
    parser.add_argument("model_file")
    parser.add_argument("--split", choices=["dev", "test"], default="dev", help="tune on dev only")
    parser.add_argument("--strict", action="store_true")
    flags = parser.parse_args()
    results = ask_all(load(flags.model_file, strict=flags.strict), DOCUMENTS / flags.split)
    for name, passed in results.items():
        print(f"{name}: {sum(passed)} of {len(passed)}")


if __name__ == "__main__":
    main()
