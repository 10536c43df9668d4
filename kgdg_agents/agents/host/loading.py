"""Parses flags and loads an agent, for a caller that is not one of ParlAI's scripts."""

import re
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
from parlai.scripts.interactive import Interactive
from parlai.utils import logging

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.chatting import Chatting
from kgdg_agents.agents.host.saved_flags import OURS, flags_beside
from kgdg_agents.errors import InputError

_ZOO, _PROMPTED = "zoo:kgdg/", f"{OURS}prompted"
# Each could put another agent in the place of the one that was checked.
_OTHER_FILES = ("model_file", "init_opt", "init_model", "model")


def load_agent(model_file: str, arguments: Sequence[str], loglevel: str = "warn") -> Chatting:
    arguments = _spaced(arguments)
    parser = Interactive.setup_args()
    parser.error = _refuse
    early, _ = parser.parse_known_args(list(arguments), nohelp=True)
    for name in _OTHER_FILES:
        if getattr(early, name, None):
            raise InputError(f"`{name}` cannot be set here. Give the model's file alone.")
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


def our_agent(model: object) -> type[GroundedAgent] | None:
    """The class of `-m kgdg_agents/NAME`. Any other name could import code that is not ours."""
    if not (isinstance(model, str) and re.fullmatch(rf"{OURS}\w+", model)):
        return None
    try:
        found = load_agent_module(model)
    except (ImportError, AttributeError):
        return None
    return found if issubclass(found, GroundedAgent) else None


def parse_flags(parser: ParlaiParser, arguments: Sequence[str]) -> Opt:
    arguments = _spaced(arguments)
    parser.error = partial(_refuse, remedy="Check its spelling.")
    early = vars(parser.parse_known_args(arguments, nohelp=True)[0])
    _check_is_ours(early["model_file"] or "")  # Before ParlAI downloads it.
    try:
        return parser.parse_args(arguments)
    except FileNotFoundError as error:
        raise InputError(f"-o {early['init_opt']} is no file or preset. Check it.") from error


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
    # Those that share another's kind of file, such as the backward model, do not chat.
    if not ((found := our_agent(model)) and model == f"{OURS}{found.kind}"):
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
