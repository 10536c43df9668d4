"""A patch to ParlAI: an evaluation that resumes where it stopped.

`eval_model` writes nothing until its end. So our agents save each batch of replies, and the same
command takes those again in place of writing new ones. Scores and logs are then made as usual.
"""

import hashlib
import inspect
import pickle
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from parlai.core.message import Message
from parlai.core.metrics import Metric
from parlai.core.opt import Opt
from parlai.utils import logging
from parlai.utils.distributed import get_rank

import kgdg_agents
from kgdg_agents.agents.host.trainable import TrainableAgent
from kgdg_agents.agents.messages import EvidenceField
from kgdg_agents.chat.vector_store import cache_folder
from kgdg_agents.errors import CommandError

_SCRIPT = "parlai.scripts.eval_model"
# No reply depends on these, so a command may change them and still resume.
_HARMLESS = {
    *("batchsize", "dynamic_batching", "num_examples", "display_examples", "log_every_n_secs"),
    *("loglevel", "override", "port", "report_filename", "starttime", "world_logs"),
}
_unfinished: list["SavedReplies"] = []


def install() -> None:
    main = sys.modules["__main__"]
    is_main = getattr(main.__spec__, "name", None) == _SCRIPT  # Under `python -m`.
    script: Any = main if is_main else sys.modules.get(_SCRIPT)
    if script and not isinstance(script._eval_single_world, partial):
        script._eval_single_world = partial(_evaluate, script._eval_single_world)
        script._save_eval_stats = partial(_finish, script._save_eval_stats)


def _evaluate(stock: Callable[..., Any], opt: Opt, agent: Any, task: str) -> Any:
    if not isinstance(agent, TrainableAgent):
        return stock(opt, agent, task)
    if not agent.saved_replies:
        agent.saved_replies = SavedReplies(opt, agent)
        _unfinished[:] = [agent.saved_replies]
    with _saying_how_to_resume():
        Path(opt["report_filename"]).parent.mkdir(parents=True, exist_ok=True)
        return stock(opt, agent, task)


def _finish(stock: Callable[..., None], opt: Opt, report: Any) -> None:
    if not _unfinished:
        return stock(opt, report)
    with _saying_how_to_resume():
        stock(opt, report)
    with suppress(OSError):
        _unfinished.pop().path.unlink()


@contextmanager
def _saying_how_to_resume() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        saved = _unfinished.pop()
        news = f"{saved.count:,} finished turns are saved, and the same command resumes."
        if isinstance(error, KeyboardInterrupt):
            logging.report(f"Stopped. {news}")
            sys.exit(128 + signal.SIGINT)
        if isinstance(error, OSError):
            raise CommandError(
                f"Cannot write {error.filename or 'the results'}: {error.strerror or error}. "
                f"Check the disk's space and the folder's permissions. {news}"
            ) from error
        raise


class SavedReplies:
    """A cache for one model, one set of flags and one version of the code."""

    def __init__(self, opt: Opt, agent: TrainableAgent) -> None:
        name = f"{_identity(agent)[:16]}.unfinished"
        # Beside the log, a folder that cannot take it shows at once, and not after hours.
        log = self._log = opt["world_logs"] and Path(opt["world_logs"])
        self.path = log.with_name(f".{name}") if log else cache_folder() / "evaluations" / name
        self._replies: dict[bytes, Message] = {}
        self._is_writable = True
        with suppress(OSError), self.path.open("r+b") as file:
            whole = 0
            with suppress(Exception):  # The file's end, or a batch that a kill cut short.
                while True:
                    self._replies |= _ReplyUnpickler(file).load()
                    whole = file.tell()
            file.truncate(whole)
        self.count = len(self._replies)
        if self.count:
            logging.report(f"Resuming: {self.count:,} finished turns are in {self.path}.")

    def act(
        self, observations: Sequence[Message], batch_act: Callable[[list[Message]], list[Message]]
    ) -> list[Message]:
        keys = list(map(_key, observations))
        replies = [self._replies.pop(key, None) for key in keys]
        if missing := [index for index, reply in enumerate(replies) if reply is None]:
            written = batch_act([observations[index] for index in missing])
            for index, reply in zip(missing, written, strict=True):
                replies[index] = reply
            self._add({keys[i]: replies[i] for i in missing if not observations[i].is_padding()})
        return replies

    def _add(self, replies: dict[bytes, Message]) -> None:
        if not self._is_writable:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(pickle.dumps(replies))
            self.count += len(replies)
        except OSError as error:
            if self._log:
                raise OSError(error.errno, error.strerror, str(self._log)) from error
            self._is_writable = False
            logging.warning(
                f"Cannot save finished turns in {self.path.parent}: {error.strerror}. To be able "
                "to resume, give --world-logs, or set KGDG_CACHE to another folder."
            )


class _ReplyUnpickler(pickle.Unpickler):
    """Makes only what a reply holds, so that a planted file runs no code."""

    _MODULES = ("kgdg_agents.dialogue", "kgdg_agents.metrics.statistics")

    def find_class(self, module: str, name: str) -> Any:
        found = vars(sys.modules[module])[name]
        is_metric = isinstance(found, type) and issubclass(found, Metric)
        if (
            is_metric
            or found in (Counter, EvidenceField, Message)
            or found.__module__ in self._MODULES
        ):
            return found
        raise pickle.UnpicklingError(f"{module}.{name}")


def _key(observation: Message) -> bytes:
    fields = ("example_id", "example", "eval_labels", "label_candidates")
    return hashlib.sha256(ascii([observation.get(name) for name in fields]).encode()).digest()


def _identity(agent: TrainableAgent) -> str:
    package = Path(kgdg_agents.__file__).parent
    classes = filter(None, (inspect.getsourcefile(each) for each in type(agent).__mro__[:-1]))
    files = [*sorted(package.rglob("*.py")), *map(Path, classes), *filter(None, [agent.start_file])]
    versions = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    flags = sorted((name, str(value)) for name, value in agent.opt.items() if name not in _HARMLESS)
    return hashlib.sha256(ascii([versions, flags, get_rank()]).encode()).hexdigest()
