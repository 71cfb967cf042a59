"""ChainSwitch's policy: a planner picks a subgoal, and a network steers toward it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import orthogonal_procrustes
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import DeepSettings, Schedule
from sr_agents.networks import Actor
from sr_agents.planning.action_graph import action_menu
from sr_agents.planning.following import MEMORY_SIZE
from sr_agents.planning.graph import LandmarkGraph
from sr_agents.planning.plans import ChainPlan, Planner
from sr_agents.planning.slow_features import MAX_COORDINATES
from sr_agents.tasks import RewardTask

_ARRIVAL = 3.0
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


def bearing(offsets: Any) -> tuple[Any, Any]:
    """How the low level sees subgoals `offsets` (n, 8) away: a direction and a nearness. For NumPy and torch alike."""
    distance = ((offsets * offsets).sum(1)[:, None] + 1) ** 0.5  # the 1 makes the direction fade on arrival
    return 2 * offsets / distance, 3 / distance**0.5


class ChainPolicy(Policy[ChainPlan]):
    memory_size = MEMORY_SIZE
    planner: Planner

    def __init__(self, blueprint: Blueprint, settings: ChainSettings) -> None:
        super().__init__(blueprint)
        self.settings = settings
        self.encoder = blueprint.encoder(settings)
        inputs = self.encoder.width + MAX_COORDINATES + 1
        self.low_level = Actor(inputs, blueprint.actions, settings.net_arch, settings.activation)
        #: (width, k) from whitened observations to slow coordinates, and (k, 8) from those to the low level's axes.
        self.projection = np.zeros((self.encoder.whitener.width, 0), np.float32)
        self.axes = np.zeros((0, MAX_COORDINATES), np.float32)
        #: How near the plan's end the agent goes limp, in slow coordinates.
        self.rest_radius = 0.0
        self.to(blueprint.device)
        self._menu = action_menu(blueprint.actions)

    def set_projection(self, projection: np.ndarray, whitened: np.ndarray) -> None:
        """Use new slow coordinates, turned so that on the states `whitened` they look to the low level like the old."""
        if np.array_equal(projection, self.projection):
            return
        before = whitened @ self.projection @ self.axes
        axes = np.eye(projection.shape[1], MAX_COORDINATES)
        if before.any():
            axes = axes @ orthogonal_procrustes(whitened @ projection @ axes, before)[0]
        self.projection, self.axes = projection, axes.astype(np.float32)

    def points_of(self, observations: np.ndarray, projection: np.ndarray | None = None) -> np.ndarray:
        """Slow coordinates, (n, k)."""
        whiten, chunk = self.encoder.whitener.of_array, max(2**22 // len(self.projection), 1)
        projection = self.projection if projection is None else projection
        starts = range(0, max(len(observations), 1), chunk)
        return np.concatenate([whiten(observations[start : start + chunk]) @ projection for start in starts])

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> ChainPlan:
        return self.planner.to_goals(goals, self.points_of(goals))

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> ChainPlan:
        return self.planner.for_reward(task, self.points_of(task.observations), task is samples)

    def act(
        self, plan: ChainPlan, observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        encoder = self.encoder
        if self.settings.planning and plan.graph.n_actions:
            assert self._menu is not None
            return self._menu[self._blended(plan, "advantages", observations, self.points_of(observations)).argmax(1)]
        encoded = encoder.of_array(observations)
        points = self.points_of(observations) if encoder.learned else encoded @ self.projection
        if self.settings.planning:
            offsets = plan.follow(observations, points, memory, self.rest_radius)
        else:
            offsets = plan.points - points
            offsets[np.vecdot(offsets, offsets) < self.rest_radius**2] = 0
        return self._steer(encoded, offsets, rng)

    def _steer(self, encoded: np.ndarray, offsets: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        (n, width), low_level = encoded.shape, self.low_level
        inputs = np.zeros((2, n, width + MAX_COORDINATES + 1), np.float32)
        inputs[:, :, :width] = encoded
        inputs[0, :, width:-1], inputs[0, :, -1:] = bearing(offsets @ self.axes)
        outputs = self.run(low_level.layers, inputs.reshape(2 * n, inputs.shape[2]))
        guided, unguided = outputs[:n], outputs[n:]
        # On arrival there is nothing to amplify, and leaning away from the data's habits would push the agent off.
        squared_gaps = np.vecdot(offsets, offsets)[:, None]
        fade = np.minimum(squared_gaps / _ARRIVAL**2, 1)
        outputs = guided + (self.settings.guidance - 1) * fade * (guided - unguided)
        return low_level.choose(outputs if low_level.discrete else outputs * (squared_gaps > 0), rng)

    def value(self, plan: ChainPlan, observations: np.ndarray) -> np.ndarray:
        return self._blended(plan, "values", observations, self.points_of(observations))

    def _blended(self, plan: ChainPlan, column: str, observations: np.ndarray, points: np.ndarray) -> Any:
        landmarks, shares = plan.graph.members(observations, points)
        looked_up = getattr(plan.guide(landmarks.T.ravel()), column)
        return (shares.T.ravel() * looked_up.T).T.reshape(*shares.T.shape, *looked_up.shape[1:]).sum(0)

    def subgoal(self, plan: ChainPlan, observations: np.ndarray) -> np.ndarray:
        """The observation that each row is heading for: a landmark's, or near the end the goal itself."""
        guidance = plan.guide(plan.graph.locate(observations, self.points_of(observations)))
        planning = self.settings.planning
        subgoals = plan.graph.observations[
            guidance.subgoal if planning else np.resize(plan.destinations, len(observations))
        ]
        if plan.goals is not None:
            arriving = (guidance.subgoal == plan.destinations) | (not planning)
            subgoals[arriving] = np.broadcast_to(plan.goals, subgoals.shape)[arriving]
        return subgoals

    def concerns(self, plan: ChainPlan) -> list[str]:
        if plan.graph.gamma != self.settings.gamma:
            return [f"Plans keep gamma={plan.graph.gamma}, which the landmarks were built with, until you train again."]
        return plan.concerns()

    def tables(self) -> dict[str, np.ndarray]:
        graph = self.planner.graph.to_tables() if self.axes.size else {}
        return {"projection": self.projection, "axes": self.axes, "rest_radius": np.array(self.rest_radius)} | graph

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        if tables:
            self.projection, self.axes = tables.pop("projection"), tables.pop("axes")
            self.rest_radius = float(tables.pop("rest_radius"))
        if tables:
            self.planner = Planner(LandmarkGraph.from_tables(tables, self.blueprint.observations.layout))
