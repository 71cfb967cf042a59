"""Importing an optional dependency, or naming the extra that brings it."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}; run pip install '.[{extra}]' in the sr-agents folder.") from None
