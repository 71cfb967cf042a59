"""A partition of the data's states: each cell is the states nearest to one real observation, in slow coordinates."""

from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sr_agents.data.distinct import row_bytes

#: The side, in steps, of the patch that one cell should stand for.
_PATCH = 4.0
STATES_PER_CELL = 20


@dataclass(frozen=True, eq=False)
class Cells:
    #: (K, ...) a real observation for each cell, and (K, k) its slow coordinates.
    observations: np.ndarray
    points: np.ndarray
    #: (K,) whether arriving ends the episode, whether a jump follows, and whether the data suggests that one can stay.
    terminal: np.ndarray
    brink: np.ndarray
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
    def is_edge(self) -> np.ndarray:
        """(K,) whether steering stops at each cell, because the episode ends or a jump follows."""
        return self.terminal | self.brink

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
        flat = (batch.reshape(len(batch), -1).astype(np.float32) for batch in (observations, self.observations[known]))
        return known[pairwise_distances_argmin(*flat)]

    def is_outside(self, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether the data holds nothing like each state."""
        if self.is_exact:
            return self.find(observations) < 0
        return np.linalg.norm(points - self.points[self.nearest(points)], axis=1) > self.reach

    def find(self, observations: np.ndarray) -> np.ndarray:
        """The cell that is exactly each observation, or -1."""
        return np.array([self._by_bytes.get(key, -1) for key in row_bytes(observations).tolist()])

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The nearest cell that the agent can steer from."""
        if len(points) > 4:
            return self._open[self._tree.query(points, workers=-1 if len(points) > 10_000 else 1)[1]]
        # For a few rows, one product is quicker than a call into the tree.
        columns, half_norms = self._columns
        return self._open[(half_norms - points @ columns).argmin(1)]

    @cached_property
    def _open(self) -> np.ndarray:
        return np.flatnonzero(~self.is_edge)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points[self._open])

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        columns = np.ascontiguousarray(self.points[self._open].T, dtype=float)
        return columns, (columns**2).sum(0) / 2

    @cached_property
    def _by_bytes(self) -> dict[bytes, int]:
        return {key: cell for cell, key in enumerate(row_bytes(self.observations).tolist())}

    def to_tables(self) -> dict[str, np.ndarray]:
        tables = {field.name: getattr(self, field.name) for field in fields(self)}
        tables["observations"] = row_bytes(self.observations)[:, None].view(np.uint8)
        return {name: np.asarray(value) for name, value in tables.items()}

    @classmethod
    def from_tables(cls, tables: dict[str, Any], layout: np.dtype) -> Self:
        """Undo `to_tables`. `layout` is the dtype of one observation, its shape included."""
        values = {name: table if table.ndim else table.item() for name, table in tables.items()}
        return cls(**values | {"observations": np.frombuffer(tables["observations"].tobytes(), layout)})


def spread(points: np.ndarray, pool: np.ndarray, fewest: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """About one member of `pool` for each patch that it covers, by k-means."""
    from sklearn.cluster import kmeans_plusplus

    if not len(pool):
        return pool
    pool = rng.choice(pool, min(len(pool), max(40_000, most)), replace=False)
    n_patches = len(np.unique(np.floor(points[pool] / _PATCH), axis=0))
    n = max(min(max(n_patches, fewest), len(pool), most), 1)
    candidates = points[pool].astype(float)
    centres = kmeans_plusplus(candidates, n, n_local_trials=2, random_state=0)[0]
    # Seeding favours the fringes, along walls. Two of Lloyd's steps draw the centres in.
    for _ in range(2):
        members = summed(KDTree(centres).query(candidates)[1], np.arange(len(pool)), 1.0, (len(centres), len(pool)))
        sizes = members.sum(axis=1)
        centres = (members @ candidates)[sizes > 0] / sizes[sizes > 0, None]
    return pool[np.unique(KDTree(candidates).query(centres)[1])]


def summed(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray | float, shape: tuple[int, int]
) -> sparse.csr_array:
    """The sparse matrix that adds up `values` at (`rows`, `columns`)."""
    return sparse.csr_array((np.broadcast_to(values, rows.shape).astype(float), (rows, columns)), shape=shape)
