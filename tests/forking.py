"""A new Python takes seconds to import PyTorch and ParlAI. A fork of this one has them."""

import multiprocessing
import sys
import warnings

from parlai.utils import logging


def fork(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    with warnings.catch_warnings(action="ignore"):  # Of threads, which are idle between tests.
        process.start()
    return process


def log_to(stream):
    """Sends a fork's output past pytest's capture."""
    sys.stdout = sys.stderr = logging.logger.streamHandler.stream = stream
