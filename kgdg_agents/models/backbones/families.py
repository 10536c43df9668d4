"""Finds the code that runs a family of backbones.

A family is one file in this package, named as transformers' `model_type`. Its `FAMILY` is a
subclass of `EncoderDecoder` or of `LanguageModel`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def family_of(config: Any) -> Any:
    """None if there is no such file."""
    name = f"{__package__}.{config.model_type.replace('-', '_')}"
    return getattr(import_module(name), "FAMILY", None) if find_spec(name) else None
