"""Which model file a run starts from, and what each save may replace."""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from parlai.core.metrics import Metric
from parlai.core.opt import Opt
from parlai.utils import logging
from parlai.utils.distributed import is_primary_worker

from kgdg_agents.agents.flags.shared import minimises_metric, spelled, typed_flags
from kgdg_agents.agents.host.hub import is_downloaded
from kgdg_agents.agents.host.saved_flags import flags_beside
from kgdg_agents.errors import InputError
from kgdg_agents.files.locks import try_lock
from kgdg_agents.files.writing import replacing
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file

CHECKPOINT = ".checkpoint"
# A resumed run may not change these. Its scores must compare with its best so far, and with another
# optimiser ParlAI would restart the schedule.
_FIXED_FOR_A_RUN = ("model", "task", "evaltask", "validation_metric", "optimizer")
# These are saved with the values below, since a saved flag would hold for every later command.
_FOR_ONE_RUN = {
    "beam_block_list_filename": None,
    "cuda_graphs": False,
    "dict_file": None,
    "evidence_threshold": None,
    "fallback_reply": None,
    "frozen_int8": False,
    "gpu": -1,
    "gradient_checkpointing": False,
    "init_model": None,
    "kgdg_split_of": None,
    "knowledge_path": None,
    "meteor": True,
    "no_cuda": False,
    "non_informative_path": None,
    "persona": None,
    "precision": "auto",
    "rank_candidates": False,
    "score_seen": False,
    "skip_generation": False,
    "strict": None,
    "whole_path": None,
    "word_vectors": None,
}


def starting_file(opt: Opt) -> Path | None:
    """The file whose weights this run starts from, by ParlAI's own order of precedence."""
    init_model, model_file = opt.get("init_model"), opt.get("model_file")
    resumes = opt.get("load_from_checkpoint") and (init_model or "").endswith(CHECKPOINT)
    if model_file and Path(model_file).exists() and not resumes:
        return Path(model_file)
    if init_model and not Path(init_model).exists():
        raise InputError(f"--init-model {init_model} does not exist. Check the path.")
    return Path(init_model) if init_model else None


def is_resumed(opt: Opt, start: Path | None) -> bool:
    return start in {Path(f"{opt['model_file']}{suffix}") for suffix in ("", CHECKPOINT)}


def check_resumed_flags(
    opt: Opt, start: Path | None, fixed: Iterable[str], defaults: Mapping[str, Any] = {}
) -> None:
    """Refuse to resume under other training flags, which would pass one run off as another."""
    if start and is_resumed(opt, start):
        refuse_other_flags(opt, start, (*_FIXED_FOR_A_RUN, *fixed), defaults)


def refuse_other_flags(
    opt: Opt, start: Path, fixed: Iterable[str], defaults: Mapping[str, Any] = {}
) -> None:
    """`defaults` stand for flags that did not exist when the run began."""
    before, typed = {**defaults, **flags_beside(start)}, typed_flags(opt)
    for name in fixed:
        if name in typed and name in before and _as_saved(typed[name]) != before[name]:
            raise InputError(
                f"{spelled(name, typed[name])} conflicts with the run in {start}, which used "
                f"{spelled(name, before[name])}. Give another -mf, and add --init-model {start} "
                "if you want to start from its weights."
            )


