"""ChainSwitch's policy: a planner picks a subgoal, and a network steers toward it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from sr_agents.agents.chain.action_graph import action_menu
from sr_agents.agents.chain.graph import LandmarkGraph
from sr_agents.agents.chain.plans import ChainPlan, Planner
from sr_agents.agents.parts.following import MEMORY_SIZE
from sr_agents.agents.parts.low_level import SteeringPolicy
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.settings import DeepSettings, Schedule
from sr_agents.tasks.task import RewardTask

_DECAYING_RATE = LinearSchedule(6e-3, 5e-5, 1.0)


@dataclass
class ChainSettings(DeepSettings):
    #: The planner's discount. It suits episodes of about 1,000 steps.
    gamma: float = 0.999
    learning_rate: float | Schedule = _DECAYING_RATE
    batch_size: int = 512
    train_freq: int = 16
    #: False sends the low level straight to the goal, or to the best reward.
    planning: bool = True
    max_landmarks: int = 1500
    #: How many of the data's steps one leg, and the way to a subgoal, may take.
    horizon: int = 16
    #: How strongly routes keep off the data's fringes, where the walls are; 0 takes the shortest.
    fringe_cost: float = 3.0
    #: A body that coasts goes limp this near its target, since data that never rests cannot teach it to stop.
    rest_steps: float = 1.5
    #: How strongly the low level prefers actions that made progress; 0 is behaviour cloning.
    temperature: float = 1.0
    #: How much the subgoal's effect on the action is amplified, as in classifier-free guidance; 1 is not at all.
    guidance: float = 2.0

    default_activation: ClassVar[type[nn.Module]] = nn.SiLU

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole("max_landmarks", "horizon")
        for name in ("fringe_cost", "rest_steps", "temperature", "guidance"):
            self.require_between(name, 0)
        if self.planning not in (True, False):
            raise ValueError(f"planning must be True or False, not {self.planning!r}.")


class ChainPolicy(SteeringPolicy[ChainPlan]):
    memory_size = MEMORY_SIZE
    judges_goals = True
    planner: Planner

    def __init__(self, blueprint: Blueprint, settings: ChainSettings) -> None:
        super().__init__(blueprint, settings)
        self.settings = settings
        self.to(blueprint.device)
        self._menu = action_menu(blueprint.actions)

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> ChainPlan:
        return self.planner.to_goals(goals, self.embedding(goals))

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> ChainPlan:
        return self.planner.for_reward(task, self.embedding(task.observations), task is samples)

    def act(
        self, plan: ChainPlan, observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        if self.settings.planning and plan.graph.n_actions:
            assert self._menu is not None
            return self._menu[self._blended(plan, "advantages", observations, self.embedding(observations)).argmax(1)]
        encoded, points = self.embed(observations)
        if self.settings.planning:
            offsets = plan.follow(observations, points, memory, self.rest_radius)
        else:
            offsets = plan.points - points
            offsets[np.vecdot(offsets, offsets) < self.rest_radius**2] = 0
        return self.steer(encoded, offsets, self.settings.guidance, rng)

    def value(self, plan: ChainPlan, observations: np.ndarray) -> np.ndarray:
        return self._blended(plan, "values", observations, self.embedding(observations))

    def _blended(self, plan: ChainPlan, column: str, observations: np.ndarray, points: np.ndarray) -> Any:
        landmarks, shares = plan.graph.members(observations, points)
        looked_up = getattr(plan.guide(landmarks.T.ravel()), column)
        return (shares.T.ravel() * looked_up.T).T.reshape(*shares.T.shape, *looked_up.shape[1:]).sum(0)

    def subgoal(self, plan: ChainPlan, observations: np.ndarray) -> np.ndarray:
        """The observation that each row is heading for: a landmark's, or near the end the goal itself."""
        guidance = plan.guide(plan.graph.locate(observations, self.embedding(observations)))
        planning = self.settings.planning
        subgoals = plan.graph.observations[
            guidance.subgoal if planning else np.resize(plan.destinations, len(observations))
        ]
        if plan.goals is not None:
            arriving = (guidance.subgoal == plan.destinations) | (not planning)
            subgoals[arriving] = np.broadcast_to(plan.goals, subgoals.shape)[arriving]
        return subgoals

    def concerns(self, plan: ChainPlan, samples: RewardTask) -> list[str]:
        if plan.graph.gamma != self.settings.gamma:
            return [f"Plans keep gamma={plan.graph.gamma}, which the landmarks were built with, until you train again."]
        return plan.concerns()

    def tables(self) -> dict[str, np.ndarray]:
        return super().tables() | (self.planner.graph.to_tables() if self.embedding.axes.size else {})

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        super().set_tables(tables)
        if tables:
            self.planner = Planner(LandmarkGraph.from_tables(tables, self.blueprint.observations.layout))
