"""Hyperparameters: a validated dataclass for each agent, under SB3's names wherever the meaning is the same."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common import torch_layers
from stable_baselines3.common.utils import get_device
from torch import nn

from sr_agents.common.limits import whole_number
from sr_agents.common.names import require_known

Schedule = Callable[[float], float]
_SCHEDULE_POINTS = np.linspace(0, 1, 1001)
_LIBRARY_CLASSES = {
    name: value
    for module in (nn, torch_layers)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, nn.Module)
}
#: The arguments of SB3's DQN and SAC that some agents, or all, have no use for.
_SB3_ONLY = {
    *("action_noise", "batch_size", "ent_coef", "learning_rate", "max_grad_norm", "n_steps", "optimize_memory_usage"),
    *("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs", "sde_sample_freq", "target_entropy"),
    *("target_update_interval", "tau", "use_sde", "use_sde_at_warmup"),
}


def as_frequency(train_freq: Any) -> tuple[int, str]:
    match train_freq:
        case int() | np.integer() if train_freq > 0:
            return int(train_freq), "step"
        case [int() | np.integer() as count, "step" | "episode" as unit] if count > 0:
            return int(count), unit
    raise ValueError(f"train_freq must be a whole number, 1 or more, or such as (1, 'episode'), not {train_freq!r}.")


def checked_device(name: Any) -> torch.device:
    """The device that SB3 would pick, which is the CPU where there is no CUDA, if torch can compute on it."""
    try:
        device = get_device(name)
        torch.zeros((), device=device).item()
    except RuntimeError, TypeError, AssertionError, ImportError:  # each backend is missed in its own way
        raise ValueError(f"torch cannot run on device={name!r} here; use 'auto', 'cpu' or 'cuda'.") from None
    if name != "auto" and torch.device(name).type != device.type:
        warnings.warn(f"device={name!r} is not available, so the model runs on the CPU.", stacklevel=3)
    return device


@dataclass
class Settings:
    gamma: float = 0.99
    #: Online: how many transitions are kept, and how many are gathered at random before the first update.
    buffer_size: int = 1_000_000
    learning_starts: int = 1_000
    #: Online: updates follow every so many steps of the env, or `(n, "episode")`. None is the agent's own choice.
    train_freq: int | tuple[int, str] | None = None
    #: Online: how many updates follow. None is one for each copy of the env, and -1 one for each new transition.
    gradient_steps: int | None = None
    #: Online: the chance of a random action falls linearly over the first `exploration_fraction` of training.
    exploration_fraction: float = 0.5
    exploration_initial_eps: float = 1.0
    exploration_final_eps: float = 0.05
    #: Online: the share of episodes, in the first half of training, that ignore the reward and go somewhere new.
    roaming: float = 0.0

    @classmethod
    def of(cls, arguments: dict[str, Any], agent: str) -> Self:
        for name in arguments:
            if name in _SB3_ONLY and name not in cls.__dataclass_fields__:
                raise ValueError(f"SB3's argument {name} has no meaning for {agent}; leave it out.")
            require_known(f"{agent} argument", name, [setting.name for setting in fields(cls)])
        return cls(**arguments)

    def __post_init__(self) -> None:
        self.require_between("gamma", 0, 1, closed=False)
        self.require_whole("buffer_size")
        if self.train_freq is not None:
            as_frequency(self.train_freq)
        self.require_whole("learning_starts", least=0)
        if self.gradient_steps is not None:
            self.require_whole("gradient_steps", least=-1)
        for name in ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps", "roaming"):
            self.require_between(name, 0, 1)

    def spelled_out(self) -> dict[str, Any]:
        """Every setting, defaults included, so that a checkpoint does not depend on a later release's defaults."""
        return dict(vars(self))

    def require_between(self, name: str, low: float, high: float = math.inf, *, closed: bool = True) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not low <= float(value) <= high or (not closed and value in (low, high)):
            interval = f"[{low}, {high}]" if closed else f"({low}, {high})"
            raise ValueError(f"{name} must be a number in {interval}, not {value!r}.")

    def require_whole(self, *names: str, least: int = 1) -> None:
        for name in names:
            whole_number(name, getattr(self, name), least)


@dataclass
class DeepSettings(Settings):
    learning_rate: float | Schedule = 1e-3
    batch_size: int = 256
    #: Any of `net_arch`, `activation_fn`, `features_extractor_class` and `features_extractor_kwargs`, as in SB3.
    policy_kwargs: dict[str, Any] = field(default_factory=dict)

    default_net_arch: ClassVar[tuple[int, ...]] = (256, 256)
    default_activation: ClassVar[type[nn.Module]] = nn.ReLU

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole("batch_size")
        if not callable(self.learning_rate):
            self.require_between("learning_rate", 0)
        if not isinstance(self.policy_kwargs, Mapping | None):
            raise ValueError(f"policy_kwargs must be a dict, such as {{'net_arch': [64]}}, not {self.policy_kwargs!r}.")
        self.policy_kwargs = dict(self.policy_kwargs or {})
        accepted = ("net_arch", "activation_fn", "features_extractor_class", "features_extractor_kwargs")
        for key in self.policy_kwargs:
            require_known("policy_kwargs key", key, accepted)
        widths = self.net_arch
        if not isinstance(widths, Collection) or not all(isinstance(n, Integral) and int(n) > 0 for n in widths):
            raise ValueError(f"net_arch must be a list of layer widths, such as [256, 256], not {widths!r}.")
        for key in ("activation_fn", "features_extractor_class"):
            given = self.policy_kwargs.get(key)
            if isinstance(given, nn.Module) or not (given is None or callable(given)):
                raise ValueError(f"{key} must be a torch module's class, not a name or an instance such as {given!r}.")

    def spelled_out(self) -> dict[str, Any]:
        defaults = {"net_arch": list(self.default_net_arch), "activation_fn": self.default_activation}
        return super().spelled_out() | {"policy_kwargs": defaults | self.policy_kwargs}

    @property
    def net_arch(self) -> list[int]:
        return self.policy_kwargs.get("net_arch", list(self.default_net_arch))

    @property
    def activation(self) -> type[nn.Module]:
        return self.policy_kwargs.get("activation_fn", self.default_activation)


def to_plain(value: Any, name: str = "") -> Any:
    """Settings as plain data. A schedule becomes a table of its values; a user's class or function, just its name."""
    if isinstance(value, dict):
        return {key: to_plain(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, name) for item in value]
    if value is None or isinstance(value, str | Real | np.generic | np.ndarray):
        return value
    if name == "learning_rate":
        return {"@schedule": np.array([value(progress) for progress in _SCHEDULE_POINTS], float)}
    label = getattr(value, "__qualname__", type(value).__qualname__)
    return {"@class" if _LIBRARY_CLASSES.get(label) is value else "@user": label}


def from_plain(value: Any, given: dict[str, Any], name: str = "") -> Any:
    """Undo `to_plain`. Entries of `given` replace those of the same name, at any depth, and are removed from it."""
    if name in given:
        return given.pop(name)
    match value:
        case {"@schedule": table}:
            return lambda progress: float(np.interp(progress, _SCHEDULE_POINTS, table))
        case {"@class": label}:
            require_known("network class", label, _LIBRARY_CLASSES)
            return _LIBRARY_CLASSES[label]
        case {"@user": label}:
            raise ValueError(f"A checkpoint holds no code, and this one needs your {label}; pass {name}=... to load.")
        case dict():
            return {key: from_plain(item, given, key) for key, item in value.items()}
        case list():
            return [from_plain(item, given, name) for item in value]
    return value
