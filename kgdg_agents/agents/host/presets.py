"""A patch to ParlAI, by which `-o conddl/wow` finds our presets.

ParlAI reads `-o` before it imports any agent, and looks only in its own folder and the user's.
So `_discovery` runs `install` as ParlAI loads. It acts only on our names, if ParlAI finds none.
"""

from typing import Any

from kgdg_agents.errors import as_command_error
from kgdg_agents.research.papers import PROJECTS, preset_path


def install(opt_class: Any) -> None:
    stock_load_init = opt_class.load_init.__func__

    def load_init(cls: Any, optfile: str) -> Any:
        try:
            return stock_load_init(cls, optfile)
        # A run's folder may well have its preset's name.
        except (FileNotFoundError, IsADirectoryError):
            if not _is_ours(optfile):
                raise
        with as_command_error():
            return cls.load(str(preset_path(*optfile.split("/"))))

    opt_class.load_init = classmethod(load_init)


def _is_ours(name: str) -> bool:
    return name.count("/") == 1 and "," not in name and name.partition("/")[0] in PROJECTS
