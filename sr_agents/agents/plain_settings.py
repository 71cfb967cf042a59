"""Settings as the plain data that a checkpoint holds."""

import inspect
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from stable_baselines3.common import torch_layers
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from torch import nn

from sr_agents.common.names import require_known

_SCHEDULE_POINTS = np.linspace(0, 1, 1001)
_LIBRARY_CLASSES = {
    name: value
    for module in (nn, torch_layers)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, nn.Module)
}
_NOISES = {kind.__name__: kind for kind in (NormalActionNoise, OrnsteinUhlenbeckActionNoise)}
_NOISE_ATTRIBUTES = {"mean": "_mu", "initial_noise": "initial_noise"}


def to_plain(value: Any, name: str = "") -> Any:
    """Settings as plain data. A schedule becomes a table of its values; a user's class or function, just its name."""
    if isinstance(value, dict):
        return {key: to_plain(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, name) for item in value]
    if value is None or isinstance(value, str | Real | np.generic | np.ndarray):
        return value
    if isinstance(value, slice):
        return {"@slice": [value.start, value.stop, value.step]}
    if name == "learning_rate":
        return {"@schedule": np.array([value(progress) for progress in _SCHEDULE_POINTS], float)}
    if type(value) is VectorizedActionNoise:
        return to_plain(value.base_noise)
    if type(value) in _NOISES.values():
        names = inspect.signature(type(value)).parameters.keys() - {"dtype"}
        arguments = {name: getattr(value, _NOISE_ATTRIBUTES.get(name, f"_{name}")) for name in sorted(names)}
        return {"@noise": type(value).__name__, "arguments": to_plain(arguments)}
    label = getattr(value, "__qualname__", type(value).__qualname__)
    return {"@class" if _LIBRARY_CLASSES.get(label) is value else "@user": label}


def from_plain(value: Any, given: dict[str, Any], name: str = "") -> Any:
    """Undo `to_plain`. Entries of `given` replace those of the same name, at any depth, and are removed from it."""
    if name in given:
        return given.pop(name)
    match value:
        case {"@schedule": table}:
            return partial(_interpolated, table)
        case {"@slice": ends}:
            return slice(*ends)
        case {"@class": label}:
            require_known("network class", label, _LIBRARY_CLASSES)
            return _LIBRARY_CLASSES[label]
        case {"@noise": label, "arguments": arguments}:
            return _NOISES[label](**arguments)
        case {"@user": label}:
            raise ValueError(f"A checkpoint holds no code, and this one needs your {label}; pass {name}=... to load.")
        case dict():
            return {key: from_plain(item, given, key) for key, item in value.items()}
        case list():
            return [from_plain(item, given, name) for item in value]
    return value


def _interpolated(table: np.ndarray, progress: float) -> float:
    return float(np.interp(progress, _SCHEDULE_POINTS, table))
