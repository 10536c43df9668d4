"""Real dialogues for the benchmarks, from our teachers."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from parlai.core.message import Message
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.utils import logging

from kgdg_agents.agents.host.sampling import Shuffle, messages_of

Dialogue = list[Message]
Chat = list[dict[str, Any]]


def read(task: str) -> Iterator[Dialogue]:
    logging.disable()
    opt = ParlaiParser().parse_args(["-t", task, "-dt", "valid"])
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


def training_batches(task: str, count: int, size: int, group: int = 1) -> list[list[Dialogue]]:
    """The first batches of a run with that --turns-per-group. Each turn is its dialogue so far."""
    logging.disable()
    opt = ParlaiParser().parse_args(["-t", task, "-bs", str(size), "--turns-per-group", str(group)])
    teacher = create_task_agent_from_taskname(opt)[0]
    shuffle = Shuffle([], teacher.block_size, seed=0)
    shuffle.turns = teacher.order()
    draws = map(shuffle.get, range(count * size))
    turns = [
        list(islice(messages_of(teacher, draw.episode), (draw.turn or 0) + 1)) for draw in draws
    ]
    return [turns[start : start + size] for start in range(0, len(turns), size)]
