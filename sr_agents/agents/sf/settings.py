"""The hyperparameters of the successor-feature agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from stable_baselines3.common.utils import LinearSchedule

from sr_agents.agents.settings import AUTO, DeepSettings, Flag, Schedule

_DECAYING_RATE = LinearSchedule(2e-3, 1.5e-4, 1.0)


@dataclass
class SuccessorSettings(DeepSettings):
    gamma: float = 0.98
    batch_size: Annotated[int, Field(ge=2)] = 128
    learning_starts: int = 500
    exploration_fraction: float = 0.1
    exploration_initial_eps: float = 0.3
    exploration_final_eps: float = 0.02
    #: Maps a batch of observations to (n, d) features in which later rewards are linear. None: learned ones only.
    features: Annotated[Callable[[Any], Any] | None, Field()] = None
    #: Whether, with no `features`, the observation's own entries join the learned ones. "auto": up to 64 of them do.
    observation_features: Flag = AUTO
    #: Whether the data keeps revisiting the same states. Goals are then narrower, and backups less cautious.
    finite_states: Flag = AUTO
    #: How many features are learned.
    n_features: Annotated[int, Field(ge=2)] = 32
    #: Target networks move a share `tau` of the way to the trained ones, every `target_update_interval` updates.
    tau: Annotated[float, Field(gt=0, le=1)] = 0.03
    target_update_interval: PositiveInt = 1
    #: A critic's gradient is clipped to this length.
    max_grad_norm: Annotated[float | None, Field(gt=0)] = None

    fixed = ("policy_kwargs", "features", "observation_features", "n_features", "rank")
    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)

    @property
    def net_arch(self) -> list[int]:
        return self.widths("qf")

    def widths(self, part: str) -> list[int]:
        """As in SAC, `net_arch` may be `dict(pi=..., qf=...)`: the actor's layers, and those of every other network."""
        widths: Any = super().net_arch
        return widths[part] if isinstance(widths, dict) and set(widths) == {"pi", "qf"} else widths


@dataclass
class SFSettings(SuccessorSettings):
    learning_rate: float | Schedule = _DECAYING_RATE
    tau: float = 0.06
    roaming: float = 0.4
    #: The length of returns for the training reward. "auto" is 1, or for Discrete actions online, 5 down to 2.
    n_steps: PositiveInt = AUTO
    #: Discrete actions: the training reward's network learns the gaps between actions `1 / (1 - this)` times enlarged.
    gap_weight: Annotated[float, Field(ge=0, le=0.99)] = 0.85
    #: Online, while there is a reward to learn, other tasks train on one update in this many.
    transfer_interval: PositiveInt = 8
    #: How many least-squares backups sharpen GPI's values for a new task. With 0 the agent acts by GPI alone.
    n_sweeps: NonNegativeInt = 200
    #: How many products of a state's factor and a task's factor make up ψ.
    rank: PositiveInt = 64
    #: How many policies GPI compares for a new reward.
    n_policies: PositiveInt = 8
    #: Offline, with Box actions: how strongly the training reward's policy keeps to the data's actions.
    bc_weight: NonNegativeFloat = 0.0
