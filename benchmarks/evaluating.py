"""`parlai eval_model`'s world, from the code of any checkout. Import nothing of ours at the top."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

_FOLDERS = {"kgdg_agents": "kgdg_agents", "kgdg_tasks": "tasks", "kgdg_zoo": "zoo"}


def _import_from(checkout: Path) -> None:
    for package, folder in _FOLDERS.items():
        importlib.import_module(package).__path__ = [str(checkout / folder)]
    # Python ran the installed hooks as it started, and they suit only their own code.
    hooks = "kgdg_agents._discovery"
    if not Path(sys.modules[hooks].__file__ or "").is_relative_to(checkout):
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder.__module__ != hooks]
        del sys.modules[hooks]
        importlib.import_module(hooks).install()


class Evaluation:
    """A job is a number of batches, to read, reply to and score."""

    def __init__(self, checkout: Path, flags: Sequence[str]) -> None:
        _import_from(checkout)
        from parlai.core.agents import create_agent
        from parlai.core.worlds import create_task
        from parlai.scripts.eval_model import EvalModel
        from parlai.utils import logging

        from kgdg_agents.agents import base

        if not Path(base.__file__).is_relative_to(checkout):
            raise RuntimeError(f"The agent comes from {base.__file__}, and not from {checkout}.")
        opt = EvalModel.setup_args().parse_args([*flags, "--loglevel", "error"])
        logging.disable()
        self._world = create_task(opt, create_agent(opt))

    def __call__(self, batches: int) -> tuple[int, float]:
        """Returns the turns so far, and their perplexity."""
        for _ in range(batches):
            if not self._world.epoch_done():
                self._world.parley()
        report = self._world.report()
        return int(report["exs"].value()), report["ppl"].value()
