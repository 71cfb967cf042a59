"""Solving the chain's Bellman equation, `V(u) = max(stay(u), max_w R(u → w) + reach_discount(u, w) V(w))`."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sr_agents.agents.chain.graph import LandmarkGraph
from sr_agents.agents.parts.cell_rewards import CellRewards
from sr_agents.solver import Choices, Solution, solve

_CHANCE_AFTER_FAILURE = 0.9
#: Arriving matters most, so on the way to a goal, time counts for this share of what it does for a reward.
_GOAL_TIME_WEIGHT = 0.05


@dataclass(frozen=True)
class Route:
    """What to do at each landmark of a graph, or at each of a batch of states. Every array has a row for each."""

    values: np.ndarray
    #: Each action's advantage, 0 for the best alone. It has no columns where the low level steers.
    advantages: np.ndarray
    #: The landmark to head for, whether the plan ends there, and the point to steer at.
    subgoal: np.ndarray
    is_final: np.ndarray
    aim: np.ndarray


def plan_route(
    graph: LandmarkGraph, paid: CellRewards, avoided: tuple[int, ...] = (), time_weight: float = 1.0
) -> Route:
    """`avoided` and `time_weight` change the way taken, and not the values."""
    rewards = graph.rewards_of_choices(paid)
    solution = solve(graph.choices, rewards)
    best = solution.best
    if avoided or time_weight < 1:
        # An edge that ends near a place the agent failed to reach may fail too, and leave it with ordinary rewards.
        gaps = np.linalg.norm(graph.points[:, None] - graph.points[list(avoided)], axis=2)
        works = (_CHANCE_AFTER_FAILURE ** (gaps <= graph.look_ahead).sum(axis=1))[graph.target]
        works[graph.target == graph.source] = 1
        stranded = min(np.median(paid.passing) / (1 - graph.gamma), solution.values.min())
        rewards += (1 - works) * graph.outcomes.sum(axis=1) * stranded
        discount = 1 - (1 - graph.gamma) * graph.occupancy.sum(axis=1)
        scale = works**time_weight * discount.clip(1e-12) ** (time_weight - 1)
        best = solve(Choices(graph.source, sparse.diags_array(scale) @ graph.outcomes), rewards).best
    return Route(solution.values, _advantages(graph, rewards, solution), *_subgoals(graph, best, paid.spots))


def plan_route_to(graph: LandmarkGraph, goal: int, avoided: tuple[int, ...] = ()) -> Route:
    """The route to a landmark. From where the data shows no way there, it leads as near as it can."""
    paid = (np.arange(len(graph)) == goal).astype(float)
    route = plan_route(
        graph, CellRewards(paid, paid, graph.points), avoided, _GOAL_TIME_WEIGHT if graph.is_risky else 1.0
    )
    cut_off = (route.values <= 0) & ~graph.terminal
    if not cut_off.any():
        return route
    nearness = 1 / (1 + np.linalg.norm(graph.points - graph.points[goal], axis=1))
    nearest = plan_route(graph, CellRewards(nearness, nearness, graph.points), avoided)
    merged = {name: np.where(cut_off, getattr(nearest, name).T, column.T).T for name, column in vars(route).items()}
    return Route(**merged | {"values": route.values})


def _advantages(graph: LandmarkGraph, rewards: np.ndarray, solution: Solution) -> np.ndarray:
    table = np.zeros((len(graph), graph.n_actions))
    if graph.n_actions:
        advantage = (rewards + graph.outcomes @ solution.values - solution.values[graph.source]).clip(max=-1e-300)
        np.minimum.at(table, graph.source, advantage[:, None])  # an action never tried counts as the worst
        advantage[solution.best] = 0
        tried = graph.action >= 0
        table[graph.source[tried], graph.action[tried]] = advantage[tried]
    return table


def _subgoals(graph: LandmarkGraph, best: np.ndarray, spots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    following = graph.target[best]
    edge = np.linalg.norm(graph.points[following] - graph.points, axis=1)
    subgoal, travelled = following, edge
    for _ in range(int(np.ceil(graph.look_ahead))):
        onward = travelled + edge[subgoal] / 2 < graph.look_ahead
        subgoal, travelled = np.where(onward, following[subgoal], subgoal), travelled + onward * edge[subgoal].clip(1)
    is_final = (following[subgoal] == subgoal) & ~graph.jumps[subgoal]
    aim = np.where(is_final[:, None], spots[subgoal], graph.points[subgoal])
    return subgoal, is_final, graph.past_boundaries(subgoal, aim, graph.points)
