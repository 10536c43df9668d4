"""Answers the imports through which ParlAI looks for our agents, teachers, zoo and presets.

ParlAI has no plugin discovery. A .pth file runs `install` when Python starts, so keep this light.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would slow the start of every Python process.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_ALIASES = {
    "parlai.agents.kgdg_agents": "kgdg_agents.agents",
    "parlai.tasks.kgdg": "kgdg_tasks",
    "parlai.zoo.kgdg": "kgdg_zoo",
}
_PATCHES = {"parlai.core.opt": ("presets", "saved_flags"), "parlai.core.build_data": ("hub",)}


def _real_name(name: str) -> str:
    for alias, package in _ALIASES.items():
        if name == alias or name.startswith(alias + "."):
            return package + name[len(alias) :]
    return ""


class _AliasImporter:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        real_name = _real_name(name)
        if not real_name:
            return None
        from importlib.util import find_spec, spec_from_loader

        return spec_from_loader(name, self) if find_spec(real_name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from importlib import import_module

        # Swapping the entry gives both names one module, so no class is defined twice.
        sys.modules[module.__name__] = import_module(_real_name(module.__name__))


class _PatchingImporter:
    """Loads two of ParlAI's modules, and patches them before anything imports names from them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                import warnings
                from importlib import import_module

                # Importing ParlAI gives a warning that no user can act on.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
                    run(module)
                for patch in _PATCHES[name]:
                    import_module(f"kgdg_agents.agents.host.{patch}").install(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def install() -> None:
    if not any(isinstance(finder, _AliasImporter) for finder in sys.meta_path):
        sys.meta_path[:0] = [_AliasImporter(), _PatchingImporter()]
