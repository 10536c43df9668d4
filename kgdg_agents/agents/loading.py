"""Parses flags and loads an agent, for a caller that is not one of ParlAI's scripts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from logging import LogRecord, getLevelName
from pathlib import Path
from typing import NoReturn

from parlai.core.agents import create_agent
from parlai.core.build_data import modelzoo_path
from parlai.core.loader import load_agent_module
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.interactive import Interactive
from parlai.scripts.train_model import TrainModel
from parlai.utils import logging

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.chatting import Chatting
from kgdg_agents.agents.host.saved_flags import OURS, flags_beside, grounded_agent
from kgdg_agents.errors import InputError
from kgdg_agents.models.storage.model_file import kind_of

_ZOO, _PROMPTED = "zoo:kgdg/", f"{OURS}prompted"
# Each could put another agent in the place of the one that was checked.
_OTHER_FILES = ("model_file", "init_opt", "init_model")


def load_agent(model_file: str, arguments: Sequence[str], loglevel: str = "warn") -> Chatting:
    """`--model` among the arguments names the user's own class for the file."""
    arguments = _spaced(arguments)
    parser = Interactive.setup_args()
    parser.error = _refuse
    early, _ = parser.parse_known_args(list(arguments), nohelp=True)
    for name in _OTHER_FILES:
        if getattr(early, name, None):
            raise InputError(f"`{name}` cannot be set here. Give the model's file alone.")
    if early.model:
        import_agent(early.model)
    if model_file == _PROMPTED:
        model = ["-m", _PROMPTED]
    else:
        _check_is_ours(model_file)
        datapath = early.datapath or parser.parse_args([])["datapath"]
        model = ["-mf", str(_checked(Path(modelzoo_path(datapath, model_file)).expanduser()))]
    parser = Interactive.setup_args()
    parser.error = _refuse
    usual = ["--interactive-task", "false", "--loglevel", loglevel]
    opt = parser.parse_args([*model, *usual, *arguments])
    with quiet_log(opt["loglevel"]):
        return create_agent(opt, requireModelExists=model_file != _PROMPTED)


def import_agent(model: str) -> type[GroundedAgent]:
    """The class that a user has named, as `-m` takes it."""
    try:
        found = load_agent_module(model)
    except (ImportError, AttributeError, TypeError) as error:  # The last is for ./agent.py.
        raise InputError(
            f"Cannot import the agent {model}: {error}. Give MODULE:CLASS, and install its "
            "package or add its folder to PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, GroundedAgent)):
        raise InputError(f"{model} cannot read our model files. Name a subclass of our agents.")
    return found


def parse_flags(parser: ParlaiParser, arguments: Sequence[str]) -> Opt:
    arguments = _spaced(arguments)
    parser.error = partial(_refuse, remedy="Check its spelling.")
    early = vars(parser.parse_known_args(arguments, nohelp=True)[0])
    _check_is_ours(early["model_file"] or "")  # Before ParlAI downloads it.
    try:
        return parser.parse_args(arguments)
    except FileNotFoundError as error:
        raise InputError(f"-o {early['init_opt']} is no file or preset. Check it.") from error


def check_command(script: str, arguments: list[str]) -> None:
    """That ParlAI would take these flags. Unlike its own parsing, this downloads nothing."""
    parser = {"train_model": TrainModel, "eval_model": EvalModel}[script].setup_args()
    parser.error = partial(_refuse, remedy="Check its spelling, and that this run's class has it.")
    try:
        parser.add_extra_args(arguments)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot find the agent or the task: {error}. Check its name.") from error
    if unknown := parser.parse_known_args(arguments, nohelp=True)[1]:
        parser.error(f"{unknown[0]} is no flag of this command")


def _spaced(arguments: Sequence[str]) -> list[str]:
    """In `--flag=my_file`, ParlAI would turn the value's underscores into hyphens too."""
    words = []
    for word in arguments:
        name, _, value = word.partition("=")
        is_pair = name.startswith("--") and value and not value.startswith("-")
        words += [name, value] if is_pair else [word]
    return words


def _check_is_ours(model_file: str) -> None:
    if model_file.startswith(("zoo:", "models:", "izoo:")) and not model_file.startswith(_ZOO):
        raise InputError(f"{model_file} is not one of our models, whose names start {_ZOO}.")


def _checked(path: Path) -> Path:
    if not path.is_file():
        raise InputError(
            f"{path} is not a model file. Give one, such as zoo:kgdg/conddl_docs/model."
        )
    if not (model := flags_beside(path).get("model")):
        raise InputError(f"{path}.opt is missing, or names no agent. Copy it along with its model.")
    found = grounded_agent(model)
    # An agent for a part of a model, such as the backward model, cannot chat.
    is_a_part = found and str(model).startswith(OURS) and model != f"{OURS}{found.kind}"
    if is_a_part or not (found or kind_of(path)):
        raise InputError(f"{path} is not a model that kgdg-agents can chat with. Give one that is.")
    return path


def _refuse(message: str, remedy: str = "`parlai interactive -h` lists the flags.") -> NoReturn:
    raise InputError(f"{message[0].upper()}{message[1:]}. {remedy}")


@contextmanager
def quiet_log(level: str) -> Iterator[None]:
    """ParlAI sets the level only in its scripts."""

    least = getLevelName(level.upper())

    # A filter, since ParlAI's logger goes on using a level that it has cached.
    def is_news(record: LogRecord) -> bool:
        return record.levelno >= least

    logging.logger.addFilter(is_news)
    try:
        yield
    finally:
        logging.logger.removeFilter(is_news)
