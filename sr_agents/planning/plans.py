"""A task's routes over one landmark graph, and following them while watching for progress."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from sr_agents.data.distinct import row_bytes
from sr_agents.planning.graph import LandmarkGraph
from sr_agents.planning.landmark_rewards import best_samples, sample_rewards, table_rewards
from sr_agents.planning.routes import Route, plan_route, plan_route_to
from sr_agents.planning.slow_features import MAX_COORDINATES
from sr_agents.tasks import RewardTask

# A row of memory: steps since the agent last got anywhere, where that was, and 1 + each landmark that it has given up.
_STALLED, _ANCHOR, _AVOIDED = 0, slice(1, 1 + MAX_COORDINATES), slice(1 + MAX_COORDINATES, None)
MEMORY_SIZE = 1 + MAX_COORDINATES + 16
_WIGGLE, _PHASES = 0.6, np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])
_ROUTE_CACHE_ROWS = 4_000_000
_OUTSIDE = "lies outside everything in the training data, so the agent goes as near as it can."


@dataclass(frozen=True)
class ChainPlan:
    graph: LandmarkGraph
    #: Maps a destination and the landmarks to avoid to a route.
    route: Callable[[int, tuple[int, ...]], Route]
    #: A landmark and an exact point for each row, or one for all. For a reward, they are where it pays most.
    destinations: np.ndarray
    points: np.ndarray
    #: The goals themselves, or None for a reward.
    goals: np.ndarray | None
    #: What is already known to be amiss with a reward.
    concern: str = ""

    def guide(self, landmarks: np.ndarray, memory: np.ndarray | None = None) -> Route:
        """What the plan says at each row's landmark."""
        avoided = np.zeros((len(landmarks), 0)) if memory is None else memory[:, _AVOIDED]
        if len(self.destinations) == 1 and not np.count_nonzero(avoided):
            route = self.route(self.destinations.item(), ())
            columns = {name: column[landmarks] for name, column in vars(route).items()}
        else:
            columns = self._look_up_rows(landmarks, avoided)
        if self.goals is not None and np.count_nonzero(columns["is_final"]):
            columns["aim"] = np.where(columns["is_final"][:, None], self.points, columns["aim"])
        return Route(**columns)

    def _look_up_rows(self, landmarks: np.ndarray, avoided: np.ndarray) -> dict[str, np.ndarray]:
        groups: dict[tuple[int, tuple[int, ...]], list[int]] = {}
        destinations = np.broadcast_to(self.destinations, landmarks.shape).tolist()
        for row, has_detour in enumerate(np.count_nonzero(avoided, axis=1).tolist()):
            detour = tuple(int(landmark) - 1 for landmark in avoided[row] if landmark) if has_detour else ()
            groups.setdefault((destinations[row], detour), []).append(row)
        columns: dict[str, np.ndarray] = {}
        for key, rows in groups.items():
            for name, column in vars(self.route(*key)).items():
                if name not in columns:
                    columns[name] = np.empty((len(landmarks), *column.shape[1:]), column.dtype)
                columns[name][rows] = column[landmarks[rows]]
        return columns

    def follow(self, observations: np.ndarray, points: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The offset (n, k) that the low level should steer along from each of `points`."""
        landmarks = self.graph.nearest(points)
        guidance = self.guide(landmarks, memory)
        stalled = memory[:, _STALLED]
        maybe_stuck = (stalled == 0) | (stalled > 2 * self._radius)  # with no memory there is no telling
        self._watch(points, guidance, memory)
        # The data vouches for the way from the landmark, so the agent also steers sideways, back onto that line.
        ahead, back = guidance.aim - points, self.graph.points[landmarks] - points
        along = np.vecdot(back, ahead) / (np.vecdot(ahead, ahead) + 1e-6)
        offsets = ahead + ~guidance.is_final[:, None] * (back - along[:, None] * ahead)
        if np.count_nonzero(maybe_stuck):
            offsets += maybe_stuck[:, None] * _wiggle(observations, offsets)
        return offsets

    @property
    def _radius(self) -> float:
        """Within this distance of where it was, the agent has not got anywhere."""
        return max(self.graph.look_ahead / 2, self.graph.spacing)

    def _watch(self, points: np.ndarray, guidance: Route, memory: np.ndarray) -> None:
        """Count the steps spent in one place. After too many, give up the subgoal for this episode."""
        radius = self._radius
        anchor = memory[:, _ANCHOR][:, : points.shape[1]]
        moved = (np.vecdot(gap := points - anchor, gap) > radius**2) | (memory[:, _STALLED] == 0)
        np.copyto(anchor, points, where=moved[:, None])
        memory[:, _STALLED] = stalled = np.where(moved | guidance.is_final, 1, memory[:, _STALLED] + 1)
        for row in (stalled > 10 + 5 * radius).nonzero()[0]:
            memory[row, _AVOIDED] = np.r_[guidance.subgoal[row] + 1, memory[row, _AVOIDED][:-1]]
            memory[row, _STALLED] = 0

    def concerns(self) -> list[str]:
        graph, destination = self.graph, self.destinations[0].item()
        values = self.route(destination, ()).values
        if self.goals is None:
            if self.concern:
                return [self.concern]
            what, reached = "best reward", graph.can_reach(destination)
        elif graph.is_outside(self.goals, self.points).any():
            return [f"The goal {_OUTSIDE}"]
        else:
            what, reached = "goal", values > 0
        cut_off = float(np.mean(~reached[~graph.terminal]))
        if cut_off <= (0 if graph.is_exact and self.goals is not None else 0.1):
            return []
        cause = ", or a termination cuts it off" if graph.terminal.any() else ""
        return [
            f"From {cut_off:.0%} of the states, the data shows no way to reach the {what}{cause}. "
            "From there the agent goes as near as it can."
        ]


def _wiggle(observations: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A nudge that frees the agent from a corner. It looks random, but depends on the observation alone."""
    seeds = row_bytes(observations)[:, None].view(np.uint8).sum(axis=1, keepdims=True)
    return _WIGGLE * np.sqrt(np.vecdot(offsets, offsets))[:, None] * np.sin(seeds * _PHASES[: offsets.shape[1]])


class Planner:
    """Makes plans over one graph, and remembers the routes to goals."""

    def __init__(self, graph: LandmarkGraph) -> None:
        self.graph = graph
        self._route_to = lru_cache(_ROUTE_CACHE_ROWS // len(graph))(partial(plan_route_to, graph))

    def to_goals(self, goals: np.ndarray, points: np.ndarray) -> ChainPlan:
        return ChainPlan(self.graph, self._route_to, self.graph.locate(goals, points), points, goals)

    def for_reward(self, task: RewardTask, points: np.ndarray, from_training: bool) -> ChainPlan:
        graph, best = self.graph, best_samples(task)
        paid = (table_rewards if graph.is_exact else sample_rewards)(graph, task, points)
        paid = replace(paid, from_training=from_training)
        outside = graph.is_outside(task.observations[best], points[best]).all()
        route = lru_cache(256)(lambda _, avoided: plan_route(graph, paid, avoided))
        peak = np.array([paid.holding.argmax()])
        concern = f"The best reward {_OUTSIDE}" if outside else paid.concern
        return ChainPlan(graph, route, peak, paid.spots[peak], None, concern)
