"""Print the paths of a paper's presets, joined as ParlAI's -o takes them."""

import argparse

from kgdg_agents.agents.host.presets import PROJECTS, preset_path


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "-o also takes their names: parlai train_model -o conddl/wow,conddl/small"
    parser.add_argument("paper", choices=PROJECTS)
    parser.add_argument("names", nargs="+", metavar="PRESET", help="a later one overrides")
    parser.set_defaults(run=run)


def run(flags: argparse.Namespace) -> None:
    print(",".join(str(preset_path(flags.paper, name)) for name in flags.names))
