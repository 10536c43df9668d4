"""What `parlai interactive` prints."""

import sys
from collections.abc import Mapping, Sequence
from logging import LogRecord
from typing import Any

from parlai.agents.local_human import local_human
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging, misc


def show_in_a_chat(parser: ParlaiParser, partial_opt: Opt, fields: str) -> None:
    """Those fields of a reply and all of its text, but little of ParlAI's log."""
    if partial_opt.get("interactive_mode") and "display_add_fields" in partial_opt:
        parser.set_defaults(display_add_fields=f"{fields},notes", loglevel="report")
        logging.logger.addFilter(_is_news)
        local_human.display_messages = _displayed


def _displayed(messages: Sequence[Mapping[str, Any]], **options: Any) -> str | None:
    """Our display of a reply.

    ParlAI's would label an empty list, and cut the middle out of a long list of steps.
    """
    filled = [{name: value for name, value in m.items() if not _is_empty(value)} for m in messages]
    return misc.display_messages(filled, max_len=sys.maxsize, **options)


def _is_empty(value: object) -> bool:
    return isinstance(value, list) and not value


def _is_news(record: LogRecord) -> bool:
    """ParlAI warns of every flag that differs from those that a model was trained with."""
    return not record.getMessage().startswith("Overriding opt")
