"""A partition of the data's states: each cell is the states nearest to one real observation, in slow coordinates."""

from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from sr_agents.common.arrays import RowIndex, row_bytes
from sr_agents.common.compiling import kernel

_OVERSHOOT = 2.0
#: Up to this many cells, measuring every distance is quicker than a tree.
_MOST_SCANNED = 512


@dataclass(frozen=True, eq=False)
class Cells:
    #: (K, ...) a real observation for each cell, and (K, k) its slow coordinates.
    observations: np.ndarray
    points: np.ndarray
    #: (K,) whether arriving ends the episode, whether a jump follows, and whether the data suggests that one can stay.
    terminal: np.ndarray
    jumps: np.ndarray
    holdable: np.ndarray
    _: KW_ONLY
    #: How far ahead a subgoal lies, and how far apart cells are, in slow coordinates.
    look_ahead: float
    spacing: float

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def is_exact(self) -> bool:
        """Whether every state of the data is a cell."""
        return self.spacing == 0

    @property
    def is_steered(self) -> bool:
        """Whether a low level can steer to any point of a cell."""
        return not self.is_exact

    @property
    def departed(self) -> np.ndarray:
        """The cells that the data goes on from."""
        return self._open

    @property
    def reach(self) -> float:
        """How far from a cell the data still says something."""
        return self.look_ahead + 2 * self.spacing

    @cached_property
    def is_boundary(self) -> np.ndarray:
        """(K,) whether steering stops at each cell, because the episode ends or a jump follows."""
        return self.terminal | self.jumps

    def locate(self, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The cell of each state. Where every state is a cell, one that the data lacks gets the nearest."""
        if not self.is_exact:
            return self.nearest(points)
        found = self.find(observations)
        if (missing := found < 0).any():
            found[missing] = self._most_alike(observations[missing], points[missing])
        return found

    def _most_alike(self, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
        from sklearn.metrics import pairwise_distances_argmin

        if observations.dtype.kind not in "fu":
            return self.nearest(points)
        # Slow coordinates would confuse states that the whole observation tells apart, even when clipped.
        known = self.departed
        flat = (batch.reshape(len(batch), -1).astype(float) for batch in (observations, self.observations[known]))
        return known[pairwise_distances_argmin(*flat)]

    def is_outside(self, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether the data holds nothing like each state."""
        if self.is_exact:
            return self.find(observations) < 0
        return np.linalg.norm(points - self.points[self.nearest(points)], axis=1) > self.reach

    def find(self, observations: np.ndarray) -> np.ndarray:
        """The cell that is exactly each observation, or -1."""
        return self._index.find(observations)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The nearest cell that the agent can steer from."""
        if len(points) <= 4:  # one product, which needs no compiling
            return self._open[(self._half_norms - points @ self._columns.astype(float)).argmin(1)]
        if len(self) <= _MOST_SCANNED:
            return _scan(points, self._columns, self._open)
        return self._open[self._tree.query(points, workers=-1 if len(points) > 10_000 else 1)[1]]

    def as_observations(self, subgoals: np.ndarray, goals: np.ndarray | None, is_goal: np.ndarray) -> np.ndarray:
        """The observation of each cell in `subgoals`, or where it `is_goal`, the row's own goal, if there are any."""
        shown = self.observations[subgoals]
        if goals is not None:
            shown[is_goal] = np.broadcast_to(goals, shown.shape)[is_goal]
        return shown

    def past_boundaries(self, subgoals: np.ndarray, aims: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """`aims`, a little farther from `origins` where the subgoal is on the very edge of a termination or a jump."""
        ahead = self.is_boundary[subgoals, None] * (aims - origins)
        return aims + _OVERSHOOT * ahead / np.linalg.norm(ahead, axis=1, keepdims=True).clip(1e-6)

    @cached_property
    def _open(self) -> np.ndarray:
        return np.flatnonzero(~self.is_boundary)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points[self._open])

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.ascontiguousarray(self.points[self._open].T)

    @cached_property
    def _half_norms(self) -> np.ndarray:
        return np.square(self._columns, dtype=float).sum(0) / 2

    @cached_property
    def _index(self) -> RowIndex:
        return RowIndex(self.observations)

    def to_tables(self) -> dict[str, np.ndarray]:
        tables = {field.name: getattr(self, field.name) for field in fields(self)}
        tables["observations"] = row_bytes(self.observations)[:, None].view(np.uint8)
        return {name: np.asarray(value) for name, value in tables.items()}

    @classmethod
    def from_tables(cls, tables: dict[str, Any], layout: np.dtype) -> Self:
        """Undo `to_tables`. `layout` is the dtype of one observation, its shape included."""
        values: dict[str, Any] = {name: table if table.ndim else table.item() for name, table in tables.items()}
        values["observations"] = np.frombuffer(tables["observations"].tobytes(), layout)
        return cls(**values)


@kernel()
def _scan(points: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each of `points` (n, k), the label of the nearest of `columns` (k, K)."""
    assert points.shape[1] == len(columns) and columns.shape[1] == len(labels) > 0
    nearest, gaps = np.empty(len(points), np.int64), np.empty(len(labels), np.float32)
    bits = gaps.view(np.int32)  # these sort as the gaps do, and their minimum vectorises
    for row in range(len(points)):
        gaps[:] = 0
        for axis in range(len(columns)):
            for place in range(len(gaps)):
                gaps[place] += (columns[axis, place] - points[row, axis]) ** 2
        least = np.int64(2**62)
        for place in range(len(gaps)):
            least = min(least, np.int64(bits[place]) << 31 | place)
        nearest[row] = labels[least & (2**31 - 1)]
    return nearest
