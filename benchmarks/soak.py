"""Clients upload, chat and disconnect at random. Fails on a server error or another's text.

python -m benchmarks.soak --minutes 10
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import requests

from benchmarks.server import Server, sentences, serving

_MARK = re.compile(r"Client(\d+)x")
_SIZES = (5, 5, 20, 20, 60, 300)
_SHARE_IMPATIENT = 0.2


def visit(server: Server, number: int, text: list[str], until: float) -> Counter[str]:
    """Every sentence of a client's documents has its number."""
    random, outcomes = Random(number), Counter[str]()
    chat, document = "", [""]
    while time.monotonic() < until:
        patience = random.uniform(0.01, 1) if random.random() < _SHARE_IMPATIENT else None
        action = random.choice(["reply"] * 6 + ["upload", "close"]) if chat else "open"
        try:
            answer = None
            if action == "open":
                chat = server.open()
                action = "upload"
            if action == "upload":
                drawn = random.sample(text, min(len(text), random.choice(_SIZES)))
                document = [f"Client{number}x notes: {sentence}" for sentence in drawn]
                answer = server.call("PUT", f"{chat}/knowledge", patience, knowledge=document)
            elif action == "reply":
                asked = f"What about {' '.join(random.choice(document).split()[2:8])}?"
                answer = server.call("POST", f"{chat}/replies", patience, text=asked)
            else:
                chat, closing = "", chat
                server.call("DELETE", closing)
            is_own = set(_MARK.findall(json.dumps(answer))) <= {str(number)}
            outcomes[action if is_own else "another's text"] += 1
        except requests.Timeout:
            outcomes["disconnected"] += 1
        except requests.HTTPError as error:
            outcomes[f"status {getattr(error.response, 'status_code', 0)}"] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--model", default="zoo:kgdg/conddl_wow/model")
    parser.add_argument("--task", default="kgdg:wow")
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=10)
    flags, for_server = parser.parse_known_args()
    text = sentences(flags.task, 20_000)
    with (
        TemporaryDirectory() as cache,
        serving(flags.model, Path(cache), *for_server) as server,
        ThreadPoolExecutor(flags.clients) as pool,
    ):
        until = time.monotonic() + 60 * flags.minutes
        visits = [pool.submit(visit, server, n, text, until) for n in range(flags.clients)]
        while wait(visits, 6 * flags.minutes).not_done:
            print(f"{server.memory_gb('RssAnon'):.2f} GB, without mapped files", flush=True)
        outcomes = sum((each.result() for each in visits), Counter[str]())
    print(*(f"{name}: {count}" for name, count in sorted(outcomes.items())), sep="\n")
    sys.exit(bool(outcomes["status 500"] or outcomes["another's text"]))


if __name__ == "__main__":
    main()
