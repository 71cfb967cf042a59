"""ChainSwitch's policy: a planner picks a subgoal, and a network steers toward it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from sr_agents.agents.chain.action_graph import action_menu
from sr_agents.agents.chain.graph import BLENDED, LandmarkGraph
from sr_agents.agents.chain.plans import ChainPlan
from sr_agents.agents.chain.routes import Route, plan_route, plan_route_to
from sr_agents.agents.chain.settings import ChainSettings
from sr_agents.agents.parts.cell_modules import following, heading_for, nearest_of, points_of, tabulated
from sr_agents.agents.parts.cell_rewards import cell_rewards
from sr_agents.agents.parts.exporting import Nearest, Partial
from sr_agents.agents.parts.following import MEMORY_SIZE
from sr_agents.agents.parts.low_level import SteeringPolicy
from sr_agents.agents.policy import Blueprint, Rng
from sr_agents.tasks.task import RewardTask

_ROUTE_CACHE_ROWS = 4_000_000


class ChainPolicy(SteeringPolicy[ChainPlan]):
    memory_size = MEMORY_SIZE
    judges_goals = True
    graph: LandmarkGraph
    settings: ChainSettings

    def __init__(self, blueprint: Blueprint, settings: ChainSettings) -> None:
        super().__init__(blueprint, settings)
        self.to(blueprint.device)
        self._menu = action_menu(blueprint.actions)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_route_to"}

    @cached_property
    def _route_to(self) -> Callable[[int, tuple[int, ...]], Route]:
        return lru_cache(_ROUTE_CACHE_ROWS // len(self.graph))(partial(plan_route_to, self.graph))

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> ChainPlan:
        points = self.embedding(goals)
        return ChainPlan(self.graph, self._route_to, self.graph.locate(goals, points), points, goals)

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> ChainPlan:
        graph = self.graph
        paid = replace(cell_rewards(graph, task, self.embedding(task.observations)), from_training=task is samples)
        route, peak = (
            lru_cache(256)(lambda _, avoided: plan_route(graph, paid, avoided)),
            np.array([paid.holding.argmax()]),
        )
        return ChainPlan(graph, route, peak, paid.spots[peak], None, paid.concern)

    def act(self, plan: ChainPlan, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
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

    def as_module(self, plan: ChainPlan) -> nn.Module:
        graph, guidance = plan.graph, self.settings.guidance
        if not self.settings.planning:
            return heading_for(self, plan.points, guidance)
        if graph.is_exact:
            return tabulated(self, plan, graph)
        route = plan.guide(np.arange(len(graph)))
        if graph.is_steered:
            return following(self, graph, route.aim, route.aim, np.where(route.is_final, np.inf, 0), guidance)
        choose = Partial(_best_of_blend, nearest=nearest_of(graph), advantages=route.advantages, menu=self._menu)
        return nn.Sequential(points_of(self.embedding), choose)

    def value(self, plan: ChainPlan, observations: np.ndarray) -> np.ndarray:
        return self._blended(plan, "values", observations, self.embedding(observations))

    def _blended(self, plan: ChainPlan, column: str, observations: np.ndarray, points: np.ndarray) -> Any:
        landmarks, shares = plan.graph.members(observations, points)
        looked_up = getattr(plan.guide(landmarks.T.ravel()), column)
        return (shares.T.ravel() * looked_up.T).T.reshape(*shares.T.shape, *looked_up.shape[1:]).sum(0)

    def subgoal(self, plan: ChainPlan, observations: np.ndarray) -> np.ndarray:
        """The observation that each row is heading for: a landmark's, or near the end the goal itself."""
        subgoals = np.resize(plan.destinations, len(observations))
        if self.settings.planning:
            subgoals = plan.guide(plan.graph.locate(observations, self.embedding(observations))).subgoal
        return plan.graph.as_observations(subgoals, plan.goals, subgoals == plan.destinations)

    def concerns(self, plan: ChainPlan, samples: RewardTask) -> list[str]:
        if plan.graph.gamma != self.settings.gamma:
            return [f"Plans keep gamma={plan.graph.gamma}, which the landmarks were built with, until you train again."]
        return plan.concerns()

    def tables(self) -> dict[str, np.ndarray]:
        return super().tables() | (self.graph.to_tables() if self.embedding.axes.size else {})

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        super().set_tables(tables)
        if tables:
            self.set_graph(LandmarkGraph.from_tables(tables, self.blueprint.observations.layout))

    def set_graph(self, graph: LandmarkGraph) -> None:
        self.graph = graph
        vars(self).pop("_route_to", None)
        self.settings.choose("graph", "exact" if graph.is_exact else "smoothed" if graph.n_actions else "steering")
        self.settings.choose("n_landmarks", int(np.count_nonzero(~graph.is_boundary)))
        self.settings.choose("n_coordinates", graph.points.shape[1])


def _best_of_blend(points: Tensor, nearest: Nearest, advantages: Tensor, menu: Tensor) -> Tensor:
    """The action with the best advantage under the shares of `blend`, whose scale changes nothing."""
    members = nearest.scores(points).topk(min(BLENDED, len(advantages)), largest=False).indices
    squared_gaps = (nearest.columns.T[members] - points.double()[:, None]).square().sum(2, keepdim=True)
    # A floor, and not a sum: the ONNX optimiser takes so small a term for 0.
    return menu[(advantages[members] / squared_gaps.clamp(min=1e-12)).sum(1).argmax(1)]
