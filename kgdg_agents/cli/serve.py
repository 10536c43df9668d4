"""Chat with a model on a local web page, through its JSON API, or by OpenAI's protocol."""

import argparse
import os
import re
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import PurePath

from kgdg_agents.errors import InputError

_LIMITS = {
    "max_chats": (64, "chats that may be open at once"),
    "max_idle_minutes": (30, "close a chat that is idle for this long"),
    "max_queue": (32, "requests that may be at the model or waiting for it"),
    "max_upload_seconds": (60, "the longest that a request may take to arrive"),
    "max_index_megabytes": (500, "memory for the indexes of all chats' documents together"),
}
_MOST_BYTES_OF_JSON = 5_000_000
# Indexing words is plain Python, and a reply would wait this long for it at each of its many steps.
_SECONDS_BETWEEN_THREADS = 1e-4


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other flags, such as --knowledge-path, are those of `parlai interactive`."
    parser.allow_abbrev = False
    parser.add_argument("-mf", "--model-file", help="a model, a zoo: path, or hf:OWNER/NAME")
    parser.add_argument(
        "-m",
        "--model",
        help="your own MODULE:CLASS for that model; or, alone, kgdg_agents/prompted",
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine alone")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument(
        "--api-key",
        default=os.environ.get("KGDG_API_KEY"),
        help="require `Authorization: Bearer KEY`; default: the variable KGDG_API_KEY, if set",
    )
    parser.add_argument(
        "--allow-origin",
        type=_origin,
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let this site's or program's pages call the server; may be repeated",
    )
    parser.add_argument(
        "--append-source",
        action="store_true",
        help="under /v1, end each reply's text with its source",
    )
    parser.add_argument(
        "--max-request-bytes",
        type=_positive,
        metavar="N",
        help="the largest request or upload; default: 50 MB for a file, and 5 MB for JSON",
    )
    for name, (default, text) in _LIMITS.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(
            flag, type=_positive, default=default, metavar="N", help=f"{text}; default: {default}"
        )
    parser.set_defaults(run=run, others=[])


def run(flags: argparse.Namespace) -> None:
    if not (flags.model_file or flags.model == "kgdg_agents/prompted"):
        raise InputError("Give a model as -mf, or -m kgdg_agents/prompted.")
    key = flags.api_key
    if key is not None and not (key.isascii() and key.isprintable() and key.split() == [key]):
        raise InputError("The API key is empty, or has a space or an accent. Give another.")
    listener = _listen(flags.host, flags.port)  # First, as a model takes seconds to load.
    from kgdg_agents.agents.loading import load_agent
    from kgdg_agents.api import Bot
    from kgdg_agents.files.limits import MOST_KNOWLEDGE_BYTES
    from kgdg_agents.web.app import Server, create_app
    from kgdg_agents.web.guard import Access
    from kgdg_agents.web.limits import Limits

    model = flags.model_file or flags.model
    named = ["--model", flags.model] if flags.model and flags.model_file else []
    agent = load_agent(model, [*named, *flags.others], loglevel="report")
    if agent.searches_documents:
        # Otherwise the first visitor would wait for these models to load.
        agent.cross_encoders.prepare()
    bot = Bot(agent)
    address, port = listener.getsockname()[:2]
    is_local = ip_address(address).is_loopback
    # With a key, a proxy may pass on requests under any name.
    names = ["localhost", "127.0.0.1", "::1", address, flags.host]
    hosts = frozenset(names) if is_local and not key else None
    limits = Limits(
        **{name: getattr(flags, name) for name in _LIMITS},
        max_request_bytes=flags.max_request_bytes or _MOST_BYTES_OF_JSON,
        max_file_bytes=min(flags.max_request_bytes or MOST_KNOWLEDGE_BYTES, MOST_KNOWLEDGE_BYTES),
    )
    app = create_app(bot, _name_of(model), limits, flags.append_source)
    server = Server(app, limits, Access(hosts, key, frozenset(flags.allow_origin)))
    if not (is_local or key):
        print(
            "Warning: whoever can reach this address can chat and read the knowledge. "
            "Set --api-key."
        )
    sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)
    # The processes that read uploads must not import scripts of the working folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    shown = f"[{address}]" if ":" in address else address
    print(f"Open http://{shown}:{port}/ in a browser. Ctrl+C stops the server.", flush=True)
    with suppress(KeyboardInterrupt):
        server.run([listener])


def _name_of(model_file: str) -> str:
    """What clients list the model as. It gives no path of this machine away."""
    path = PurePath(model_file)
    return path.parent.name if path.name == "model" and path.parent.name else path.name


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen at {host}, port {port}: {error}. Give another --port or --host."
        ) from error


def _origin(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w+.-]*://[^/\s*,]+/?", text):
        raise argparse.ArgumentTypeError(
            f"{text} is no origin. Give one scheme, host and port, such as http://localhost:3000"
        )
    return text.lower().removesuffix("/")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)