def _as_saved(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def lock_file(model_file: Path) -> Path:
    return model_file.with_name(f".{model_file.name}.lock")


@contextmanager
def sole_trainer(model_file: Path) -> Iterator[None]:
    """Keeps other commands from training into this file. One worker holds it for all."""
    if not is_primary_worker():
        yield
        return
    if not (lock := try_lock(lock_file(model_file))):
        raise InputError(
            f"Another command is training {model_file}. Wait for it, stop it, or give another -mf."
        )
    try:
        yield
    finally:
        lock.release()


class RunFiles:
    """Writes a run's files. Only a checkpoint holds the optimiser, which is large."""

    def __init__(self, opt: Opt, kind: str, trains: bool) -> None:
        self._opt, self._kind, self._trains = opt, kind, trains
        self._validation: dict[str, Any] | None = None
        if trains and opt.get("model_file"):
            model_file = Path(opt["model_file"])
            zoo = Path(opt["datapath"], "models", "kgdg")
            if zoo in model_file.parents or is_downloaded(model_file):
                raise InputError(
                    "-mf names a zoo or hub model, which training would overwrite. "
                    "Give it as --init-model, with an -mf of your own."
                )
            _make_room(model_file)
            # The loop would refuse too, but only once all had loaded.
            with sole_trainer(model_file) if lock_file(model_file).exists() else nullcontext():
                _drop_torn_statistics(model_file)
            logging.report(f"Model file: {model_file.resolve()}")

    def training_state(self, path: Path) -> dict[str, Any]:
        # ParlAI takes any --init-model that ends in .checkpoint for a resumed run.
        if not (self._trains and is_resumed(self._opt, path)):
            return {}
        return read_model_file(path, self._kind, "training")["training"]

    def note_validation(self, report: dict[str, Any], updates: int) -> None:
        name = self._opt["validation_metric"]
        if name not in report:
            raise InputError(
                f"--validation-metric {name} is not one of {', '.join(sorted(report))}."
            )
        value = report[name].value() if isinstance(report[name], Metric) else report[name]
        if not math.isfinite(value):
            raise InputError(
                f"The validation's {name} is {value}, so training has stopped. The best model is "
                "as it was. Try a lower -lr, with another -mf."
            )
        self._validation = {"metric": name, "value": value, "updates": updates}

    def note_new_score(self, value: float, progress: dict[str, Any]) -> None:
        """Records the best model's score on new validation data, which later models must beat."""
        path = Path(self._opt["model_file"])
        saved = read_model_file(path, self._kind)
        saved["validation"]["value"] = value
        saved["training"]["progress"] = (saved["training"]["progress"] or {}) | progress
        write_model_file(path, self._kind, saved)

    def has_best_model(self) -> bool:
        path = Path(self._opt["model_file"])
        return path.exists() and bool(read_model_file(path, self._kind, "validation")["validation"])

    def save(self, path: Path, contents: dict[str, Any], training: dict[str, Any]) -> None:
        updates = training["number_training_updates"]
        is_current = self._validation is not None and self._validation["updates"] == updates
        validation = self._validation if is_current else None
        if not all(weight.isfinite().all() for weight in contents["weights"].values()):
            raise InputError(
                f"The weights are no longer finite, so {path} was left as it was. "
                "Try a lower -lr, with another -mf."
            )
        if not path.name.endswith(CHECKPOINT):
            training = {name: training[name] for name in ("number_training_updates", "progress")}
        if not self._is_to_be_kept(path, validation, updates):
            contents |= {"training": training, "validation": validation}
            write_model_file(path, self._kind, contents)
        elif Path(f"{path}.opt").exists():
            return
        self._save_companions(path)

    def _is_to_be_kept(self, path: Path, validation: dict[str, Any] | None, updates: int) -> bool:
        """ParlAI ends a resumed or repeated run that found no new best by saving over the best."""
        if not (self._trains and path == Path(self._opt["model_file"]) and path.exists()):
            return False
        saved = read_model_file(path, self._kind, "validation", "training")
        best = saved["validation"]
        if best is None:
            return validation is None and saved["training"]["number_training_updates"] == updates
        if validation is None:
            return True
        if minimises_metric(self._opt):
            return best["value"] <= validation["value"]
        return best["value"] >= validation["value"]

    def _save_companions(self, path: Path) -> None:
        flags = Opt({name: _FOR_ONE_RUN.get(name, value) for name, value in self._opt.items()})
        if flags.get("knowledge_mode") == "gold":
            flags["knowledge_mode"] = "selected"
        with replacing(Path(f"{path}.opt")) as partial:
            flags.save(str(partial))
        with replacing(Path(f"{path}.dict")) as partial:
            partial.touch()  # ParlAI warns about a model that has none.


def _drop_torn_statistics(model_file: Path) -> None:
    """Drops a half-written `.trainstats` file, on which ParlAI would fail.

    A checkpoint has its own counters, so only past logs are lost.
    """
    for path in (Path(f"{model_file}{suffix}.trainstats") for suffix in ("", CHECKPOINT)):
        try:
            json.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValueError:
            logging.warning(f"{path} is not whole, so it starts anew.")
            path.unlink(missing_ok=True)


def _make_room(model_file: Path) -> None:
    if model_file.is_dir():
        raise InputError(
            f"-mf {model_file} is a folder. Name a file, such as {model_file / 'model'}."
        )
    try:
        model_file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=model_file.parent).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the folder of {model_file}: {error.strerror}. Choose another with "
            "-mf, and name any model to start from with --init-model."
        ) from error
