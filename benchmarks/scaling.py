"""How time grows with the length of a conversation, and with the size of a knowledge file."""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import dialogues, ours
from benchmarks.suites import POOL, REPLY_TOKENS, reply_flags
from benchmarks.workers import Worker

_EARLIER_TURNS = (2, 20, 200, 2000)
_REPEATS = 3
_SENTENCES_OF_A_DOCUMENT = 6


def conversation(options: Namespace) -> Iterator[str]:
    yield "Median seconds for a reply, by the turns before it\n"
    yield f"| | {' | '.join(map(str, _EARLIER_TURNS))} |\n|---|{'---|' * len(_EARLIER_TURNS)}"
    corpus = list(dialogues.read(options.conddl_task))
    said = cycle(message["text"] for message in chain.from_iterable(corpus))
    for model, size in (("conddl", POOL), ("dcdial", _SENTENCES_OF_A_DOCUMENT)):
        chat = ours.Chat(reply_flags(model, options), REPLY_TOKENS)
        knowledge = dialogues.pool_of(corpus[0], size)
        seconds: dict[int, list[float]] = {count: [] for count in _EARLIER_TURNS}
        for count in _EARLIER_TURNS * _REPEATS:
            chat.restart(list(islice(said, count - 2)))
            chat({"text": next(said), "knowledge": knowledge, "episode_done": False})
            start = time.perf_counter()
            chat({"text": next(said), "episode_done": False})
            seconds[count].append(time.perf_counter() - start)
        yield f"| {model} | {' | '.join(f'{median(each):.2f}' for each in seconds.values())} |"


def indexing(options: Namespace) -> Iterator[str]:
    yield "A chat about one file\n"
    yield "| | Sentences | Seconds to the first reply | To the next | Peak GB |"
    yield "|---|---|---|---|---|"
    turns = chain.from_iterable(dialogues.read(options.dcdial_task, "train:ordered"))
    sentences = (label for message in turns for label in message["labels"])
    # The numbers make every line new to the encoder, however small the corpus is.
    words = cycle(map(_one_sentence, sentences))
    for model in options.models:
        for count in options.sentences:
            with TemporaryDirectory() as folder:
                path = Path(folder, "knowledge.txt")
                lines = (f"- Note {n}: {next(words)}.\n" for n in range(count))
                path.write_text("".join(lines), encoding="utf-8")
                worker = Worker(model, ours.Reader, reply_flags(model, options), REPLY_TOKENS)
                worker.wait()
                worker.run((path, "Who is in the film?"))
                worker.run((None, "And who made it?"))
            result = worker.finish()
            first, later = result.seconds
            yield f"| {model} | {count:,} | {first:.1f} | {later:.2f} | {result.peak_gb:.2f} |"


def _one_sentence(text: str) -> str:
    return " ".join(text.translate(str.maketrans(".!?", "   ")).split())
