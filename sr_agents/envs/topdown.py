"""An env seen from above. For plots and scoring only: no agent reads any of this."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import scipy

from sr_agents.common.limits import require_dense_fits
from sr_agents.envs.layout import Cell

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left


@runtime_checkable
class TopDown(Protocol):
    """What `env.unwrapped` offers in grids, MiniGrid and OGBench's mazes."""

    walls: np.ndarray
    """Booleans, (rows, cols)."""

    def positions_of(self, observations: Any) -> np.ndarray:
        """The agent's (row, col) in each observation as floats, (n, 2). Cell centres are at integers."""
        ...


def cell_numbers(walls: np.ndarray) -> np.ndarray:
    """Each floor cell's number, counting row by row, and -1 in walls: (rows, cols)."""
    return np.where(walls, -1, np.cumsum(~walls).reshape(walls.shape) - 1)


def neighbours(walls: np.ndarray) -> np.ndarray:
    """The floor cell that each of `MOVES` leads to, (cells, 4). A move into a wall or off the map stays put."""
    numbers = np.pad(cell_numbers(walls), 1, constant_values=-1)
    rows, cols = np.nonzero(numbers >= 0)
    reached = np.stack([numbers[rows + down, cols + right] for down, right in MOVES], axis=1)
    return np.where(reached >= 0, reached, np.arange(len(rows))[:, None])


def values_at(cell_values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The entry of a (rows, cols) map at the cell nearest to each of `positions`, (n,)."""
    rows, cols = np.clip(np.floor(positions + 0.5), 0, np.subtract(cell_values.shape, 1)).astype(int).T
    return cell_values[rows, cols]


class OnMap:
    """What this package's envs add to `TopDown`."""

    def cell_of(self: Any, observation: Any) -> Cell:
        """The `(row, col)` that holds the agent in one observation."""
        if len(positions := self.positions_of(observation)) != 1:
            raise ValueError(f"cell_of takes one observation, not {len(positions)}. Use positions_of for a batch.")
        row, col = np.floor(positions[0] + 0.5)
        return int(row), int(col)


def cell_distances(walls: np.ndarray) -> np.ndarray:
    """Shortest-path steps between floor cells, numbered row by row: (cells, cells), `inf` where there is no path."""
    reached = neighbours(np.asarray(walls, dtype=bool))
    n = len(reached)
    require_dense_fits("The table of distances", n * n)
    edges = (np.repeat(np.arange(n), len(MOVES)), reached.ravel())
    graph = scipy.sparse.csr_array((np.ones(reached.size), edges), shape=(n, n))
    return scipy.sparse.csgraph.shortest_path(graph, method="D", unweighted=True)


def far_pairs(walls: np.ndarray, n: int, rng: np.random.Generator) -> list[tuple[Cell, Cell]]:
    """`n` (start, goal) cells from the most distant third of connected pairs, repeating only if there are too few."""
    distances = cell_distances(walls)
    connected = np.isfinite(distances) & (distances > 0)
    if not connected.any():
        raise ValueError("No two floor cells of this map are connected, so it has no far pairs. Remove some walls.")
    far = np.argwhere(connected & (distances >= np.quantile(distances[connected], 2 / 3, method="higher")))
    cells = [(row, col) for row, col in np.argwhere(np.logical_not(walls)).tolist()]
    return [(cells[start], cells[goal]) for start, goal in rng.choice(far, n, replace=n > len(far))]
