"""Makes a zoo model of a trained one: its adapters in half precision, its flags, and checksums."""

import argparse
import json
from pathlib import Path

from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file

from .shipped import CHECKSUMS, checksum

# What ParlAI notes of the machine and the moment.
_LOCAL_FLAGS = (
    *("datapath", "download_path", "model_file", "override", "parlai_home", "starttime"),
    *("corpus_path", "init_model"),
)


def pack(model_file: Path, folder: Path) -> None:
    flags = json.loads(Path(f"{model_file}.opt").read_text(encoding="utf-8"))
    kind = flags["model"].rpartition("/")[2]
    contents = read_model_file(model_file, kind)
    if not contents["architecture"]["lora_rank"]:
        raise InputError(f"{model_file} holds a whole backbone. Train with --lora-rank.")
    # Vectors are small, and some hold a selector's few, sensitive scalars.
    contents["weights"] = {
        name: weight.half() if weight.dim() > 1 else weight
        for name, weight in contents["weights"].items()
    }
    # A checkpoint also has the optimiser's state, which is four times the size of the rest.
    contents["training"] = {
        "number_training_updates": contents["training"]["number_training_updates"]
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_model_file(folder / "model", kind, contents)
    kept = {name: value for name, value in flags.items() if name not in _LOCAL_FLAGS}
    (folder / "model.opt").write_text(json.dumps(kept, indent=1) + "\n", encoding="utf-8")
    (folder / "model.dict").touch()
    names = ("model", "model.opt", "model.dict")
    (folder / CHECKSUMS).write_text("".join(f"{checksum(folder / n)}  {n}\n" for n in names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m kgdg_zoo.pack", description=__doc__)
    parser.add_argument("model_file", type=Path)
    parser.add_argument("folder", type=Path)
    with as_command_error():
        pack(**vars(parser.parse_args()))
