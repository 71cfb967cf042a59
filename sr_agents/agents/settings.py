"""Hyperparameters: a validated dataclass for each agent, under SB3's names wherever the meaning is the same."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from numbers import Integral
from typing import Annotated, Any, ClassVar, Literal, Self, cast, get_origin

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from stable_baselines3 import HerReplayBuffer
from torch import nn

from sr_agents.common.names import require_known

#: The default of a setting that the data chooses. Users write it as "auto".
AUTO: Any = "auto"
Schedule = Callable[[float], float]
Rate = Annotated[NonNegativeFloat | Schedule, Field()]
Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
Flag = Annotated[bool, Field()]
_NEED = re.compile("^Input should be |, unable to .*")
#: The keys of `policy_kwargs` that may follow another choice.
NETWORK_SIZES = ("net_arch", "activation_fn")
_HER_ARGUMENTS = ("n_sampled_goal", "goal_selection_strategy", "copy_info_dict", "handle_timeout_termination")
#: The arguments of SB3's DQN and SAC that some agents, or all, have no use for.
_SB3_ONLY = {
    *("action_noise", "batch_size", "ent_coef", "learning_rate", "max_grad_norm", "n_steps", "optimize_memory_usage"),
    *("policy_kwargs", "sde_sample_freq", "target_entropy"),
    *("target_update_interval", "tau", "use_sde", "use_sde_at_warmup"),
}


@dataclass
class Settings:
    """pydantic checks each field that is `Annotated` or a `Literal`, also where a subclass gives it a plain type.

    One whose default is `AUTO` is left to the data, and reads as the choice once `choose` has made it.
    """

    gamma: OpenShare = 0.99
    #: Online: how many transitions are kept, and how many are gathered at random before the first update.
    buffer_size: PositiveInt = 1_000_000
    learning_starts: NonNegativeInt = 1_000
    #: Online: updates follow every so many steps of the env, or `(n, "episode")`.
    train_freq: Annotated[PositiveInt | tuple[PositiveInt, Literal["step", "episode"]], Field()] = AUTO
    #: Online: how many updates follow. None is one for each copy of the env, and -1 one for each new transition.
    gradient_steps: Annotated[int | None, Field(ge=-1)] = None
    #: Online: the chance of a random action falls linearly over the first `exploration_fraction` of training.
    exploration_fraction: Share = 0.5
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    #: Online: the share of episodes, in the first half of training, that ignore the reward and go somewhere new.
    roaming: Share = 0.0
    #: The goal space: a list of entries, a Dict's key, or a batched function. None is a goal env's, or else the state.
    achieved_goal: Any = None
    #: The names of the settings that are `AUTO`, or were until they were chosen.
    left_to_data: Sequence[str] = ()

    #: The settings that shape the networks, and so cannot change once those are built.
    fixed: ClassVar[Collection[str]] = ("policy_kwargs",)

    @classmethod
    def of(cls, arguments: dict[str, Any], agent: str) -> Self:
        for name in arguments:
            if name in _SB3_ONLY and name not in cls.__dataclass_fields__:
                raise ValueError(f"SB3's argument {name} has no meaning for {agent}; leave it out.")
            require_known(f"{agent} argument", name, [setting.name for setting in fields(cls)])
        return cls(**arguments)

    def __post_init__(self) -> None:
        if isinstance(self.achieved_goal, range):
            self.achieved_goal = list(self.achieved_goal)
        automatic, adapters = _checks(cast(Any, type(self)))
        for name, adapter in adapters.items():
            try:
                setattr(self, name, adapter.validate_python(value := getattr(self, name)))
            except ValidationError as invalid:
                if not (name in automatic and isinstance(value, str | None) and value in (AUTO, None)):
                    needs = dict.fromkeys(_NEED.sub("", error["msg"]) for error in invalid.errors())
                    raise ValueError(f"{name} must be {' or '.join(needs)}, not {value!r}.") from None
                setattr(self, name, AUTO)
        self.left_to_data = sorted({*self.left_to_data, *(name for name in automatic if getattr(self, name) == AUTO)})

    def choose[Value](self, name: str, value: Value) -> Value:
        """Make `value` the setting, unless the user gave one. Returns the one that holds."""
        if name in self.left_to_data:
            setattr(self, name, value)
        return getattr(self, name)

    def settle(self, **values: Any) -> None:
        """Choose once and for all: a setting that has a value, as a loaded model's have, keeps it."""
        vars(self).update({name: value for name, value in values.items() if getattr(self, name) == AUTO})

    def reopen(self) -> None:
        """Undo every choice, since the spaces that they were made for have changed."""
        vars(self).update(dict.fromkeys(vars(self).keys() & self.left_to_data, AUTO))
        self.__post_init__()

    def given(self, name: str) -> Any:
        """The setting if the user gave it, and else None."""
        return None if name in self.left_to_data else getattr(self, name)

    def change(self, name: str, value: Any, is_trained: bool) -> None:
        """Set a setting for the user. After "auto", a value that is in use stays until the data next chooses."""
        changes: dict[str, Any] = {"left_to_data": left_after_giving(self.left_to_data, [name]), name: value}
        changed = vars(replace(self, **changes))
        if name in changed["left_to_data"] and (is_trained or name in self.fixed):
            changed[name] = getattr(self, name)
        if name == "achieved_goal" or (name in self.fixed and changed[name] != getattr(self, name)):
            raise ValueError(
                f"{name} shapes the networks, so it cannot change; build a new model with {name}={value!r}."
            )
        vars(self).update(changed)

    def epsilon(self, progress: float) -> float:
        """The chance of starting a random action, once a share `progress` of training is done."""
        done = min(progress / self.exploration_fraction, 1.0) if self.exploration_fraction else 1.0
        return self.exploration_initial_eps + done * (self.exploration_final_eps - self.exploration_initial_eps)

    def spelled_out(self) -> dict[str, Any]:
        """Every setting, defaults included, so that a checkpoint does not depend on a later release's defaults."""
        return dict(vars(self))


