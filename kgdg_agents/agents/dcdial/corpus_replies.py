"""Reads the replies of a run's tasks, from which false replies are drawn."""

from collections.abc import Iterator
from itertools import islice

from parlai.core.opt import Opt
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.tasks.tasks import ids_to_tasks
from parlai.utils.data import DatatypeHelper

from kgdg_agents.agents.messages import clean, read_labels
from kgdg_agents.models.dcdial.false_replies import FalseReplies

# A stream may be too long to hold.
_MOST_REPLIES = 200_000


class CorpusReplies:
    """A turn gets false replies from its own split, or having been seen would give some away."""

    def __init__(self, opt: Opt) -> None:
        self._opt = opt
        self._splits: dict[str, FalseReplies] = {}

    def for_reply(self, reply: str, is_training: bool) -> FalseReplies:
        datatype = self._opt["datatype"]
        fold = DatatypeHelper.fold(datatype)
        if is_training or fold != "train" or "evalmode" in datatype:
            return self._split(fold)
        # ParlAI does not tell an agent which split it is being scored on.
        return self._split("valid" if reply in self._split("valid") else "test")

    def _split(self, fold: str) -> FalseReplies:
        if fold not in self._splits:
            opt = self._opt
            tasks = opt["task"]
            if fold != DatatypeHelper.fold(opt["datatype"]) and opt.get("evaltask"):
                tasks = opt["evaltask"]
            self._splits[fold] = FalseReplies(
                self._read(task, fold) for task in ids_to_tasks(tasks).split(",")
            )
        return self._splits[fold]

    def _read(self, task: str, fold: str) -> list[str]:
        datatype = "train:ordered" if fold == "train" else fold
        datatype += ":stream" if DatatypeHelper.is_streaming(self._opt["datatype"]) else ""
        opt = Opt(self._opt, task=task, datatype=datatype, batchsize=1, is_unsharded=True)
        replies = list(islice(_replies(opt), _MOST_REPLIES))
        if fold != "train" and len(set(replies)) < 2:  # A small file may hold out a single reply.
            replies += self._read(task, "train")
        return replies


def _replies(opt: Opt) -> Iterator[str]:
    teacher = create_task_agent_from_taskname(opt)[0]
    while not teacher.epoch_done():
        yield from map(clean, read_labels(teacher.act())[:1])
