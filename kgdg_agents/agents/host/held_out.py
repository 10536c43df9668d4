"""A patch to ParlAI, by which a model is scored only on dialogues that it has not seen.

An agent never meets its teacher. So once one of ours is made, `install` wraps the function that
brings the two together. It leaves other agents' worlds alone.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from parlai.core import worlds
from parlai.core.loader import load_teacher_module
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.utils import logging
from parlai.utils.data import DatatypeHelper
from parlai.utils.distributed import all_gather_list
from parlai.utils.misc import warn_once

from kgdg_agents.agents.flags.shared import is_scored, is_train_model, spelled, typed_flags
from kgdg_agents.agents.host.data_record import DataRecord, Exchange
from kgdg_agents.agents.host.run_data import data_fingerprint, teachers_of
from kgdg_agents.agents.host.sampling import (
    Shuffle,
    SinglePass,
    has_random_access,
    messages_of,
    serve,
)
from kgdg_agents.agents.host.saved_flags import flags_beside
from kgdg_agents.agents.host.saving import is_resumed
from kgdg_agents.agents.host.trainable import TrainableAgent
from kgdg_agents.agents.messages import read_labels, read_message
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.storage.model_file import read_model_file

_stock_create_task_world = worlds.create_task_world
# These say how one command scores or shows the data, and not what the data is.
_OF_ONE_COMMAND = {
    *("help", "helpall", "eval_dialogues", "kgdg_split_of", "knowledge_in_text", "score_seen"),
    *("mutators", "prepend_gold_knowledge", "teacher_seed", "meteor", "word_vectors"),
    *("corpus_path", "supported_model", "bertscore_model", "turns_per_group"),
}
_OWN_DATA = "kgdg:file"
# With another file, the flags that described the old one do not hold.
_FILES = ("kgdg_data", "fromfile_datapath", "jsonfile_datapath")


def install() -> None:
    worlds.create_task_world = _create_task_world


def _create_task_world(opt: Opt, user_agents: list[Any], default_world: Any = None) -> Any:
    agent = user_agents[0] if user_agents else None
    has_teacher = not (opt.get("interactive_task") or opt.get("selfchat_task"))
    if not (isinstance(agent, TrainableAgent) and has_teacher):
        return _stock_create_task_world(opt, user_agents, default_world)
    task, fold = opt["task"], DatatypeHelper.fold(opt["datatype"])
    is_checked = fold != "train" and is_scored(opt)
    with as_command_error():
        before = _flags_of_the_run(agent, opt)
        _inherit(opt, before)
        if agent.start_file and not (agent.data_record.trained.exchanges or opt.get("score_seen")):
            _rebuild_record(agent.data_record, agent.start_file, opt, before)
        if agent.start_file and not opt.get("kgdg_split_of"):
            opt["kgdg_split_of"] = str(agent.start_file)
        if is_checked:  # A stream cannot be sampled, and held-out data is small enough to hold.
            opt["datatype"] = DatatypeHelper.strip_stream(opt["datatype"])
        world = _stock_create_task_world(opt, user_agents, default_world)
        if is_train_model(opt) and fold == "train":
            _note_held_out(agent.data_record, Opt(opt, task=task, eval_dialogues=0))
            agent.data_record.teachers[task] = _data_flags(task, world.get_task_agent().opt)
            for teacher in teachers_of(world):
                _prepare_training(teacher, agent.data_record, opt)
            sizes = (t.num_examples() / t.opt.get("train_fraction", 1) for t in teachers_of(world))
            agent.turns_an_epoch = sum(sizes) or math.inf
        elif is_checked:
            record = agent.data_record
            kept_out = sum(_keep_seen_out(teacher, record, opt) for teacher in teachers_of(world))
            opt["kept_out"] = world.opt["kept_out"] = kept_out  # For the world log's metadata.
            opt["trained"] = world.opt["trained"] = agent.data_record.amount
    return world


def _data_flags(task: str, values: Mapping[str, Any]) -> dict[str, Any]:
    parser, teacher = ParlaiParser(False, False), load_teacher_module(task)
    if hasattr(teacher, "add_cmdline_args"):
        teacher.add_cmdline_args(parser, partial_opt=Opt())
    names = {action.dest for action in parser._actions} - _OF_ONE_COMMAND
    return {name: values[name] for name in sorted(names) if name in values}


def _flags_of_the_run(agent: TrainableAgent, opt: Opt) -> dict[str, Any]:
    """The flags that the model had for this teacher. Empty for other data, or a new run."""
    start, task = agent.start_file, opt["task"]
    if not start or (is_train_model(opt) and not is_resumed(opt, start)):
        return {}
    saved = flags_beside(start)  # A model of an older format has them only there.
    teachers = {task: saved} if task in (saved.get("task") or "").split(",") else {}
    teachers |= agent.data_record.teachers
    alike = (teachers[each] for each in teachers if _teacher_name(each) == _teacher_name(task))
    flags = _data_flags(task, teachers.get(task) or next(alike, {}))
    inline = _inline_flags(task)
    typed = typed_flags(opt) | inline
    files = ((typed.get(name), flags.get(name)) for name in _FILES)
    if any(new and old and Path(new).resolve() != Path(old).resolve() for new, old in files):
        return {}
    return {name: value for name, value in flags.items() if name in opt and name not in inline}


def _inline_flags(task: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in task.split(":") if "=" in part)
    return {name.replace("-", "_"): value for name, value in pairs}


def _teacher_name(task: str) -> list[str]:
    return [part for part in task.split(":") if "=" not in part]


def _inherit(opt: Opt, flags: Mapping[str, Any]) -> None:
    typed = typed_flags(opt)
    taken = {
        name: value for name, value in flags.items() if name not in typed and value != opt[name]
    }
    if taken:
        opt.update(taken, override=typed | taken)
        words = " ".join(spelled(name, value) for name, value in taken.items())
        logging.report(f"As in the model's training, {opt['task']} gets {words}.")


def _note_held_out(record: DataRecord, opt: Opt) -> None:
    for fold in ("valid", "test"):
        with suppress(Exception):  # A task may lack one, and ParlAI says so if the run needs it.
            record.hold_out(list(_read_through(opt, fold)))
    record.held_out.update(*all_gather_list(record.held_out))


def _prepare_training(teacher: Any, record: DataRecord, opt: Opt) -> None:
    is_indexed = has_random_access(teacher)
    dialogues = _dialogues(teacher) if is_indexed else list(_read_through(teacher.opt))
    record.trained.add(dialogues)
    # Each worker may have read only a shard of the data.
    record.trained.update(*all_gather_list(record.trained))
    record.splits.update(getattr(teacher, "splits", {}))
    if is_indexed and teacher.random and dialogues:
        lengths, block_size = list(map(len, dialogues)), getattr(teacher, "block_size", 1)
        shuffle = Shuffle(lengths, block_size, opt.get("seed") or 0)
        if block_size > 1:
            shuffle.turns = teacher.order()
        serve(teacher, shuffle)


def _rebuild_record(record: DataRecord, model: Path, opt: Opt, before: Mapping[str, Any]) -> None:
    """A model of an older format has none, but its flags say what it was trained on."""
    saved = flags_beside(model)
    if saved.get("task") != _OWN_DATA:
        # A corpus is read again only where other flags may have moved its splits.
        if any(opt[name] != value for name, value in before.items()):
            record.trained.add(list(_read_through(Opt({**opt, **before, "override": before}))))
        return
    flags = _data_flags(_OWN_DATA, saved) | {"eval_dialogues": saved.get("eval_dialogues", 0)}
    own = {"task": _OWN_DATA, "model": None, "score_seen": True, "override": flags}
    teachers = []
    with suppress(InputError):
        for datatype in ("train:ordered", "valid"):
            teachers += create_task_agent_from_taskname(Opt(opt | flags | own, datatype=datatype))
    then = (read_model_file(model, None, "training")["training"].get("progress") or {}).get("data")
    news = f"{model} has an older format, which does not record its dialogues"
    if len(teachers) == 2 and then in (None, data_fingerprint(teachers, ())):
        record.hold_out(teachers[1].exchanges())
        record.trained.add(teachers[0].exchanges())
        record.validated.add(teachers[1].exchanges(), record.trained.common)
    elif opt["task"] == _OWN_DATA and before and Path(flags["kgdg_data"]).is_file():
        raise InputError(
            f"{news}, and {flags['kgdg_data']} has changed since, which moves dialogues between "
            "its splits. Restore that file, or train a new model on it."
        )
    else:
        warn_once(f"{news}, and {flags['kgdg_data']} is not as it was, so none can be kept out.")


def _keep_seen_out(teacher: Any, record: DataRecord, opt: Opt) -> int:
    fold, is_indexed = DatatypeHelper.fold(opt["datatype"]), has_random_access(teacher)
    dialogues = _dialogues(teacher) if is_indexed else list(_read_through(teacher.opt, fold))
    seen = set() if opt.get("score_seen") else record.seen_among(dialogues, fold)
    count, total = map(sum, zip(*all_gather_list((len(seen), len(dialogues))), strict=True))
    how = "trained or validated" if fold == "test" else "trained"
    news = f"This model is {how} on {count:,} of the {total:,} {fold} episodes of {teacher.getID()}"
    # A run that has just ended is not to fail for want of a test set.
    may_be_empty = is_train_model(opt) and fold == "test"
    if count and not (is_indexed and (count < total or may_be_empty)):
        flag = "--evaltask" if is_train_model(opt) else "-t"
        raise InputError(
            f"{news}, so a score on them would not be a held-out one. Name other dialogues with "
            f"{flag} or the teacher's flags. To score these all the same, add --score-seen true."
        )
    if count:
        logging.warning(f"{news}. They are left out of its scores.")
    if is_indexed and (seen or is_train_model(opt)):
        kept = [index for index in range(len(dialogues)) if index not in seen]
        serve(teacher, SinglePass(list(map(len, dialogues)), kept))
    teacher.held_out = dialogues
    return count


def _dialogues(teacher: Any) -> list[list[Exchange]]:
    if hasattr(teacher, "exchanges"):  # Ours need not make every message.
        return teacher.exchanges()
    episodes = (messages_of(teacher, index) for index in range(teacher.num_episodes()))
    return [[_exchange(m, turn) for turn, m in enumerate(messages)] for messages in episodes]


def _read_through(opt: Opt, fold: str = "train") -> Iterator[list[Exchange]]:
    """With a new teacher, for one that cannot be asked for an episode by its number."""
    datatype = "train:ordered" if fold == "train" else fold
    datatype += ":stream" * DatatypeHelper.is_streaming(opt["datatype"])
    flags = Opt(opt, datatype=datatype, batchsize=1, mutators=None)
    for teacher in create_task_agent_from_taskname(flags):
        if hasattr(teacher, "exchanges"):
            yield from teacher.exchanges()
            continue
        dialogue: list[Exchange] = []
        while not (teacher.epoch_done() or (message := teacher.act()).is_padding()):
            dialogue.append(_exchange(message, len(dialogue)))
            if message.get("episode_done"):
                yield dialogue
                dialogue = []


def _exchange(message: Mapping[str, Any], turn: int) -> Exchange:
    # The knowledge would take most of the time.
    said = read_message({**message, "knowledge": None}, opens_episode=not turn).said
    return Exchange.of(said[-1].text if said else "", next(iter(read_labels(message)), ""))
