"""What a task pays at each landmark, estimated from its labelled samples."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from sr_agents.planning.graph import LandmarkGraph
from sr_agents.tasks import RewardTask

#: Holding a point earns the mean reward within about this many steps of it, since no controller stays put exactly.
_WOBBLE = 1.5
#: Enough to see a plateau's edge from a few steps inside it, even where the samples are dense.
_NEIGHBOURS = 256
_BEST_SAMPLES = 256
_UNLABELLED_WINS = "States with no label pay 0, which no label beats, so the agent may seek them; shift the rewards up."


@dataclass(frozen=True)
class LandmarkRewards:
    """The reward for each step spent `passing` a landmark, and for each step `holding` at its best `spot`."""

    passing: np.ndarray
    holding: np.ndarray
    spots: np.ndarray
    #: Whether this is the training reward, which a graph of actions knows for each choice.
    from_training: bool = False
    concern: str = ""

    def of_choices(self, graph: LandmarkGraph) -> np.ndarray:
        rewards = graph.occupancy @ np.r_[self.passing, self.holding]
        if not self.from_training:
            return rewards
        # The value of each outcome counts its mean reward on arrival. Here that gives way to what the choice did pay.
        exact = self.passing[graph.source] + graph.training_rewards - graph.outcomes @ self.passing
        return np.where(graph.action >= 0, exact, rewards)


def goal_rewards(graph: LandmarkGraph, goal: int) -> LandmarkRewards:
    paid = (np.arange(len(graph)) == goal).astype(float)
    return LandmarkRewards(paid, paid, graph.points)


def table_rewards(graph: LandmarkGraph, task: RewardTask, points: np.ndarray) -> LandmarkRewards:
    """For a graph in which every state is a landmark. `points` are the slow coordinates of the task's observations."""
    counted, best = graph.find(task.observations) >= 0, task.rewards == task.rewards.max()
    if not (counted & best).any():
        counted |= best  # they go to the nearest states that the data has
    landmark = graph.locate(task.observations[counted], points[counted])
    paid = _means(landmark, task.rewards[counted], task.weights[counted], np.zeros(len(graph)))
    nearly_complete = len(graph) / 2 < len(np.unique(landmark)) < len(graph)
    concern = _UNLABELLED_WINS if nearly_complete and task.rewards.max() <= 0 else ""
    return LandmarkRewards(paid, paid, graph.points, concern=concern)


def sample_rewards(graph: LandmarkGraph, task: RewardTask, points: np.ndarray) -> LandmarkRewards:
    """For a graph whose landmarks stand for regions."""
    # Labels that are spread over the ground describe all of it. Between a few, it pays 0, as in a table.
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    gaps, nearest = tree.query(graph.points)
    widespread = np.ptp(task.rewards) > 0 and np.mean(gaps <= graph.reach) > 0.5
    nearby = np.where(widespread | (gaps <= graph.spacing), task.rewards[nearest], 0.0)

    # A termination pays once, so its reward must not count as something to be earned beside it again and again.
    ends = _ends_episode(graph, task, points)
    if ends.any() and task.terminated is not None:
        nearby[graph.terminal] = task.rewards[ends][KDTree(points[ends]).query(graph.points[graph.terminal])[1]]
    weights = np.where(ends, 0, task.weights + 1e-12)
    ongoing = np.flatnonzero(~ends)
    rewards, landmark = task.rewards[ongoing], graph.nearest(points[ongoing])
    passing = _means(landmark, rewards, weights[ongoing], nearby)

    # Each landmark offers its best sample to hold at; the best-paying of all offer more, to find the middle of a peak.
    ranked = np.argsort(-rewards, kind="stable")
    top = ranked[: max(np.count_nonzero(rewards == rewards.max(initial=-np.inf)), _BEST_SAMPLES)]
    offered = np.r_[ranked[np.unique(landmark[ranked], return_index=True)[1]], top[:: len(top) // _BEST_SAMPLES or 1]]
    earned = _earned_around(tree, ongoing[offered], task.rewards, weights)
    order = np.argsort(earned)
    holding, spots = passing.copy(), graph.points.copy()
    if len(earned) and graph.n_actions == 0 and widespread:
        # A guess between samples must not outbid them.
        holding[~graph.terminal] = earned.min()
        passing = passing.clip(max=earned.max())
    for place, value, sample in zip(landmark[offered[order]], earned[order], ongoing[offered[order]], strict=True):
        holding[place], spots[place] = value, points[sample]
    _discourage_drifting(holding, graph.holdable)
    return LandmarkRewards(passing, holding, spots)


def best_samples(task: RewardTask) -> np.ndarray:
    """A few of the samples that pay most."""
    best = np.flatnonzero(task.rewards == task.rewards.max())
    return best[:: -(-len(best) // _BEST_SAMPLES)]


def _ends_episode(graph: LandmarkGraph, task: RewardTask, points: np.ndarray) -> np.ndarray:
    if not graph.terminal.any():
        return np.zeros(len(points), bool)
    return graph.terminal[KDTree(graph.points).query(points)[1]] if task.terminated is None else task.terminated


def _discourage_drifting(holding: np.ndarray, holdable: np.ndarray) -> None:
    """Where nothing can stay, holding is a last resort, unless all that the task offers is there."""
    if holdable.any() and np.ptp(holding[holdable]):
        holding[~holdable] = holding.min() - np.ptp(holding)
    elif not np.ptp(holding):
        holding[~holdable] -= np.abs(holding).max()


def _means(groups: np.ndarray, values: np.ndarray, weights: np.ndarray, default: np.ndarray) -> np.ndarray:
    weights = weights + 1e-12  # a state that only starts episodes has no weight, but does have a reward
    totals = np.bincount(groups, weights, len(default))
    return np.divide(np.bincount(groups, weights * values, len(default)), totals, out=default.copy(), where=totals > 0)


def _earned_around(tree: KDTree, samples: np.ndarray, rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    gaps, around = tree.query(tree.data[samples], k=list(range(1, min(_NEIGHBOURS, tree.n) + 1)))
    closeness = np.exp(-0.5 * (gaps / _WOBBLE) ** 2) * weights[around]
    own = rewards[samples]
    # As differences, so that a plateau's samples tie exactly.
    return own + (closeness * (rewards[around] - own[:, None])).sum(1) / closeness.sum(1).clip(1e-300)
