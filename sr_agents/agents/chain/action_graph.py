"""Graphs whose choices are single actions: exact for finite data, smoothed where momentum rules out steering."""

from itertools import product

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sr_agents.agents.chain.graph import LandmarkGraph, blend
from sr_agents.agents.chain.settings import ChainSettings
from sr_agents.agents.parts.cells import Cells
from sr_agents.common.arrays import summed
from sr_agents.data.codec import ActionCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.clustering import STATES_PER_CELL, spread
from sr_agents.data.summary.motion import is_carried_along

_MAX_ACTION_ENTRIES = 2


def action_menu(actions: ActionCodec) -> np.ndarray | None:
    """The actions to choose among: all discrete ones, or each entry at -1, 0 or 1. None if they would be too many."""
    if actions.discrete:
        return np.arange(actions.size)
    if actions.size > _MAX_ACTION_ENTRIES:
        return None
    return np.array(list(product((-1, 0, 1), repeat=actions.size)), np.float32)


def needs_actions(data: Dataset, coasting: float, actions: ActionCodec, steering: LandmarkGraph) -> bool:
    """Whether momentum carries the state along, so that it cannot be steered from landmark to landmark."""
    return action_menu(actions) is not None and is_carried_along(data, coasting, steering.holdable[~steering.terminal])


def exact_graph(
    data: Dataset, states: np.ndarray, ids: np.ndarray, points: np.ndarray, actions: ActionCodec, gamma: float
) -> LandmarkGraph:
    """Each of the distinct `states`, at `points`, is a landmark. `ids` says which one each of `data.states` is."""
    membership = summed(np.arange(len(ids)), ids, 1.0, (len(ids), len(states)))
    return _graph(data, states, points, membership, actions.encode(data.actions), 0.0, gamma)


def smoothed_graph(
    data: Dataset, points: np.ndarray, actions: ActionCodec, settings: ChainSettings, rng: np.random.Generator
) -> LandmarkGraph:
    """Each state is a blend of its nearest landmarks, as in kernel-based RL (Ormoneit and Sen 2002)."""
    n = settings.given("n_landmarks") or min(settings.max_landmarks, len(data) // STATES_PER_CELL)
    seeds = spread(points, data.rows, n, n, rng)
    tree = KDTree(points[seeds])
    landmarks, shares = blend(tree, points)
    rows = np.arange(len(points)).repeat(landmarks.shape[1])
    membership = summed(rows, landmarks.ravel(), shares.ravel(), (len(points), len(seeds)))
    taken = actions.encode(data.actions)
    if not actions.discrete:
        taken = np.ravel_multi_index(tuple(np.digitize(taken, (-1 / 3, 1 / 3)).T), (3,) * actions.size)
    spacing = max(2 * float(np.quantile(tree.query(points[:: len(points) // 10_000 + 1])[0], 0.9)), 1e-6)
    return _graph(data, data.states[seeds], points[seeds], membership, taken, spacing, settings.gamma)


def _graph(
    data: Dataset,
    observations: np.ndarray,
    points: np.ndarray,
    membership: sparse.csr_array,
    taken: np.ndarray,
    spacing: float,
    gamma: float,
) -> LandmarkGraph:
    """Every action tried at a landmark is a choice, with the outcomes that it had there."""
    n, n_actions = len(points), int(taken.max()) + 1
    origins, arrivals = membership[data.rows].tocoo(), membership[data.next_rows]
    pairs, choice = np.unique(origins.col.astype(np.int64) * n_actions + taken[origins.row], return_inverse=True)
    tried, action = np.divmod(pairs, n_actions)
    never_left = np.setdiff1d(np.arange(n), tried)
    source, action = np.r_[tried, never_left], np.r_[action, np.full(len(never_left), -1)]
    chances = gamma * origins.data / np.bincount(choice, origins.data)[choice]
    evidence = summed(choice, origins.row, chances, (len(source), len(data)))
    # Termination belongs to the transition: its arrival pays, and nothing follows.
    outcomes = evidence[:, ~data.terminated] @ arrivals[~data.terminated]
    endings = evidence[:, data.terminated] @ arrivals[data.terminated]
    terminal = np.isin(np.arange(n), never_left) & (endings.sum(axis=0) > 0)
    # A state that the data never leaves pays once if it is terminal. Otherwise it goes on paying: it is no way out.
    steps_there = np.where((action < 0) & ~terminal[source], 1 / (1 - gamma), 1)
    occupancy = summed(np.arange(len(source)), source, steps_there, endings.shape) + endings
    occupancy.resize((len(source), 2 * n))
    target = np.where(action < 0, source, (outcomes + endings).argmax(axis=1))
    cells = Cells(observations, points, terminal, np.zeros(n, bool), ~terminal, look_ahead=spacing, spacing=spacing)
    return LandmarkGraph.of(cells, (source, target, action, evidence @ data.rewards, outcomes, occupancy), gamma)
