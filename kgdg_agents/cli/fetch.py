"""Download all that a model, a preset or a task needs, for a machine with no network."""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.usage = "%(prog)s [the flags of train_model]"
    parser.epilog = (
        "For example: -o PRESET, or -mf MODEL, or "
        "-m kgdg_agents/conddl -t kgdg:wow. --meteor false leaves WordNet out."
    )
    parser.set_defaults(run=run, others=[])


def run(flags: argparse.Namespace) -> None:
    # ParlAI takes seconds to import, which `kgdg --help` should not.
    from kgdg_agents.agents.host.fetching import fetch

    for news in fetch(flags.others):
        print(news, flush=True)
