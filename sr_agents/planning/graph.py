"""The landmark graph: a semi-MDP whose choices are legs that the data vouches for."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial import KDTree

from sr_agents.data.distinct import row_bytes
from sr_agents.solver import Choices

#: The side, in steps, of the patch that one landmark should stand for.
_PATCH = 4.0
STATES_PER_LANDMARK = 20
_BLENDED = 4


@dataclass(frozen=True, eq=False)
class LandmarkGraph:
    """K landmarks, each standing for the states nearest to it, and C choices, sorted by their source.

    A choice that leads from a landmark to itself holds the agent there.
    """

    #: (K, ...) a real observation for each landmark, and (K, k) its slow coordinates.
    observations: np.ndarray
    points: np.ndarray
    #: (K,) whether arriving ends the episode, whether a jump follows, and whether the data suggests that one can stay.
    terminal: np.ndarray
    brink: np.ndarray
    holdable: np.ndarray
    #: (C,) where each choice starts and aims, and its action, or -1 where the low level steers.
    source: np.ndarray
    target: np.ndarray
    action: np.ndarray
    #: (C,) `gamma` × the mean reward that an action was paid in the data; 0 for a leg.
    training_rewards: np.ndarray
    #: (C, K) `reach_discount` × the chance of going on from each landmark.
    outcomes: sparse.csr_array
    #: (C, 2K) discounted time spent passing each landmark, then holding at each. R(u → w) is its product with rewards.
    occupancy: sparse.csr_array
    #: How far along the plan the subgoal lies, and how far apart landmarks are, in slow coordinates.
    look_ahead: float
    spacing: float
    gamma: float

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def n_actions(self) -> int:
        """How many actions the choices are among, or 0 if they are legs that the low level steers."""
        return int(self.action.max()) + 1

    @cached_property
    def is_exact(self) -> bool:
        """Whether every state of the data is a landmark."""
        return self.n_actions > 0 and self.spacing == 0

    @property
    def reach(self) -> float:
        """How far from a landmark the data still says something."""
        return self.look_ahead + 2 * self.spacing

    @cached_property
    def is_edge(self) -> np.ndarray:
        """(K,) whether steering stops at each landmark, because the episode ends or a jump follows."""
        return self.terminal | self.brink

    @cached_property
    def is_risky(self) -> bool:
        """Whether some leg may end in a termination or a jump."""
        return not self.n_actions and bool(self.is_edge.any())

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.source, self.outcomes)

    def locate(self, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The landmark of each state. Where every state is a landmark, one that the data lacks gets the nearest."""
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
        known = np.unique(self.source[self.action >= 0])
        flat = (batch.reshape(len(batch), -1).astype(np.float32) for batch in (observations, self.observations[known]))
        return known[pairwise_distances_argmin(*flat)]

    def is_outside(self, observations: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether the data holds nothing like each state."""
        if self.is_exact:
            return self.find(observations) < 0
        return np.linalg.norm(points - self.points[self.nearest(points)], axis=1) > self.reach

    def members(self, observations: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The landmarks that each state is a blend of, and their shares, both (n, m)."""
        if self.n_actions and not self.is_exact:
            return blend(self._tree, points)  # such a graph has no terminal landmark for the tree to leave out
        return self.locate(observations, points)[:, None], np.ones((len(points), 1))

    def find(self, observations: np.ndarray) -> np.ndarray:
        """The landmark that is exactly each observation, or -1."""
        return np.array([self._by_bytes.get(key, -1) for key in row_bytes(observations).tolist()])

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The nearest landmark that the agent can steer from."""
        if len(points) > 4:
            return self._open[self._tree.query(points, workers=-1 if len(points) > 10_000 else 1)[1]]
        # For a few rows, one product is quicker than a call into the tree.
        columns, half_norms = self._columns
        return self._open[(half_norms - points @ columns).argmin(1)]

    def can_reach(self, landmark: int) -> np.ndarray:
        """(K,) whether some chain of legs leads from each landmark to this one."""
        leaving = summed(self.source, np.arange(len(self.source)), 1.0, self.outcomes.shape[::-1])
        backward = (leaving @ (self.outcomes + self.occupancy[:, : len(self)])).T
        return np.isin(np.arange(len(self)), breadth_first_order(backward, landmark, return_predecessors=False))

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
        return {key: landmark for landmark, key in enumerate(row_bytes(self.observations).tolist())}

    def to_tables(self) -> dict[str, np.ndarray]:
        tables = {field.name: getattr(self, field.name) for field in fields(self)}
        tables["observations"] = row_bytes(self.observations)[:, None].view(np.uint8)
        for name in ("outcomes", "occupancy"):
            matrix = tables.pop(name)
            tables |= {f"{name}.{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
        return {name: np.asarray(value) for name, value in tables.items()}

    @classmethod
    def from_tables(cls, tables: dict[str, np.ndarray], layout: np.dtype) -> Self:
        """Undo `to_tables`. `layout` is the dtype of one observation, its shape included."""
        values: dict[str, Any] = {name: table if table.ndim else table.item() for name, table in tables.items()}
        values["observations"] = np.frombuffer(tables["observations"].tobytes(), layout)
        n_choices, n_landmarks = len(tables["source"]), len(tables["points"])
        for name, width in (("outcomes", n_landmarks), ("occupancy", 2 * n_landmarks)):
            parts = tuple(values.pop(f"{name}.{part}") for part in ("data", "indices", "indptr"))
            values[name] = sparse.csr_array(parts, shape=(n_choices, width))
            values[name].check_format()  # sparse products do not check bounds
        return cls(**values)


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
    # Seeding favours the fringes, along walls. Two of Lloyd's steps draw the landmarks in.
    for _ in range(2):
        members = summed(KDTree(centres).query(candidates)[1], np.arange(len(pool)), 1.0, (len(centres), len(pool)))
        sizes = members.sum(axis=1)
        centres = (members @ candidates)[sizes > 0] / sizes[sizes > 0, None]
    return pool[np.unique(KDTree(candidates).query(centres)[1])]


def blend(tree: KDTree, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's few nearest in `tree`, and shares that fall with the square of the distance."""
    gaps, nearest = tree.query(points, k=list(range(1, min(_BLENDED, tree.n) + 1)))
    closeness = 1 / (gaps**2 + 1e-12)
    return nearest, closeness / closeness.sum(axis=1, keepdims=True)


def summed(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray | float, shape: tuple[int, int]
) -> sparse.csr_array:
    """The sparse matrix that adds up `values` at (`rows`, `columns`)."""
    return sparse.csr_array((np.broadcast_to(values, rows.shape).astype(float), (rows, columns)), shape=shape)
