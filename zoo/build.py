"""ParlAI falls back on this module for a name that has no package."""

from kgdg_agents.errors import CommandError

from .shipped import CHECKSUMS, FOLDER


def download(datapath: str) -> None:
    paths = (f"zoo:kgdg/{file.parent.name}/model" for file in FOLDER.glob(f"*/{CHECKSUMS}"))
    raise CommandError(f"The zoo has no such model. Use {' or '.join(sorted(paths))}.")
