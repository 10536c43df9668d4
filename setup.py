"""Finds the packages, and adds the .pth file by which the stock `parlai` command finds us."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

# Python reads .pth files in name order, so an editable install's own `__editable__` one runs first.
PTH_NAME = "kgdg_agents.pth"
PTH_LINE = "import kgdg_agents._discovery; kgdg_agents._discovery.install()\n"


class BuildWithPth(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel leaves out the build folder and packs the install folder alone.
        editable_root = self.get_finalized_command("install").install_lib
        root = Path(editable_root if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        (root / PTH_NAME).write_text(PTH_LINE, encoding="utf-8")


# ParlAI's wheel owns several plain top-level names, so our other folders install under ours.
FOLDERS = {
    "kgdg_agents": "kgdg_agents",
    "kgdg_projects": "projects",
    "kgdg_tasks": "tasks",
    "kgdg_zoo": "zoo",
}
PACKAGES = [
    f"{name}.{inner}" for name, folder in FOLDERS.items() for inner in find_packages(folder)
]

setup(cmdclass={"build_py": BuildWithPth}, package_dir=FOLDERS, packages=[*FOLDERS, *PACKAGES])
