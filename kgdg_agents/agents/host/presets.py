"""Our presets, and a patch to ParlAI by which `-o conddl/wow` finds them.

ParlAI reads `-o` before it imports any agent, and looks only in its own folder and the user's.
So `_discovery` runs `install` as ParlAI loads. It acts only on our names, if ParlAI finds none.
"""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from kgdg_agents.errors import InputError, as_command_error

# The folders of `projects/`. The last runs both papers' models on the corpus that they share.
PROJECTS = ("conddl", "dcdial", "cmu_dog")


def project_file(paper: str, name: str) -> Path:
    return Path(str(files(f"kgdg_projects.{paper}") / name))


def preset_path(paper: str, name: str) -> Path:
    path = project_file(paper, f"{name.removesuffix('.opt')}.opt")
    if not path.is_file():
        names = ", ".join(sorted(p.stem for p in project_file(paper, "").glob("*.opt")))
        raise InputError(f"{paper} has no preset {name}. Give one of {names}.")
    return path


def read_preset(paper: str, name: str) -> dict[str, Any]:
    return json.loads(preset_path(paper, name).read_text(encoding="utf-8"))


def install(opt_module: Any) -> None:
    opt_class = opt_module.Opt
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
