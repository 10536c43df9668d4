"""Chat with a model on a local web page, or through its JSON API."""

import argparse
import socket
from ipaddress import ip_address

from kgdg_agents.errors import InputError

_LIMITS = {
    "max_chats": (64, "chats that may be open at once"),
    "max_idle_minutes": (30, "close a chat that is idle for this long"),
    "max_queue": (32, "requests that may be at the model or waiting for it"),
    "max_request_bytes": (1_000_000, "the largest request or upload"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other flags, such as --knowledge-path, are those of `parlai interactive`."
    parser.allow_abbrev = False
    parser.add_argument("-mf", "--model-file", required=True, help="a model, or a zoo: path")
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine alone")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    for name, (default, text) in _LIMITS.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(
            flag, type=_positive, default=default, metavar="N", help=f"{text}; default: {default}"
        )
    parser.set_defaults(run=run, others=[])


def run(flags: argparse.Namespace) -> None:
    listener = _listen(flags.host, flags.port)  # First, as a model takes seconds to load.
    import uvicorn

    from kgdg_agents.agents.host.loading import load_agent
    from kgdg_agents.api import Bot
    from kgdg_agents.web.app import create_app
    from kgdg_agents.web.limits import Limits

    agent = load_agent(flags.model_file, flags.others, loglevel="report")
    if agent.searches_documents:
        agent.judges.prepare()  # Or the first visitor would wait for them.
    bot = Bot(agent)
    address, port = listener.getsockname()[:2]
    is_local = ip_address(address).is_loopback
    hosts = frozenset(["localhost", "127.0.0.1", "::1", address, flags.host]) if is_local else None
    app = create_app(bot, Limits(**{name: getattr(flags, name) for name in _LIMITS}), hosts)
    if not is_local:
        print("There is no login: whoever can reach this address can chat and read the knowledge.")
    shown = f"[{address}]" if ":" in address else address
    print(f"Open http://{shown}:{port}/ in a browser. Ctrl+C stops the server.", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen at {host}, port {port}: {error}. Give another --port or --host."
        ) from error


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)
