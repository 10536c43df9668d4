"""Which model file a run starts from, and what each save may replace."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from parlai.core.metrics import Metric
from parlai.core.opt import Opt
from parlai.utils import logging

from kgdg_agents.agents.flags import minimises_metric, spelled, typed_flags
from kgdg_agents.errors import InputError
from kgdg_agents.models.model_file import read_model_file, write_model_file

_CHECKPOINT = ".checkpoint"
_NEGLIGIBLE_SHARE = 0.05
# Saved flags come back in every later command, where these would come as a surprise.
_FOR_ONE_RUN = {
    "beam_block_list_filename": None,
    "cuda_graphs": False,
    "dict_file": None,
    "evidence_threshold": None,
    "fallback_reply": None,
    "init_model": None,
    "knowledge_path": None,
    "meteor": True,
    "non_informative_path": None,
    "persona": None,
    "precision": "auto",
    "skip_generation": False,
    "strict": False,
    "word_vectors": None,
}


def starting_file(opt: Opt) -> Path | None:
    """The file whose weights this run starts from, by ParlAI's own order of precedence."""
    init_model, model_file = opt.get("init_model"), opt.get("model_file")
    resumes = opt.get("load_from_checkpoint") and (init_model or "").endswith(_CHECKPOINT)
    if model_file and Path(model_file).exists() and not resumes:
        return Path(model_file)
    if init_model and not Path(init_model).exists():
        raise InputError(f"--init-model {init_model} does not exist. Check the path.")
    return Path(init_model) if init_model else None


def is_resumed(opt: Opt, start: Path | None) -> bool:
    return start in {Path(f"{opt['model_file']}{suffix}") for suffix in ("", _CHECKPOINT)}


def check_resumed_flags(opt: Opt, start: Path | None, fixed: Iterable[str]) -> None:
    """Refuse to resume under other training flags, which would pass one run off as another."""
    if start and is_resumed(opt, start):
        refuse_other_flags(opt, start, fixed)


def refuse_other_flags(opt: Opt, start: Path, fixed: Iterable[str]) -> None:
    if not Path(f"{start}.opt").exists():
        return
    before, typed = Opt.load(f"{start}.opt"), typed_flags(opt)
    for name in fixed:
        if name in typed and name in before and typed[name] != before[name]:
            raise InputError(
                f"{spelled(name, typed[name])} conflicts with the run in {start}, which used "
                f"{spelled(name, before[name])}. Give another -mf, and add --init-model {start} "
                "if you want to start from its weights."
            )


class Keeper:
    """Writes a run's files. Only a checkpoint holds the optimiser, which is large."""

    def __init__(self, opt: Opt, kind: str, trains: bool) -> None:
        self._opt, self._kind, self._trains = opt, kind, trains
        self._validation: dict[str, Any] | None = None
        if trains and opt.get("model_file"):
            model_file = Path(opt["model_file"])
            if Path(opt["datapath"], "models", "kgdg") in model_file.parents:
                raise InputError(
                    "-mf names a zoo model, which training would overwrite. "
                    "Give it as --init-model, with an -mf of your own."
                )
            _make_room(model_file)
            logging.report(f"Model file: {model_file.resolve()}")

    def training_state(self, path: Path) -> dict[str, Any]:
        # ParlAI takes any --init-model that ends in .checkpoint for a resumed run.
        if not (self._trains and is_resumed(self._opt, path)):
            return {}
        return read_model_file(path, self._kind, "training").get("training", {})

    def note_validation(self, report: dict[str, Any], updates: int) -> None:
        name = self._opt["validation_metric"]
        if name not in report:
            raise InputError(
                f"--validation-metric {name} is not one of {', '.join(sorted(report))}."
            )
        value = report[name].value() if isinstance(report[name], Metric) else report[name]
        self._validation = {"metric": name, "value": value, "updates": updates}

    def warn_of_dropped_updates(self, updates: int) -> None:
        dropped = updates - self._validation["updates"] if self._validation else 0
        if dropped > _NEGLIGIBLE_SHARE * updates:
            logging.warning(
                f"The last {dropped} of {updates} updates came after the last validation, so they "
                "are not in the saved model. To keep more, validate more often (-veps, -vstep)."
            )

    def save(self, path: Path, contents: dict[str, Any], training: dict[str, Any]) -> None:
        updates = training["number_training_updates"]
        is_current = self._validation is not None and self._validation["updates"] == updates
        validation = self._validation if is_current else None
        if path.name.endswith(_CHECKPOINT):
            contents["training"] = training
        elif self._holds_a_better_model(path, validation):
            # ParlAI ends a resumed run that found no new best by saving over the best.
            logging.report(f"Keeping the best validated model in {path}")
            return
        else:
            contents["training"] = {"number_training_updates": updates}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_model_file(path, self._kind, contents | {"validation": validation})
        self._save_flags(Path(f"{path}.opt"))

    def _holds_a_better_model(self, path: Path, validation: dict[str, Any] | None) -> bool:
        if not (self._trains and path == Path(self._opt["model_file"]) and path.exists()):
            return False
        best = read_model_file(path, self._kind, "validation")["validation"]
        if best is None or best["metric"] != self._opt["validation_metric"]:
            return False
        if validation is None:
            return True
        if minimises_metric(self._opt):
            return best["value"] <= validation["value"]
        return best["value"] >= validation["value"]

    def _save_flags(self, path: Path) -> None:
        flags = Opt({name: _FOR_ONE_RUN.get(name, value) for name, value in self._opt.items()})
        if flags.get("knowledge_mode") == "gold":
            flags["knowledge_mode"] = "selected"
        partial = f"{path}.partial"
        flags.save(partial)
        os.replace(partial, path)


def _make_room(model_file: Path) -> None:
    if model_file.is_dir():
        raise InputError(
            f"-mf {model_file} is a folder. Name a file, such as {model_file / 'model'}."
        )
    try:
        model_file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder for {model_file}: {error.strerror}. Choose another with -mf."
        ) from error
