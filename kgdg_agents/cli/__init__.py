"""The `kgdg` command. Its commands import late, so that `kgdg --help` answers at once."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from kgdg_agents.agents.host.presets import PROJECTS, preset_path
from kgdg_agents.errors import as_command_error, require_parlai


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        require_parlai()
    except ModuleNotFoundError as error:
        raise SystemExit(f"Error: {error}") from error
    from kgdg_agents.cli import report, reproduce, score, serve

    parser = argparse.ArgumentParser("kgdg", description="Tools for knowledge-grounded dialogue.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_flags in {
        "score": score.add_flags,
        "serve": serve.add_flags,
        "fetch": _add_fetch_flags,
        "preset": _add_preset_flags,
        "reproduce": reproduce.add_flags,
        "compare": reproduce.add_compare_flags,
        "report": report.add_flags,
        "pack": report.add_pack_flags,
        "study": report.add_study_flags,
        "export": _add_export_flags,
    }.items():
        text = add_flags.__doc__ or sys.modules[add_flags.__module__].__doc__
        add_flags(commands.add_parser(name, help=text, description=text))
    flags, others = parser.parse_known_args(arguments)
    if others and "others" not in flags:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    flags.others = others
    with as_command_error():
        flags.run(flags)


def _add_fetch_flags(parser: argparse.ArgumentParser) -> None:
    """Download all that a model, a preset or a task needs, for a machine with no network."""
    parser.allow_abbrev = False
    parser.usage = "%(prog)s [the flags of train_model]"
    parser.epilog = (
        "For example: -o PRESET, or -mf MODEL, or "
        "-m kgdg_agents/conddl -t kgdg:wow. --meteor false leaves WordNet out."
    )
    parser.set_defaults(run=_fetch, others=[])


def _fetch(flags: argparse.Namespace) -> None:
    from kgdg_agents.agents.fetching import fetch

    for news in fetch(flags.others):
        print(news, flush=True)


def _add_preset_flags(parser: argparse.ArgumentParser) -> None:
    """Print the paths of a paper's presets, joined as ParlAI's -o takes them."""
    parser.epilog = "-o also takes their names: parlai train_model -o conddl/wow,conddl/small"
    parser.add_argument("paper", choices=PROJECTS)
    parser.add_argument("names", nargs="+", metavar="PRESET", help="a later one overrides")
    parser.set_defaults(run=_print_presets)


def _print_presets(flags: argparse.Namespace) -> None:
    print(",".join(str(preset_path(flags.paper, name)) for name in flags.names))


def _add_export_flags(parser: argparse.ArgumentParser) -> None:
    """Write a model's backbone, with adapters merged, as a folder that transformers loads."""
    parser.allow_abbrev = False
    parser.epilog = "Other flags go to the model, such as -m MODULE:CLASS for a class of your own."
    parser.add_argument("model_file", metavar="MODEL", help="a model file, or a zoo: or hf: name")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or an empty folder")
    parser.set_defaults(run=_export, others=[])


def _export(flags: argparse.Namespace) -> None:
    from kgdg_agents.export import export

    for module in export(flags.model_file, flags.folder.expanduser(), flags.others):
        print(f"Left out: {module}.")
    print(f"Wrote {flags.folder}. Its README.md has the input's layout, and the code to run it.")
