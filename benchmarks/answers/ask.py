"""Asks questions about documents through the Python API, and counts the replies that pass.

    python -m benchmarks.answers.ask QUESTIONS.jsonl [--model FILE] [FLAG=VALUE ...]

docs/development.md gives the layout of the questions, and the document model's card the checks.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from kgdg_agents import Bot, Reply, load
from kgdg_agents.chat.pipeline import MAYBE, ONE_OF_THESE
from kgdg_agents.chat.verify import split_verdict

Json = dict[str, Any]

# Only the start of a text counts, so that quoting a whole page passes nothing.
_WORDS_OF_A_PASSAGE, _WORDS_OF_AN_ANSWER = 120, 60
_SHARED_RUN, _WORDS_OF_A_SHORT_REPLY = 6, 35


def checks(turn: Json, reply: Reply) -> dict[str, bool]:
    if turn.get("unanswerable"):
        return {"declines": reply.origin == "fallback"}
    if turn.get("social"):
        return {"cites nothing": not reply.evidence and reply.origin != "fallback"}
    is_answered, passed = bool(reply.evidence), dict[str, bool]()
    said = _words(reply.text)[: _WORDS_OF_A_PASSAGE * is_answered]
    if "evidence" in turn:
        right = [holds_the_answer(turn, e.text) for e in (*reply.evidence, *reply.nearest)[:3]]
        passed |= {"evidence": is_answered and right[0], "among three": any(right)}
        if is_answered and not reply.text.partition("\n")[0].endswith((MAYBE, ONE_OF_THESE)):
            passed["evidence, where sure"] = right[0]
    if turn.get("complete"):
        gold = {word for word in _words(" ".join(turn["evidence"])) if len(word) > 3}
        passed["complete"] = 2 * len(gold.intersection(said)) >= len(gold)
    if "answers" in turn:
        opening = " ".join(said[:_WORDS_OF_AN_ANSWER])
        passed["answer"] = holds_the_answer({"answers": turn["answers"]}, opening)
        if is_answered:
            passed["short"] = len(reply.text.split()) <= _WORDS_OF_A_SHORT_REPLY
    if "yes" in turn:
        wrong = "no" if turn["yes"] else "yes"
        passed["no wrong verdict"] = split_verdict(reply.text)[0] != wrong
    return passed and passed | {"not declined": is_answered}


def holds_the_answer(turn: Json, text: str) -> bool:
    """A run of words from a gold passage or, where the turn has none, a whole short answer."""
    ours = _words(text)[:_WORDS_OF_A_PASSAGE]
    for gold in map(_words, turn.get("evidence") or turn.get("answers", ())):
        size = min(_SHARED_RUN, len(gold)) if "evidence" in turn else len(gold)
        if size and _runs(ours, size) & _runs(gold, size):
            return True
    return False


def ask(bot: Bot, questions: Path) -> Iterator[Json]:
    for entry in map(json.loads, questions.read_text(encoding="utf-8").splitlines()):
        chat = bot.chat(entry.get("document") or questions.parent / entry["folder"])
        for turns in entry["chats"]:
            chat.reset()
            for turn in turns:
                reply = chat.reply(turn["text"])
                said = {"question": turn["text"], "reply": reply.text, "origin": reply.origin}
                yield {"set": entry["set"], "passed": checks(turn, reply)} | said


def _words(text: str) -> tuple[str, ...]:
    return tuple(w for w in re.findall(r"\w+", text.lower()) if w not in ("a", "an", "the"))


def _runs(words: tuple[str, ...], size: int) -> set[tuple[str, ...]]:
    return {words[at : at + size] for at in range(len(words) - size + 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Counts the replies that pass each check.")
    parser.add_argument("questions", type=Path)
    parser.add_argument("of_the_model", nargs="*", metavar="FLAG=VALUE", help="As for `load`.")
    parser.add_argument("--model", default="zoo:kgdg/conddl_docs/model")
    parser.add_argument("--log", type=Path, help="Write the replies here, as JSON lines.")
    flags = parser.parse_intermixed_args()
    given = dict(flag.split("=", 1) for flag in flags.of_the_model)
    rows = list(ask(load(flags.model, **given), flags.questions))
    if flags.log:
        flags.log.write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")
    counts = defaultdict(list)
    for row in rows:
        for name, is_passed in row["passed"].items():
            for part in ("all", row["set"]):
                counts[part, name].append(is_passed)
    for (part, name), each in sorted(counts.items()):
        print(f"{part}, {name}: {sum(each)} of {len(each)} ({mean(each):.0%})")
