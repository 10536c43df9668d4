"""Real dialogues for the benchmarks, from our teachers."""

import random
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from parlai.core.message import Message
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.utils import logging

Dialogue = list[Message]
Chat = list[dict[str, Any]]


def read(task: str, datatype: str = "valid") -> Iterator[Dialogue]:
    logging.disable()
    opt = ParlaiParser().parse_args(["-t", task, "-dt", datatype])
    teacher = create_task_agent_from_taskname(opt)[0]
    dialogue: Dialogue = []
    while not teacher.epoch_done():
        dialogue.append(teacher.act())
        if dialogue[-1]["episode_done"]:
            yield dialogue
            dialogue = []


def as_chat(dialogue: Dialogue, knowledge: list[Any] | None) -> Chat:
    """The partner's side. Its knowledge comes once, or else each turn brings the corpus's own."""
    chat = [
        {key: message[key] for key in ("text", "knowledge", "chosen_topic") if key in message}
        for message in dialogue
    ]
    if knowledge is not None:
        for message in chat:
            del message["knowledge"]
        chat[0]["knowledge"] = knowledge
    return [message | {"episode_done": message is chat[-1]} for message in chat]


def pool_of(dialogue: Dialogue, size: int) -> list[Any]:
    pieces = chain.from_iterable(message["knowledge"] for message in dialogue)
    return list(islice({str(piece): piece for piece in pieces}.values(), size))


def training_batches(task: str, count: int, size: int) -> list[list[Dialogue]]:
    """Random turns, each as its dialogue so far."""
    turns = [
        (dialogue, end)
        for dialogue in read(task, "train:ordered")
        for end in range(1, len(dialogue) + 1)
    ]
    rng = random.Random(0)
    return [[whole[:end] for whole, end in rng.sample(turns, size)] for _ in range(count)]
