"""What a task pays in each cell, estimated from its labelled samples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from sr_agents.agents.parts.cells import Cells
from sr_agents.common.arrays import group_means, k_nearest
from sr_agents.tasks.concerns import OUTSIDE
from sr_agents.tasks.task import RewardTask

#: Holding a point earns the mean reward within about this many steps of it, since no controller stays put exactly.
_HOLDING_RADIUS = 1.5
#: A narrow peak would drown in a broad reward around it, so it keeps this share of its own height.
_PEAK_SHARE = 0.25
#: Enough to see a plateau's edge from a few steps inside it, even where the samples are dense.
_NEIGHBOURS = 256
_BEST_SAMPLES = 256
_UNLABELLED_WINS = "States with no label pay 0, which no label beats, so the agent may seek them; shift the rewards up."


@dataclass(frozen=True)
class CellRewards:
    """The reward for each step spent `passing` a cell, and for each step `holding` at its best `spot`."""

    passing: np.ndarray
    holding: np.ndarray
    spots: np.ndarray
    #: Whether this is the training reward, which a graph of actions knows for each choice.
    from_training: bool = False
    concern: str = ""


def cell_rewards(cells: Cells, task: RewardTask, points: np.ndarray) -> CellRewards:
    """`points` are the slow coordinates of the task's observations."""
    paid, best = (_table_rewards if cells.is_exact else _sample_rewards)(cells, task, points), _best_samples(task)
    outside = cells.is_outside(task.observations[best], points[best]).all()
    return replace(paid, concern=f"The best reward {OUTSIDE}") if outside else paid


def _table_rewards(cells: Cells, task: RewardTask, points: np.ndarray) -> CellRewards:
    """Where every state is a cell."""
    counted, best = cells.find(task.observations) >= 0, task.rewards == task.rewards.max()
    if not (counted & best).any():
        counted |= best  # they go to the nearest states that the data has
    cell = cells.locate(task.observations[counted], points[counted])
    paid = group_means(cell, task.rewards[counted], task.positive_weights[counted], np.zeros(len(cells)))
    nearly_complete = len(cells) / 2 < len(np.unique(cell)) < len(cells)
    concern = _UNLABELLED_WINS if nearly_complete and task.rewards.max() <= 0 else ""
    return CellRewards(paid, paid, cells.points, concern=concern)


def _sample_rewards(cells: Cells, task: RewardTask, points: np.ndarray) -> CellRewards:
    """Where cells stand for regions."""
    # Labels that are spread over the ground describe all of it. Between a few, it pays 0, as in a table.
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    gaps, nearest = tree.query(cells.points)
    widespread = np.ptp(task.rewards) > 0 and np.mean(gaps <= cells.reach) > 0.5
    nearby = np.where(widespread | (gaps <= cells.spacing), task.rewards[nearest], 0.0)

    # A termination pays once, so its reward must not count as something to be earned beside it again and again.
    ends = _ends_episode(cells, task, points)
    if ends.any() and task.terminated is not None:
        nearby[cells.terminal] = task.rewards[ends][KDTree(points[ends]).query(cells.points[cells.terminal])[1]]
    weights = np.where(ends, 0, task.positive_weights)
    ongoing = np.flatnonzero(~ends)
    rewards, cell = task.rewards[ongoing], cells.nearest(points[ongoing])
    passing = group_means(cell, rewards, weights[ongoing], nearby)

    # Each cell offers its best sample to hold at; the best-paying of all offer more, to find the middle of a peak.
    ranked = np.argsort(-rewards, kind="stable")
    top = ranked[: max(np.count_nonzero(rewards == rewards.max(initial=-np.inf)), _BEST_SAMPLES)]
    offered = np.r_[ranked[np.unique(cell[ranked], return_index=True)[1]], top[:: len(top) // _BEST_SAMPLES or 1]]
    earned = _earned_around(tree, ongoing[offered], task.rewards, weights)
    order = np.argsort(earned)
    holding, spots = passing.copy(), cells.points.copy()
    if len(earned) and cells.is_steered and widespread:
        # A guess between samples must not outbid them.
        holding[~cells.terminal] = earned.min()
        passing = passing.clip(max=earned.max())
    for place, value, sample in zip(cell[offered[order]], earned[order], ongoing[offered[order]], strict=True):
        holding[place], spots[place] = value, points[sample]
    _discourage_drifting(holding, cells.holdable)
    return CellRewards(passing, holding, spots)


def _best_samples(task: RewardTask) -> np.ndarray:
    """A few of the samples that pay most."""
    best = np.flatnonzero(task.rewards == task.rewards.max())
    return best[:: -(-len(best) // _BEST_SAMPLES)]


def _ends_episode(cells: Cells, task: RewardTask, points: np.ndarray) -> np.ndarray:
    if not cells.terminal.any():
        return np.zeros(len(points), bool)
    return cells.terminal[KDTree(cells.points).query(points)[1]] if task.terminated is None else task.terminated


def _discourage_drifting(holding: np.ndarray, holdable: np.ndarray) -> None:
    """Where nothing can stay, holding is a last resort, unless all that the task offers is there."""
    if holdable.any() and np.ptp(holding[holdable]):
        holding[~holdable] = holding.min() - np.ptp(holding)
    elif not np.ptp(holding):
        holding[~holdable] -= np.abs(holding).max()


def _earned_around(tree: KDTree, samples: np.ndarray, rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    gaps, around = k_nearest(tree, tree.data[samples], _NEIGHBOURS)
    closeness = np.exp(-0.5 * (gaps / _HOLDING_RADIUS) ** 2) * weights[around]
    own = rewards[samples]
    # As differences, so that a plateau's samples tie exactly.
    gains = (closeness * (rewards[around] - own[:, None])).sum(1) / closeness.sum(1).clip(1e-300)
    low, high = np.quantile(rewards, [0.01, 0.99])
    is_peak = (high > low) & (own - high > (high - low) / 2)
    return own + (1 - _PEAK_SHARE * is_peak) * gains
