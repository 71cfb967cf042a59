"""The hyperparameters of the successor-feature agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from sr_agents.agents.parts.actor_critic.settings import CRITIC_SHAPE, ActorCriticSettings, CriticSettings
from sr_agents.agents.parts.exploration import is_body
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.settings import AUTO, Flag, Schedule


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
    learning_rate: float | Schedule = ActorCriticSettings.learning_rate
    #: "auto": a horizon of a quarter of the episodes' time limit, from 20 steps to 100.
    gamma: float = AUTO
    #: These follow the spaces; see `settle_for`.
    tau: float = AUTO
    batch_size: int = AUTO
    learning_starts: int = AUTO
    exploration_initial_eps: float = AUTO
    exploration_final_eps: float = AUTO
    roaming: float = AUTO
    #: Online, while there is a reward to learn, other tasks train on one update in this many. "auto": 4 or 8, later 64.
    transfer_interval: PositiveInt = AUTO
    #: How many least-squares backups sharpen GPI's values for a new task. With 0 the agent acts by GPI alone.
    n_sweeps: NonNegativeInt = 200
    #: How many products of a state's factor and a task's factor make up ψ.
    rank: PositiveInt = 64
    #: How many policies GPI compares for a new reward.
    n_policies: PositiveInt = 8

    def settle_for(self, blueprint: Blueprint) -> None:
        if blueprint.goals and not is_body(blueprint):  # a far goal's value is tiny, and only atoms resolve it
            self.settle(n_atoms=51, batch_norm=False)
        if blueprint.observations.goal_kind == "own":
            self.settle(
                width_factor=1 + ("net_arch" not in self.policy_kwargs), batch_size=256, exploration_final_eps=0.1
            )
        super().settle_for(blueprint)
        self.settle(batch_size=128)
        if is_body(blueprint):
            self.settle(learning_starts=1000, exploration_initial_eps=0.0, exploration_final_eps=0.0)
        self.settle(learning_starts=500, exploration_initial_eps=0.3, exploration_final_eps=0.02)
        self.settle(roaming=0.4 if blueprint.actions.discrete else 0.7)
