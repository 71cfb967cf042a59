"""The policies of the goal-conditioned baselines, and their settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor

from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import DeepSettings, Schedule
from sr_agents.networks import Actor, mlp
from sr_agents.tasks import RewardTask

_DECAYING_RATE = LinearSchedule(4e-3, 1e-4, 1.0)


@dataclass
class CloningSettings(DeepSettings):
    learning_rate: float | Schedule = _DECAYING_RATE


@dataclass
class HIQLSettings(CloningSettings):
    gamma: float = 0.995
    expectile: float = 0.7
    temperature: float = 3.0
    tau: float = 0.1
    n_steps: int = 25
    subgoal_steps: int = 25


class GoalPolicy(Policy[np.ndarray]):
    """A plan is the goals themselves. Every network sees a whitened state, and another's offset from it."""

    def __init__(self, blueprint: Blueprint, settings: DeepSettings) -> None:
        super().__init__(blueprint)
        self.settings: Any = settings
        self.whitener = blueprint.encoder(settings).whitener
        self.low_level = Actor(2 * self.whitener.width, blueprint.actions, settings.net_arch, settings.activation)

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> np.ndarray:
        return goals

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> np.ndarray:
        return task.observations[[task.rewards.argmax()]]

    def whitened(self, plan: np.ndarray, observations: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.whitener(self.tensor(observations)), self.whitener(self.tensor(plan))

    def aim(self, states: Tensor, goals: Tensor) -> Tensor:
        return goals

    @torch.no_grad()
    def act(
        self, plan: np.ndarray, observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        states, goals = self.whitened(plan, observations)
        return self.low_level.act(pair(states, self.aim(states, goals)), rng)

    def value(self, plan: np.ndarray, observations: np.ndarray) -> np.ndarray:
        raise ValueError("Behaviour cloning learns no value.")


class HierarchicalPolicy(GoalPolicy):
    def __init__(self, blueprint: Blueprint, settings: HIQLSettings) -> None:
        super().__init__(blueprint, settings)
        width = self.whitener.width
        self.high_level = mlp(2 * width, settings.net_arch, width, settings.activation)
        self.critic = mlp(2 * width, settings.net_arch, 1, settings.activation, layer_norm=True)

    def aim(self, states: Tensor, goals: Tensor) -> Tensor:
        return states + self.high_level(pair(states, goals))

    def subgoal(self, plan: np.ndarray, observations: np.ndarray) -> np.ndarray:
        aim = self.aim(*self.whitened(plan, observations))
        return (aim * self.whitener.scale + self.whitener.mean).numpy(force=True)

    def value(self, plan: np.ndarray, observations: np.ndarray) -> np.ndarray:
        return self.critic(pair(*self.whitened(plan, observations)))[:, 0].numpy(force=True)


def pair(states: Tensor, others: Tensor) -> Tensor:
    return torch.cat([states, others - states], 1)
