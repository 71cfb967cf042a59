"""Importing an optional dependency, or naming the command that brings it."""

import shlex
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}; run pip install '.[{extra}]' in the sr-agents folder.") from None


def is_installed(module: str) -> bool:
    """Asking does not import it."""
    spec = find_spec(module)
    return bool(spec and spec.origin)  # a mere folder of that name, such as a clone of OGBench, has no origin


def require_ogbench() -> None:
    """Raise a one-line `ValueError` that ends with the command to install OGBench, unless it is installed."""
    if not is_installed("ogbench"):
        raise ValueError(f"OGBench is not installed. To add it, run: {_ogbench_command()}")


def _ogbench_command() -> str:
    """Only uv can leave out labmaze and dm-tree, which dm_control declares and which lack wheels."""
    python = shlex.quote(sys.executable)
    get_uv, uv = f"{python} -m pip install --upgrade uv && ", f"{python} -m uv"
    if not find_spec("pip"):  # as in an environment that uv made
        get_uv, uv = ("", "uv") if shutil.which("uv") else (f"{python} -m ensurepip && {get_uv}", uv)
    install = f"{uv} pip install --python {python} --compile-bytecode --excludes - 'ogbench>=1.2.2,<2'"
    return rf"{get_uv}printf 'labmaze\ndm-tree\n' | {install}"
