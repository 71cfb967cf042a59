"""Refusing a mistyped name with its nearest match."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import gymnasium as gym


def require_known(kind: str, name: object, known: Iterable[str]) -> None:
    """Raise a one-line `ValueError` unless `name` is in `known`. `kind` says what is named, such as "dataset"."""
    names = list(known)
    if name in names:
        return
    nearest = get_close_matches(str(name), names, n=1, cutoff=0.0)
    choices = f" The choices are {', '.join(names)}." if len(names) <= 8 else ""
    raise ValueError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?{choices}")


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    """`gym.make`, with a one-line `ValueError` for an id that is not registered."""
    try:
        return gym.make(env_id, **kwargs)
    except gym.error.DependencyNotInstalled:
        raise
    except gym.error.Error:
        require_known("env", env_id.rpartition(":")[2], gym.registry)
        raise
