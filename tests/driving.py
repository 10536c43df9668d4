"""Ways to drive teachers, and to write the files that they read."""

import json

from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname


def teacher(task, *flags, datatype="train:ordered"):
    arguments = ["-t", task, "-dt", datatype, *map(str, flags)]
    return create_task_agent_from_taskname(ParlaiParser(True, False).parse_args(arguments))[0]


def messages(task, *flags, datatype="train:ordered"):
    source = teacher(task, *flags, datatype=datatype)
    return [source.act() for _ in range(source.num_examples())]


def texts(pieces):
    return [piece["text"] for piece in pieces]


def write(path, content):
    """A list becomes JSON Lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(value) + "\n" for value in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
