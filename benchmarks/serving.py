"""Whole, checked replies from a trained model: at the start, side by side, and while indexing."""

import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.server import Server, sentences, serving

_CHATS, _ROUNDS = 8, 3
_SAMPLE = files("kgdg_tasks") / "sample"
DOCUMENT, QUESTIONS = str(_SAMPLE / "lighthouse.txt"), str(_SAMPLE / "questions.txt")


def server(options: Namespace) -> Iterator[str]:
    questions = options.questions.read_text(encoding="utf-8").splitlines()
    large = sentences(options.conddl_task, options.large_document)
    yield f"{options.zoo_model}, with a large document of {len(large):,} sentences\n"
    yield "| | Measured | Against | Ratio |\n|---|---|---|---|"
    with TemporaryDirectory() as folder:
        start = partial(
            serving, options.zoo_model, Path(folder), "--knowledge-path", str(options.document)
        )
        with start() as first:
            unsaved = _seconds(lambda: first.reply(first.open(large), questions[0]))
            first_peak = first.memory_gb("VmHWM")
        with start() as again:
            alone, together = _replies_a_second(again, questions)
            yield _row(f"Replies a second, {_CHATS} chats against one", together, alone)
            peak = again.memory_gb("VmHWM")
            yield _row("Peak GB, against the first start and its large document", peak, first_peak)
            saved = _seconds(lambda: again.reply(again.open(large), questions[0]))
            yield _row("Seconds to a large document's first reply, after a restart", saved, unsaved)
            others = [f"{sentence} Again." for sentence in large]
            longest = _longest_wait(again, others, questions)
            yield _row("Longest wait during indexing, against a reply alone", longest, 1 / alone)


def start(options: Namespace) -> Iterator[str]:
    command = [sys.executable, "-m", "parlai", "interactive", "-mf", options.zoo_model]

    def run() -> None:
        with subprocess.Popen(
            [*command, "--knowledge-path", str(options.document)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdout is not None
            if not any("[EXIT]" in line for line in process.stdout):
                raise RuntimeError("The chat ended before its prompt.")
            process.kill()

    run()  # It saves the graphs.
    seconds = median(_seconds(run) for _ in range(_ROUNDS))
    yield f"`parlai interactive` shows its prompt after {seconds:.1f} seconds."


def _replies_a_second(server: Server, questions: Sequence[str]) -> tuple[float, float]:
    def talk(chat: str) -> None:
        for question in questions:
            server.reply(chat, question)

    def rate(at_once: int) -> float:
        chats = [server.open() for _ in range(_CHATS)]
        with ThreadPoolExecutor(at_once) as pool:
            return _CHATS * len(questions) / _seconds(lambda: list(pool.map(talk, chats)))

    talk(server.open())
    alone, together = zip(*((rate(1), rate(_CHATS)) for _ in range(_ROUNDS)), strict=True)
    return median(alone), median(together)


def _longest_wait(server: Server, document: list[str], questions: Sequence[str]) -> float:
    waits = list[float]()
    with ThreadPoolExecutor(1) as pool:
        chat, indexing = server.open(), pool.submit(server.open, document)
        while not (waits and indexing.done()):
            waits += [_seconds(partial(server.reply, chat, text)) for text in questions]
        indexing.result()
    return max(waits)


def _seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _row(name: str, measured: float, against: float) -> str:
    return f"| {name} | {measured:.2f} | {against:.2f} | {measured / against:.2f}x |"
