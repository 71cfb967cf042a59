"""The hyperparameters of the successor-feature agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt
from stable_baselines3.common.utils import LinearSchedule

from sr_agents.agents.parts.actor_critic.settings import CRITIC_SHAPE, ActorCriticSettings, CriticSettings
from sr_agents.agents.settings import AUTO, Flag, Schedule

_DECAYING_RATE = LinearSchedule(2e-3, 1.5e-4, 1.0)


@dataclass
class SuccessorSettings(CriticSettings):
    gamma: float = 0.98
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

    fixed = ("policy_kwargs", "features", "observation_features", "n_features", "rank", *CRITIC_SHAPE)


@dataclass
class SFSettings(SuccessorSettings, ActorCriticSettings):
    learning_rate: float | Schedule = _DECAYING_RATE
    #: "auto": a horizon of a quarter of the episodes' time limit, from 20 steps to 100.
    gamma: float = AUTO
    #: "auto": 0.06, but 0.04 for the critics of a body: Box actions, no goals, and over six real numbers to observe.
    tau: float = AUTO
    #: "auto": 500, 0.3 and 0.02, or for a body 1,000, 0 and 0.
    learning_starts: int = AUTO
    exploration_initial_eps: float = AUTO
    exploration_final_eps: float = AUTO
    roaming: float = 0.4
    #: Online, while there is a reward to learn, other tasks train on one update in this many. "auto": 8, and later 64.
    transfer_interval: PositiveInt = AUTO
    #: How many least-squares backups sharpen GPI's values for a new task. With 0 the agent acts by GPI alone.
    n_sweeps: NonNegativeInt = 200
    #: How many products of a state's factor and a task's factor make up ψ.
    rank: PositiveInt = 64
    #: How many policies GPI compares for a new reward.
    n_policies: PositiveInt = 8
