"""Covering a world that gives no rewards, without waiting for a network to learn its way around."""

import numpy as np

from sr_agents.common.arrays import row_bytes
from sr_agents.data.codec import ActionCodec
from sr_agents.data.summary.distinct import distinct_states

_MAX_CELLS = 8192
_N_CONTINUOUS_MOVES = 8
#: A cell of a continuous space is this many typical steps wide.
_CELL_STEPS = 10
#: The agent would rather walk this many cells than repeat a move once more than the least tried one.
_WALK_PER_REPEAT = 30.0
_ACTION_NOISE = 0.3


class Coverage:
    """Walks to the nearest least-tried move, on a map of cells that it draws from the observations as it goes.

    A cell is one observation if observations repeat, and else a box of them. A move is an action held until the cell
    changes. Where nearly every cell is new, as with many dimensions, this comes down to random held actions.
    """

    def __init__(
        self, before: np.ndarray, after: np.ndarray, actions: ActionCodec, n_envs: int, rng: np.random.Generator
    ) -> None:
        """`before` and `after` are the two ends of some transitions, which decide the size of a cell."""
        self.actions, self.rng = actions, rng
        self._widths: np.ndarray | None = None
        if before.dtype.kind == "f" and distinct_states(before) is None:
            self._widths = _CELL_STEPS * np.sqrt(np.square(after - before, dtype=float).mean(0))
            self._widths = np.where(self._widths > 0, self._widths, 1e-9 * np.abs(before).max(0).clip(1))
        self._longest_move = 1 if self._widths is None else 2 * _CELL_STEPS
        self._moves = np.arange(actions.size) if actions.discrete else _spread_actions(actions, rng)
        # Cell 0 stands for the end of an episode, and cell 1 for any past the limit.
        self._cells: dict[bytes, int] = {}
        self._tries = np.zeros((len(self._moves), _MAX_CELLS), np.float32)
        self._tries[:, :2] = np.inf
        self._leads_to = np.zeros(self._tries.shape, np.intp)
        self._cost = self._tries[0].copy()
        self._origin, self._move, self._steps_left = [0] * n_envs, [0] * n_envs, [0] * n_envs

    def act(self, observations: np.ndarray, starts: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """The next action of each of `envs`, which index the other two, in the agents' units."""
        for env, cell in zip(envs.tolist(), self._cells_of(observations[envs]), strict=True):
            origin = self._origin[env]
            if starts[env] or cell != origin or not self._steps_left[env]:
                if not starts[env]:
                    self._leads_to[self._move[env], origin] = cell
                self._origin[env], self._move[env] = cell, self._choose(cell, self._move[env])
                self._steps_left[env] = self._longest_move
            self._steps_left[env] -= 1
        actions = self._moves[self._move][envs]
        if self.actions.discrete:
            return actions
        return (actions + _ACTION_NOISE * self.rng.standard_normal(actions.shape, np.float32)).clip(-1, 1)

    def _choose(self, cell: int, previous: int) -> int:
        if cell < 2:
            return int(self.rng.integers(len(self._moves)))
        # A sweep of shortest paths for each move keeps the costs close enough to exact.
        known = slice(2, len(self._cells) + 2)
        by_trying = _WALK_PER_REPEAT * self._tries[:, known].min(0)
        self._cost[known] = np.minimum(by_trying, 1 + self._cost[self._leads_to[:, known]].min(0))
        arrivals = self._leads_to[:, cell]
        by_walking = np.where(arrivals == cell, np.inf, 1 + self._cost[arrivals])
        costs = np.minimum(_WALK_PER_REPEAT * self._tries[:, cell], by_walking)
        ties = 0.5 * self.rng.random(len(costs))
        ties[previous] = 0  # carrying on goes farther than turning
        move = int((costs + ties).argmin())
        self._tries[move, cell] += 1
        return move

    def _cells_of(self, observations: np.ndarray) -> list[int]:
        boxes = observations if self._widths is None else np.floor(observations / self._widths).astype(np.int64)
        cells = self._cells
        return [
            cells.setdefault(key, len(cells) + 2) if len(cells) + 2 < _MAX_CELLS else cells.get(key, 1)
            for key in row_bytes(boxes).tolist()
        ]


def _spread_actions(actions: ActionCodec, rng: np.random.Generator) -> np.ndarray:
    """Continuous actions that lie far apart: each is the farthest of many from those before it."""
    pool = actions.sample(256, rng)
    chosen, distances = [], np.square(pool).sum(1)
    for _ in range(min(_N_CONTINUOUS_MOVES, 3**actions.size)):
        chosen.append(pool[distances.argmax()])
        gaps = np.square(pool - chosen[-1]).sum(1)
        distances = gaps if len(chosen) == 1 else np.minimum(distances, gaps)
    return np.array(chosen)
