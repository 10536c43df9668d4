"""Runs `kgdg serve` on a free loopback port."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import tiny

KGDG = str(Path(sys.executable).with_name("kgdg"))


@contextmanager
def serving(model_file, judges, *flags):
    command = [KGDG, "serve", "-mf", str(model_file), "--port", "0", *tiny.as_flags(judges), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            addresses = (
                re.search(r"Open (http://127\.0\.0\.1:\d+)", line) for line in server.stdout
            )
            yield next(filter(None, addresses))[1]
        finally:
            server.terminate()
