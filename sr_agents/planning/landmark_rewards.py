"""What a task pays at each landmark, estimated from its labelled samples."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from sr_agents.planning.graph import LandmarkGraph
from sr_agents.tasks import RewardTask

#: Holding a point earns the mean reward within about this many steps of it, since no controller stays put exactly.
_WOBBLE = 1.5
_NEIGHBOURS = 64
_BEST_SAMPLES = 256


@dataclass(frozen=True)
class LandmarkRewards:
    """The reward for each step spent `passing` a landmark, and for each step `holding` at its best `spot`."""

    passing: np.ndarray
    holding: np.ndarray
    spots: np.ndarray
    #: Whether the best-paying samples all lie outside the data.
    best_is_outside: bool = False


def goal_rewards(graph: LandmarkGraph, goal: int) -> LandmarkRewards:
    paid = (np.arange(len(graph)) == goal).astype(float)
    return LandmarkRewards(paid, paid, graph.points)


def is_outside(graph: LandmarkGraph, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether the data holds nothing like each state."""
    if graph.is_exact:
        return graph.find(observations) < 0
    gaps = np.linalg.norm(points - graph.points[graph.nearest(points)], axis=1)
    return gaps > graph.look_ahead + 2 * graph.spacing


def sample_rewards(graph: LandmarkGraph, task: RewardTask, points: np.ndarray) -> LandmarkRewards:
    """`points` are the slow coordinates of the task's observations."""
    n, rewards = len(graph), task.rewards
    best = np.flatnonzero(rewards == rewards.max())
    best = best[:: -(-len(best) // _BEST_SAMPLES)]
    outside = bool(is_outside(graph, task.observations[best], points[best]).all())
    if graph.is_exact:
        found = graph.find(task.observations)
        counted = (found >= 0) | (outside & (rewards == rewards.max()))
        landmark = graph.locate(task.observations[counted], points[counted])
        paid = _means(landmark, rewards[counted], task.weights[counted], np.zeros(n))
        return LandmarkRewards(paid, paid, graph.points, outside)

    # A landmark with no sample takes the reward of one nearby. Unlabelled ground pays 0, as in a table.
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    gaps, nearest = tree.query(graph.points)
    reach = graph.look_ahead + 2 * graph.spacing if len(points) >= n else graph.spacing
    nearby = np.where(gaps <= reach, rewards[nearest], 0.0)
    ongoing = np.flatnonzero(~task.terminated) if task.terminated is not None else np.arange(len(points))
    landmark = graph.nearest(points[ongoing])
    passing = _means(landmark, rewards[ongoing], task.weights[ongoing], nearby)

    # Each landmark offers its best sample to hold at; the best-paying of all offer more, to find the middle of a peak.
    ranked = np.argsort(-rewards[ongoing], kind="stable")
    top = ranked[: max(np.count_nonzero(rewards[ongoing] == rewards[ongoing].max(initial=-np.inf)), _BEST_SAMPLES)]
    offered = np.r_[ranked[np.unique(landmark[ranked], return_index=True)[1]], top[:: len(top) // _BEST_SAMPLES or 1]]
    earned = _earned_around(tree, ongoing[offered], task)
    order = np.argsort(earned)
    holding, spots = passing.copy(), graph.points.copy()
    for place, value, sample in zip(landmark[offered[order]], earned[order], ongoing[offered[order]], strict=True):
        holding[place], spots[place] = value, points[sample]
    # Where nothing can stay, holding is a last resort, unless all that the task offers is there.
    if np.ptp(holding[graph.holdable]) if graph.holdable.any() else False:
        holding[~graph.holdable] = min(holding.min(), passing.min()) - np.ptp(holding)
    elif not np.ptp(holding):
        holding[~graph.holdable] -= np.abs(holding).max()
    return LandmarkRewards(passing, holding, spots, outside)


def _means(groups: np.ndarray, values: np.ndarray, weights: np.ndarray, default: np.ndarray) -> np.ndarray:
    weights = weights + 1e-12  # a state that only starts episodes has no weight, but does have a reward
    totals = np.bincount(groups, weights, len(default))
    return np.divide(np.bincount(groups, weights * values, len(default)), totals, out=default.copy(), where=totals > 0)


def _earned_around(tree: KDTree, samples: np.ndarray, task: RewardTask) -> np.ndarray:
    gaps, around = tree.query(tree.data[samples], k=list(range(1, min(_NEIGHBOURS, tree.n) + 1)))
    closeness = np.exp(-0.5 * (gaps / _WOBBLE) ** 2) * (task.weights[around] + 1e-12)
    if task.terminated is not None:
        closeness *= ~task.terminated[around]
    own = task.rewards[samples]
    # As differences, so that a plateau's samples tie exactly.
    return own + (closeness * (task.rewards[around] - own[:, None])).sum(1) / closeness.sum(1).clip(1e-300)
