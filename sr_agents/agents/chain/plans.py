"""A task's routes over one landmark graph, and following them while watching for progress."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sr_agents.agents.chain.graph import LandmarkGraph
from sr_agents.agents.chain.routes import Route
from sr_agents.agents.parts.following import AVOIDED, follow
from sr_agents.tasks.concerns import MOST_CUT_OFF, OUTSIDE, no_way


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
        """What the plan says at each row's landmark. `landmarks` may run through the rows several times."""
        table, starts = self._table
        places = (landmarks.reshape(-1, len(starts)) + starts).ravel()
        columns = {name: column.take(places, 0) for name, column in table.items()}
        if memory is not None:
            for row in memory[:, AVOIDED].nonzero()[0]:
                avoided = tuple(int(landmark) - 1 for landmark in memory[row, AVOIDED:] if landmark)
                detour = self.route(self.destinations.item(row % len(starts)), avoided)
                for name, column in vars(detour).items():
                    columns[name][row] = column[landmarks[row]]
        if self.goals is not None and np.count_nonzero(columns["is_final"]):
            aims = columns["aim"].reshape(-1, *self.points.shape)
            np.copyto(aims, self.points, where=columns["is_final"].reshape(len(aims), -1, 1))
        return Route(**columns)

    @cached_property
    def _table(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The distinct routes' columns end to end, and where each destination's route starts in them."""
        distinct, numbers = np.unique(self.destinations, return_inverse=True)
        routes = [vars(self.route(destination, ())) for destination in distinct.tolist()]
        table = {name: np.concatenate([route[name] for route in routes]) for name in routes[0]}
        return table, numbers * len(self.graph)

    def follow(
        self, observations: np.ndarray, points: np.ndarray, memory: np.ndarray, near_enough: float
    ) -> np.ndarray:
        """The offset (n, k) that the low level should steer along from each of `points`."""
        graph = self.graph
        landmarks = graph.nearest(points)
        route = self.guide(landmarks, memory)
        return follow(
            graph, observations, points, landmarks, route.aim, route.subgoal, route.is_final, memory, near_enough
        )

    def concerns(self) -> list[str]:
        graph, destination = self.graph, self.destinations[0].item()
        values = self.route(destination, ()).values
        if self.goals is None:
            if self.concern:
                return [self.concern]
            what, reached = "best reward", graph.can_reach(destination)
        elif graph.is_outside(self.goals, self.points).any():
            return [f"The goal {OUTSIDE}"]
        else:
            what, reached = "goal", values > 0
        tolerated = 0 if graph.is_exact and self.goals is not None else MOST_CUT_OFF
        return no_way(~reached[~graph.is_boundary], what, bool(graph.terminal.any()), tolerated)
