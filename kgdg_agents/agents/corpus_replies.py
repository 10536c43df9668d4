"""Reads the replies of a run's tasks, from which false replies are drawn."""

from collections.abc import Iterator
from itertools import islice

from parlai.core.opt import Opt
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.tasks.tasks import ids_to_tasks
from parlai.utils.data import DatatypeHelper

from kgdg_agents.agents.messages import clean
from kgdg_agents.models.dcdial.false_replies import FalseReplies

# A stream may be too long to hold.
_MOST_REPLIES = 200_000


def read_false_replies(opt: Opt, for_training: bool) -> FalseReplies:
    """Held-out turns get held-out false replies, or having been seen would give those away."""
    fold, tasks = DatatypeHelper.fold(opt["datatype"]), opt["task"]
    if for_training or "evalmode" in opt["datatype"]:
        fold = "train:ordered"
    elif fold == "train":
        fold, tasks = "valid", opt.get("evaltask") or tasks
    datatype = fold + (":stream" if DatatypeHelper.is_streaming(opt["datatype"]) else "")
    return FalseReplies(
        islice(_replies(Opt(opt, task=task, datatype=datatype, batchsize=1)), _MOST_REPLIES)
        for task in ids_to_tasks(tasks).split(",")
    )


def _replies(opt: Opt) -> Iterator[str]:
    teacher = create_task_agent_from_taskname(opt)[0]
    while not teacher.epoch_done():
        message = teacher.act()
        yield from map(clean, message.get("labels") or message.get("eval_labels") or ())
