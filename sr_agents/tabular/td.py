"""Learning the SR by temporal differences."""

import numpy as np
from numpy.typing import ArrayLike

from sr_agents.common.compiling import kernel
from sr_agents.common.limits import require_dense_fits
from sr_agents.tabular.exact import require_discount

SMALLEST_TRACE = 1e-13


class TDSuccessor:
    """A dense SR `matrix`, learned by TD(λ) with accumulating traces (Dayan 1993).

    `M[s] += α (onehot(s) + γ M[s'] - M[s])`, from `M = I`. A terminating transition has `onehot(s')` for `M[s']`.
    """

    def __init__(self, n_states: int, gamma: float = 0.99, learning_rate: float = 0.1, td_lambda: float = 0.0) -> None:
        require_discount(gamma)
        if not 0 < learning_rate <= 1:
            raise ValueError(f"learning_rate must be above 0 and at most 1, not {learning_rate}; try 0.1.")
        if not 0 <= td_lambda <= 1:
            raise ValueError(f"td_lambda must be from 0 to 1, not {td_lambda}; 0 gives TD(0).")
        require_dense_fits("The successor matrix", int(n_states) ** 2)
        self.gamma, self.learning_rate, self.td_lambda = float(gamma), float(learning_rate), float(td_lambda)
        self.matrix = np.eye(n_states)
        self._traces: dict[int, np.ndarray] = {}

    def update(
        self,
        states: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        stream: int = 0,
    ) -> None:
        """Learn from one transition, or from several in the order they happened.

        Traces last until an episode ends, also from one call to the next. Give each parallel env its own `stream`.
        """
        starts, ends = self._checked(states), self._checked(next_states)
        if starts.shape != ends.shape:
            raise ValueError(f"There are {len(starts)} states and {len(ends)} next states; give one of each per step.")
        stops, cuts = (np.full(len(starts), flags, dtype=bool) for flags in (terminated, truncated))
        if not self.td_lambda:
            _td_zero(self.matrix, starts, ends, stops, self.gamma, self.learning_rate)
            return
        traces = self._traces.setdefault(stream, np.zeros(len(self.matrix)))
        decay = self.gamma * self.td_lambda
        _td_lambda(self.matrix, traces, starts, ends, stops, stops | cuts, self.gamma, self.learning_rate, decay)

    def end_episodes(self) -> None:
        """Drop the traces, because what comes next does not follow on."""
        self._traces.clear()

    def _checked(self, states: ArrayLike) -> np.ndarray:
        indices, n_states = np.ravel(states), len(self.matrix)
        if len(indices) and (indices.dtype.kind not in "iu" or not _all_below(indices.astype(np.int64), n_states)):
            raise ValueError(f"States must be integers from 0 to {n_states - 1}.")
        return indices.astype(np.int64, copy=False)


@kernel()
def _all_below(indices: np.ndarray, limit: int) -> bool:
    return indices.min() >= 0 and indices.max() < limit  # compiled, since NumPy takes 5 µs for a single transition


@kernel()
def _td_zero(
    matrix: np.ndarray, states: np.ndarray, next_states: np.ndarray, terminated: np.ndarray, gamma: float, rate: float
) -> None:
    for step in range(len(states)):
        row, ahead = matrix[states[step]], matrix[next_states[step]]
        if terminated[step]:
            row *= 1 - rate
            row[next_states[step]] += rate * gamma
        elif states[step] == next_states[step]:  # apart, since overlapping rows would not be vectorised
            row *= 1 - rate + rate * gamma
        else:
            for column in range(len(row)):
                row[column] += rate * (gamma * ahead[column] - row[column])
        row[states[step]] += rate


@kernel()
def _td_lambda(
    matrix: np.ndarray,
    traces: np.ndarray,
    states: np.ndarray,
    next_states: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    rate: float,
    decay: float,
) -> None:
    error = np.empty(len(matrix))
    for step in range(len(states)):
        row, ahead = matrix[states[step]], matrix[next_states[step]]
        bootstrap = 0.0 if terminated[step] else gamma
        for column in range(len(error)):
            error[column] = bootstrap * ahead[column] - row[column]
        error[next_states[step]] += gamma - bootstrap
        error[states[step]] += 1
        traces[states[step]] += 1
        for state in range(len(traces)):
            if traces[state]:
                row, weight = matrix[state], rate * traces[state]
                for column in range(len(error)):
                    row[column] += weight * error[column]
                traces[state] *= decay if traces[state] > SMALLEST_TRACE and not ended[step] else 0.0
