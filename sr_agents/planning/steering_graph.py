"""The graph whose legs the low level steers. A leg exists only where the data itself went, so none crosses a wall."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sr_agents.data.dataset import Dataset
from sr_agents.planning.graph import STATES_PER_LANDMARK, LandmarkGraph, spread, summed
from sr_agents.planning.slow_features import JITTER, JUMP_FACTOR

_FEWEST_LANDMARKS = 200
_MAX_HOPS = 4
#: A leg past other landmarks needs this share of the visits to its source. Rarer legs also count as slower.
_MIN_SHARE = 0.02
_STEPS_PER_NAT_OF_RARITY = 2.0
#: No leg passes a landmark where more than this share of visits end by chance.
_RISKY = 0.01


@dataclass(frozen=True)
class _Visits:
    """The data as runs of steps spent at one landmark. Each array has a row for each run."""

    landmark: np.ndarray
    start: np.ndarray
    #: Whether the next run follows by the agent's own movement, and whether by a jump or a termination.
    goes_on: np.ndarray
    by_chance: np.ndarray


def steering_graph(
    data: Dataset, points: np.ndarray, max_landmarks: int, horizon: int, gamma: float, rng: np.random.Generator
) -> LandmarkGraph:
    """`points` are the slow coordinates of `data.states`. A leg is at most `horizon` of the data's steps long."""
    rows, lengths = data.rows_in_time_order()
    path = points[rows]
    linked = np.ones(len(path), bool)  # whether the next state is in the same episode
    linked[np.cumsum(lengths + 1) - 1] = False
    is_end = np.isin(rows, data.next_rows[data.terminated])
    steps = np.diff(path, axis=0, append=path[-1:]) * linked[:, None]
    step_lengths = np.linalg.norm(steps, axis=1)
    beside = np.maximum(np.roll(step_lengths, 1), np.roll(step_lengths, -1))
    jumps = step_lengths > JUMP_FACTOR * beside.clip(1)
    moves = linked & ~jumps

    # Landmarks come from states that were moving, so none is a fallen robot. Terminal states get their own.
    brisk = moves & (step_lengths >= min(JITTER, step_lengths[moves].max()))
    most = min(max_landmarks, int(brisk.sum()) // STATES_PER_LANDMARK)
    seeds = spread(path, np.flatnonzero(brisk), _FEWEST_LANDMARKS, most, rng)
    end_seeds = spread(path, np.flatnonzero(is_end), _FEWEST_LANDMARKS, max_landmarks // 10, rng)
    distances, landmark = KDTree(path[seeds]).query(path, workers=-1)
    if len(end_seeds):
        landmark[is_end] = len(seeds) + KDTree(path[end_seeds]).query(path[is_end])[1]
    chosen = np.r_[seeds, end_seeds]
    n, terminal = len(chosen), np.arange(len(chosen)) >= len(seeds)

    last = np.flatnonzero((landmark != np.roll(landmark, -1)) | ~moves)
    by_chance = (jumps | (linked & np.roll(is_end, -1)))[last]
    visits = _Visits(landmark[last], np.r_[0, last[:-1] + 1], moves[last], by_chance)
    n_visits = np.bincount(visits.landmark[linked[last]], minlength=n).clip(1)
    # A jump or a termination is chance, not choice: every choice at a landmark runs its risk.
    ends = np.flatnonzero(by_chance)
    chance = summed(visits.landmark[ends], visits.landmark[ends + 1], 1 / n_visits[visits.landmark[ends]], (n, n))
    risk = chance.sum(axis=1).clip(0, 1)

    source, target, share, passed = _legs(visits, n_visits, risk > _RISKY, horizon)
    length = np.linalg.norm(path[chosen[source]] - path[chosen[target]], axis=1).clip(1)
    duration = np.r_[length - _STEPS_PER_NAT_OF_RARITY * np.log(share), np.where(terminal, 1, horizon)]
    source, target = np.r_[source, np.arange(n)], np.r_[target, np.arange(n)]
    discount = gamma**duration
    arriving = summed(np.arange(len(source)), target, (1 - risk[source]) * ~terminal[source], (len(source), n))
    outcomes = sparse.diags_array(discount) @ (arriving + chance[source])
    occupancy = sparse.diags_array((1 - discount) / (1 - gamma)) @ sparse.block_diag([passed, sparse.eye_array(n)])

    order = np.argsort(source, kind="stable")
    spacing = 2 * float(np.median(distances[brisk]))
    return LandmarkGraph(
        data.states[rows[chosen]],
        path[chosen],
        terminal,
        _holdable(landmark[moves], steps[moves], n) | terminal,
        source[order],
        target[order],
        np.full(len(order), -1),
        np.zeros(len(order)),
        sparse.csr_array(outcomes)[order],
        sparse.csr_array(occupancy)[order],
        max(_typical_reach(path, moves, brisk, horizon), spacing),
        spacing,
        gamma,
    )


def _legs(
    visits: _Visits, n_visits: np.ndarray, risky: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, sparse.csr_array]:
    """Each leg's source and target, the share of visits that took it, and the share of it spent at each landmark."""
    n, landmark = len(n_visits), visits.landmark
    going = np.arange(len(landmark))
    counts = sparse.csr_array((n, n))
    walks = []
    for hops in range(1, _MAX_HOPS + 1):
        going = going[visits.goes_on[going + hops - 1]]
        if hops > 1:
            in_time = visits.start[going + hops] - visits.start[going + 1] < horizon
            going = going[in_time & ~risky[landmark[going + hops - 1]]]
        passing = landmark[going[:, None] + np.arange(hops)]
        first_arrival = (passing != landmark[going + hops, None]).all(axis=1)
        walks.append((passing[first_arrival], landmark[going + hops][first_arrival]))
        counts += summed(walks[-1][0][:, 0], walks[-1][1], 1.0, (n, n))
    counts.sort_indices()
    source, target = counts.nonzero()
    arrivals = counts.data
    share = (arrivals / n_visits[source]).clip(max=1)
    keys = source.astype(np.int64) * n + target
    passed = sparse.csr_array((len(keys), n))
    kept = share >= _MIN_SHARE
    for passing, arrival in walks:
        hops, leg = passing.shape[1], np.searchsorted(keys, passing[:, 0] * n + arrival)
        passed += summed(leg.repeat(hops), passing.ravel(), (1 / hops / arrivals[leg]).repeat(hops), passed.shape)
        kept[leg] |= hops == 1  # however rare, a step between neighbours may be the only way through
    return source[kept], target[kept], share[kept], passed[kept]


def _holdable(landmark: np.ndarray, steps: np.ndarray, n: int) -> np.ndarray:
    """Where the data's steps largely cancel out. Where they all go one way, as in a falling pendulum, none can stay."""
    members = summed(landmark, np.arange(len(landmark)), 1.0, (n, len(landmark)))
    drift = np.linalg.norm(members @ steps, axis=1)
    return drift <= 0.8 * (members @ np.linalg.norm(steps, axis=1))


def _typical_reach(path: np.ndarray, moves: np.ndarray, brisk: np.ndarray, horizon: int) -> float:
    """How far the data usually gets in `horizon` steps: far if it was going somewhere, not if it wandered."""
    stretch = np.r_[0, np.cumsum(~moves)[:-1]]
    unbroken = (stretch[horizon:] == stretch[:-horizon]) & brisk[:-horizon]
    reach = np.linalg.norm(path[horizon:] - path[:-horizon], axis=1)[unbroken]
    return float(np.median(reach)) if len(reach) else 1.0
