"""Asks a persona model about its facts, and holds long chats with it.

    python -m benchmarks.personas [--model FILE] [FLAG=VALUE ...]

The personas and messages are model-written. Each reply is printed beside what it should say, to be
labelled by reading. Only the repeats are counted here.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from time import perf_counter

from kgdg_agents import Bot, load
from kgdg_agents.files.text import wording

CHATS = Path(__file__).with_name("personas.json")


def report(bot: Bot, chats: Path) -> Iterator[str]:
    seconds, repeats = [], []
    for entry in json.loads(chats.read_text(encoding="utf-8")):
        yield f"\n{' '.join(entry['persona'])}"
        chat, said = bot.chat(entry["persona"]), []
        for turn in entry["turns"]:
            start = perf_counter()
            reply = chat.reply(turn["text"])
            seconds.append(perf_counter() - start)
            repeats.append(wording(reply.text) in said)
            said.append(wording(reply.text))
            wanted = f"  [{turn['kind']}: {turn['expected']}]" if "expected" in turn else ""
            yield f"  {turn['text']} -> ({reply.origin}) {reply.text}{wanted}"
    yield f"\n{sum(repeats)} of {len(repeats)} replies repeat an earlier one of their chat."
    yield f"{mean(seconds):.3f} s a reply"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints a persona model's replies.")
    parser.add_argument("--model", default="zoo:kgdg/dcdial_chat/model")
    parser.add_argument("--chats", type=Path, default=CHATS)
    parser.add_argument("flags", nargs="*", metavar="FLAG=VALUE", help="As `load` takes them.")
    given = parser.parse_args()
    flags = dict(flag.split("=", 1) for flag in given.flags)
    print(*report(load(given.model, **flags), given.chats), sep="\n")
