"""Runs `kgdg serve` on a free loopback port."""

import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import tiny
from forking import fork, log_to

from kgdg_agents.cli import main

KGDG = str(Path(sys.executable).with_name("kgdg"))


@contextmanager
def serving(model_file, cross_encoders, *flags):
    with started(model_file, cross_encoders, *flags) as (_, address):
        yield address


@contextmanager
def started(model_file, cross_encoders, *flags):
    """The process, and its address."""
    reading, writing = os.pipe()

    def serve():
        log_to(open(writing, "w", buffering=1))  # noqa: SIM115
        model = ["-mf", str(model_file)] if model_file else []
        main(["serve", *model, "--port", "0", *tiny.as_flags(cross_encoders), *flags])

    server = fork(serve)
    os.close(writing)
    try:
        with open(reading) as lines:
            addresses = (re.search(r"Open (http://127\.0\.0\.1:\d+)", line) for line in lines)
            yield server, next(filter(None, addresses))[1]
    finally:
        server.kill()
        server.join()
