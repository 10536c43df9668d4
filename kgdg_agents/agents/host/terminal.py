"""What `parlai interactive` prints."""

import sys
from functools import partial
from logging import LogRecord

from parlai.agents.local_human import local_human
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging, misc


def show_in_a_chat(parser: ParlaiParser, partial_opt: Opt, fields: str) -> None:
    """Those fields of a reply and all of its text, but little of ParlAI's log."""
    if partial_opt.get("interactive_mode") and "display_add_fields" in partial_opt:
        parser.set_defaults(display_add_fields=fields, loglevel="report")
        logging.logger.addFilter(_is_news)
        # ParlAI would cut the middle out of a long list of steps.
        local_human.display_messages = partial(misc.display_messages, max_len=sys.maxsize)


def _is_news(record: LogRecord) -> bool:
    """ParlAI warns of every flag that differs from those that a model was trained with."""
    return not record.getMessage().startswith("Overriding opt")
