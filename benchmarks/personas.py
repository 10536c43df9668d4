"""Holds chats with a persona model, in which the partner talks about themselves.

    python -m benchmarks.personas [--model FILE] [FLAG=VALUE ...]

The personas and messages are model-written. The replies are printed to be labelled by reading,
with the fact that each direct question should get.
"""

import argparse
import json
from pathlib import Path

from kgdg_agents import load

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints a persona model's replies.")
    parser.add_argument("--model", default="zoo:kgdg/dcdial_chat/model")
    parser.add_argument("--chats", type=Path, default=Path(__file__).with_name("personas.json"))
    parser.add_argument("flags", nargs="*", metavar="FLAG=VALUE", help="As `load` takes them.")
    given = parser.parse_args()
    bot = load(given.model, **dict(flag.split("=", 1) for flag in given.flags))
    for entry in json.loads(given.chats.read_text(encoding="utf-8")):
        print(f"\n{' '.join(entry['persona'])}")
        chat = bot.chat(persona=entry["persona"])
        for turn in entry["turns"]:
            reply = chat.reply(turn["text"])
            wanted = f"  [{turn['expected']}]" if "expected" in turn else ""
            print(f"  {turn['text']} -> ({reply.origin}) {reply.text}{wanted}")
