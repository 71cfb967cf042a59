"""Refusing a mistyped name with its nearest match."""

from collections.abc import Iterable
from difflib import get_close_matches
from inspect import signature
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator


def require_known(kind: str, name: object, known: Iterable[str]) -> None:
    """Raise a one-line `ValueError` unless `name` is in `known`. `kind` says what is named, such as "dataset"."""
    names = list(known)
    if name in names:
        return
    nearest = get_close_matches(str(name), names, n=1, cutoff=0.0)
    choices = f" The choices are {', '.join(names)}." if len(names) <= 8 else ""
    raise ValueError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?{choices}")


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    """`gym.make`, with a one-line `ValueError` for an id that is not registered or an argument that the env lacks."""
    try:
        return gym.make(env_id, **kwargs)
    except gym.error.DependencyNotInstalled:
        raise
    except TypeError as error:
        unknown = [name for name in kwargs if f"unexpected keyword argument {name!r}" in str(error)]
        if unknown and (spec := gym.registry.get(env_id)) and isinstance(spec.entry_point, str):
            parameters = signature(load_env_creator(spec.entry_point)).parameters
            require_known("env argument", unknown[0], [*parameters, "max_episode_steps"])
        raise
    except gym.error.Error:
        require_known("env", env_id.rpartition(":")[2], gym.registry)
        raise
