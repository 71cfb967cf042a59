"""Operations on arrays that NumPy and SciPy leave a step short of."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial import KDTree


def row_bytes(states: np.ndarray) -> np.ndarray:
    """Each state as one opaque item, which can be compared, sorted and hashed."""
    flat = np.ascontiguousarray(states).reshape(len(states), math.prod(states.shape[1:]))
    return flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize)))[:, 0]


def summed(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray | float, shape: tuple[int, int]
) -> sparse.csr_array:
    """The sparse matrix that adds up `values` at (`rows`, `columns`)."""
    return sparse.csr_array((np.broadcast_to(values, rows.shape).astype(float), (rows, columns)), shape=shape)


class RowIndex:
    """Looks states up by their bytes."""

    def __init__(self, states: np.ndarray) -> None:
        self._places = {key: place for place, key in enumerate(row_bytes(states).tolist())}

    def find(self, states: np.ndarray) -> np.ndarray:
        """The place of each, or -1."""
        return np.array([self._places.get(key, -1) for key in row_bytes(states).tolist()], int)


def group_means(groups: np.ndarray, values: np.ndarray, weights: np.ndarray, default: np.ndarray) -> np.ndarray:
    """The weighted mean of each group's `values`, or its entry of `default` if it has no weight."""
    sums, totals = (np.bincount(groups, each, len(default)) for each in (weights * values, weights))
    return np.divide(sums, totals, out=default.astype(float), where=totals > 0)


def leads_to(graph: sparse.sparray, node: int) -> np.ndarray:
    """Whether a path leads from each node to `node`, along edges from rows to columns."""
    return np.isin(np.arange(graph.shape[0]), breadth_first_order(graph.T, node, return_predecessors=False))


def k_nearest(tree: KDTree, points: np.ndarray, k: int, eps: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each point's nearest `k` in `tree`, or to all if it has fewer, and their indices."""
    return tree.query(points, k=list(range(1, min(k, tree.n) + 1)), eps=eps)


def in_chunks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, size: int) -> np.ndarray:
    """`function(rows)`, taken `size` rows at a time."""
    if len(rows) <= (size := max(size, 1)):
        return function(rows)
    return np.concatenate([function(rows[start : start + size]) for start in range(0, len(rows), size)])
