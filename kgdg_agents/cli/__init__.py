"""The `kgdg` command."""

import argparse
from collections.abc import Sequence

from kgdg_agents.cli import score
from kgdg_agents.errors import as_command_error


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("kgdg", description="Tools for knowledge-grounded dialogue.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    score.add_flags(commands.add_parser("score", help=score.__doc__, description=score.__doc__))
    flags = parser.parse_args(arguments)
    with as_command_error():
        flags.run(flags)
