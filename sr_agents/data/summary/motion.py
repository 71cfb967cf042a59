"""How the data moves in slow coordinates: which steps are the agent's own, how far it gets, and whether it coasts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sr_agents.common.arrays import summed
from sr_agents.data.buffer import Buffer
from sr_agents.data.codec import ActionCodec
from sr_agents.data.summary.clustering import spread
from sr_agents.data.summary.slow_features import JITTER, JUMP_FACTOR

#: Long passes take this many rows at a time, so that the memory needed stays a small part of the data's own.
_BLOCK = 2**18
_MOST_SEGMENTS = 2**18
_SLIVER = 0.1


class Motion:
    """The data's states, one episode after another. Each array has a row for each."""

    def __init__(self, data: Buffer, points: np.ndarray) -> None:
        """`points` are the slow coordinates of `data.states`."""
        rows, lengths = data.rows_in_time_order()
        self.rows = rows
        self.path = points if (rows[1:] > rows[:-1]).all() and len(rows) == len(points) else points[rows]
        #: Whether the next state is in the same episode, and whether the episode terminated in this one.
        self.linked = np.ones(len(rows), bool)
        self.linked[np.cumsum(lengths + 1) - 1] = False
        is_end = np.zeros(len(points), bool)
        is_end[data.next_rows[data.terminated]] = True
        self.is_end = is_end[rows]
        self.jumps, self.moves, self.travels = _kinds_of_step(self.path, self.linked)

    def with_boundary_cells(
        self, chosen: np.ndarray, cell: np.ndarray, fewest_ends: int, most: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The centres `chosen`, then up to `most` each for ends and jumps, whose states move there in `cell`."""
        for members, fewest in ((self.is_end, fewest_ends), (self.jumps, 1)):
            if members.any():
                seeds = spread(self.path, np.flatnonzero(members), fewest, most, rng)
                cell[members] = len(chosen) + KDTree(self.path[seeds]).query(self.path[members])[1]
                chosen = np.r_[chosen, seeds]
        return chosen

    def holdable(self, cell: np.ndarray, n: int) -> np.ndarray:
        """In which cells the steps largely cancel out. Where all go one way, as a pendulum falls, none can stay."""
        path, moves = self.path, self.moves
        drift, travel = np.zeros((n, path.shape[1])), np.zeros(n)
        for block in blocks(len(path)):
            rows = block[moves[block]]
            steps = path.take(rows + 1, 0) - path.take(rows, 0)
            members = summed(cell[rows], np.arange(len(rows)), 1.0, (n, len(rows)))
            drift += members @ steps
            travel += members @ np.linalg.norm(steps, axis=1)
        return np.linalg.norm(drift, axis=1) <= 0.8 * travel

    def without_leaks(self, cell: np.ndarray, side: float) -> np.ndarray:
        """`cell`, except that a sliver of one that lies behind a thin wall stays in the cell that the data came from.

        A sliver is a small part that no step within the cell joins to the rest. Places are boxes with this `side`.
        """
        keys = cell.astype(np.int64)
        for axis in self.path.T:
            keys = keys * 1009 + (axis // side).astype(np.int64)
        box, places = np.unique(keys, return_inverse=True)[1], np.arange(len(cell))
        steps = np.flatnonzero(self.moves[:-1] & (cell[:-1] == cell[1:]) & (box[:-1] != box[1:]))
        joins = summed(box[steps], box[steps + 1], 1.0, (int(box.max()) + 1,) * 2)
        part = connected_components(joins, directed=False)[1][box]
        is_sliver = (np.bincount(part)[part] < _SLIVER * np.bincount(cell)[cell]) & np.roll(self.moves, 1)
        return cell[np.maximum.accumulate(np.where(is_sliver, 0, places))]

    def travel(self, horizon: int) -> tuple[float, np.ndarray]:
        """How far the data usually gets in `horizon` steps, and points halfway along segments that got that far.

        It gets far if it was going somewhere, and not if it wandered or was caught on a corner.
        """
        path, moves, unbroken = self.path, self.moves, self.travels.copy()
        for later in range(min(horizon, len(path))):
            unbroken[: len(path) - later] &= moves[later:]  # the very last state is no move
        if not unbroken.any():
            return 1.0, path[:0]
        rows = np.flatnonzero(unbroken)
        rows = rows[:: -(-len(rows) // _MOST_SEGMENTS)]
        gaps = np.linalg.norm(path[rows + horizon] - path[rows], axis=1) + 1e-6
        # Weighted by their lengths, the segments of travel count even where the data mostly lingers at a goal.
        reach = float(np.quantile(gaps, 0.5, weights=gaps.astype(float), method="inverted_cdf"))
        return reach, path[rows[gaps >= reach] + horizon // 2]


def coasting_share(
    data: Buffer, points: np.ndarray, actions: ActionCodec, cell_of: Callable[..., Any] | None = None
) -> float:
    """The share of the steps' squared lengths that their own actions leave unexplained.

    Given `cell_of(points)`, an action may have another effect in each cell, as it has where the coordinates are curved.
    """
    taken = actions.encode(data.actions[:100_000])
    causes = np.eye(actions.size)[taken] if actions.discrete else taken
    steps = points[data.next_rows[: len(taken)]] - points[data.rows[: len(taken)]]
    steps /= np.linalg.norm(steps, axis=1, keepdims=True).clip(1)  # or a few jumps would outweigh the rest
    unexplained = steps - causes @ np.linalg.lstsq(causes, steps)[0]
    if cell_of is not None:
        cell = cell_of(points[data.rows[: len(taken)]])
        for rows in cell == np.unique(cell)[:, None]:
            varied = causes[rows] - causes[rows].mean(0)  # a cell's drift is no effect of an action
            unexplained[rows] = steps[rows] - varied @ np.linalg.lstsq(varied, steps[rows], 1e-6)[0]
    return float(np.square(unexplained).sum() / max(np.square(steps).sum(), 1e-12))


def is_carried_along(data: Buffer, coasting: float, holdable: np.ndarray) -> bool:
    """Whether momentum rules out steering from cell to cell. `holdable` is for the cells that end no episode."""
    mostly_terminates = data.terminated.sum() > len(data.last) / 2
    return bool(coasting >= 0.5 and (mostly_terminates or holdable.mean() < 0.5))


def blocks(n: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + _BLOCK, n)) for start in range(0, n, _BLOCK))


def _gaps(path: np.ndarray, steps: int) -> np.ndarray:
    """How far each state is from the one `steps` later, or 0 if there is none."""
    gaps = np.zeros(len(path), path.dtype)
    for rows in blocks(len(path) - steps):
        gaps[rows] = np.linalg.norm(path.take(rows + steps, 0) - path.take(rows, 0), axis=1)
    return gaps


def _kinds_of_step(path: np.ndarray, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether the step from each state is a jump, whether it is the agent's own, and whether it is more than jitter."""
    lengths = _gaps(path, 1) * linked
    jumps = lengths > JUMP_FACTOR
    for side in (1, -1):
        jumps &= lengths > np.roll(JUMP_FACTOR * lengths, side)
    moves = linked & ~jumps
    return jumps, moves, moves & (lengths >= min(JITTER, lengths[moves].max()))
