"""The policies of the goal-conditioned baselines, and their settings."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor, nn

from sr_agents.agents.policy import Blueprint, Policy, Rng
from sr_agents.agents.settings import DeepSettings, Schedule
from sr_agents.networks.heads import Actor, mlp
from sr_agents.tasks.task import RewardTask

_DECAYING_RATE = LinearSchedule(6e-3, 1e-4, 1.0)


@dataclass
class CloningSettings(DeepSettings):
    learning_rate: float | Schedule = _DECAYING_RATE
    batch_size: int = 512

    default_net_arch: ClassVar[tuple[int, ...]] = (160, 160, 160)
    default_activation: ClassVar[type[nn.Module]] = nn.SiLU


@dataclass
class HIQLSettings(CloningSettings):
    gamma: float = 0.995
    expectile: float = 0.7
    temperature: float = 1.0
    #: The width of the critic and the high level. `policy_kwargs` are for the low level.
    planner_width: int = 64
    low_level_share: float = 0.45
    tau: float = 0.1
    n_steps: int = 25
    subgoal_steps: int = 20


class GoalPolicy(Policy[np.ndarray]):
    """A plan is the goals themselves. Every network sees a whitened state, and another's offset from it."""

    def __init__(self, blueprint: Blueprint, settings: DeepSettings) -> None:
        super().__init__(blueprint)
        self.settings: Any = settings
        self.whitener = blueprint.encoder(settings).whitener
        self.low_level = Actor(2 * self.whitener.width, blueprint.actions, settings.net_arch, settings.activation)

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> np.ndarray:
        return goals

    def whitened(self, plan: np.ndarray, observations: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.whitener(self.tensor(observations)), self.whitener(self.tensor(plan))

    def low_inputs(self, states: Tensor, goals: Tensor) -> Tensor:
        return pair(states, goals)

    @torch.no_grad()
    def act(self, plan: np.ndarray, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        states, goals = self.whitened(plan, observations)
        return self.low_level.choose(self.low_level(self.low_inputs(states, goals)).numpy(force=True), rng)


class HierarchicalPolicy(GoalPolicy):
    #: The unit of a subgoal's offset, in proportion to each entry's change in a step, so that joints count for little.
    stride: Tensor

    def __init__(self, blueprint: Blueprint, settings: HIQLSettings) -> None:
        super().__init__(blueprint, settings)
        width, hidden = self.whitener.width, [settings.planner_width] * 3
        self.high_level = mlp(2 * width, hidden, width)
        self.critic = mlp(2 * width, hidden, 1, layer_norm=True)
        self.register_buffer("stride", torch.ones(width))

    def low_inputs(self, states: Tensor, goals: Tensor) -> Tensor:
        return torch.cat([states, self.high_level(pair(states, goals))], 1)

    def subgoal(self, plan: np.ndarray, observations: np.ndarray) -> np.ndarray:
        states, goals = self.whitened(plan, observations)
        aim = states + self.stride * self.high_level(pair(states, goals))
        return (aim * self.whitener.scale + self.whitener.mean).numpy(force=True)

    def value(self, plan: np.ndarray, observations: np.ndarray) -> np.ndarray:
        return self.critic(pair(*self.whitened(plan, observations)))[:, 0].numpy(force=True)


def pair(states: Tensor, others: Tensor) -> Tensor:
    return torch.cat([states, others - states], 1)
