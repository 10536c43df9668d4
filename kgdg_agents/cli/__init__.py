"""The `kgdg` command."""

import argparse
from collections.abc import Sequence

from kgdg_agents.errors import as_command_error, require_parlai


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        require_parlai()
    except ModuleNotFoundError as error:
        raise SystemExit(f"Error: {error}") from error
    from kgdg_agents.cli import compare, fetch, preset, report, reproduce, score, serve, study

    parser = argparse.ArgumentParser("kgdg", description="Tools for knowledge-grounded dialogue.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (score, serve, fetch, preset, reproduce, compare, report, study):
        name, text = command.__name__.rpartition(".")[2], command.__doc__
        command.add_flags(commands.add_parser(name, help=text, description=text))
    flags, others = parser.parse_known_args(arguments)
    if others and "others" not in flags:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    flags.others = others
    with as_command_error():
        flags.run(flags)