@cache
def _checks(cls: Any) -> tuple[set[str], dict[str, TypeAdapter]]:
    """The fields that may be "auto", and the validator of each that is checked."""
    declared = [each for parent in reversed(cls.__mro__) if is_dataclass(parent) for each in fields(parent)]
    automatic = {each.name for each in declared if isinstance(each.default, str) and each.default == AUTO}
    types: dict[str, Any] = {each.name: each.type for each in declared if get_origin(each.type) in (Annotated, Literal)}
    return automatic, {name: TypeAdapter(kind) for name, kind in types.items()}


def hindsight_settings(buffer_class: Any, arguments: Mapping[str, Any] | None, kind: type[Settings]) -> dict[str, Any]:
    """The settings that SB3's arguments for HER stand for. Every agent draws hindsight goals anyway."""
    if buffer_class is not HerReplayBuffer and (buffer_class is not None or arguments):
        raise ValueError(
            "Of SB3's replay_buffer_class and replay_buffer_kwargs, only HerReplayBuffer's have a meaning."
        )
    for name in arguments or ():
        require_known("replay_buffer_kwargs key", name, _HER_ARGUMENTS)
    return {name: value for name, value in (arguments or {}).items() if name in kind.__dataclass_fields__}


def left_after_giving(left_to_data: Sequence[str], names: Collection[str]) -> list[str]:
    """What is still left to the data once the user has given `names`."""
    given = {*names, *(NETWORK_SIZES if "policy_kwargs" in names else ())}
    return [name for name in left_to_data if name not in given]


@dataclass
class DeepSettings(Settings):
    learning_rate: Rate = 1e-3
    batch_size: PositiveInt = 256
    #: Any of `net_arch`, `activation_fn`, `features_extractor_class` and `features_extractor_kwargs`, as in SB3.
    policy_kwargs: dict[str, Any] = field(default_factory=dict)

    default_net_arch: ClassVar[tuple[int, ...]] = (256, 256)
    default_activation: ClassVar[type[nn.Module]] = nn.ReLU

    def __post_init__(self) -> None:
        super().__post_init__()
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
