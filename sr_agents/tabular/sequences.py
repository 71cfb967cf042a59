"""An SR over any hashable states, from logged sequences alone."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from sr_agents.common.limits import require_dense_fits
from sr_agents.solver import factorize
from sr_agents.tabular.exact import require_discount


class SequenceSR:
    """Predicts what follows a state in the logs, and plans along steps that any of them took.

    A sequence's last state ends its episode. A dropped state is avoided: what led to it goes the other ways instead.
    """

    def __init__(self, sequences: Iterable[Iterable[Hashable]] = (), gamma: float = 0.95) -> None:
        require_discount(gamma)
        self.gamma = gamma
        self._rows: dict[Hashable, int] = {}
        self._steps: Counter[tuple[int, int]] = Counter()
        self._endings: Counter[int] = Counter()
        self._dropped: set[int] = set()
        for sequence in sequences:
            self.add(sequence)

    @property
    def states(self) -> list[Hashable]:
        """Every state seen, dropped ones too, in the order of the rows of `successor_matrix`."""
        return list(self._rows)

    def __contains__(self, state: Hashable) -> bool:
        return state in self._rows

    def add(self, sequence: Iterable[Hashable]) -> None:
        """Count one logged sequence."""
        if isinstance(sequence, str) or not isinstance(sequence, Iterable):
            raise ValueError(f"{sequence!r} is one state; give each sequence as a list of states.")
        states = list(sequence)
        try:
            set(states)
        except TypeError as error:
            raise ValueError(f"States must be hashable ({error}); use strings, tuples or frozensets.") from None
        rows = [self._rows.setdefault(state, len(self._rows)) for state in states]
        self._steps.update(pairwise(rows))
        self._endings.update(rows[-1:])

    def drop(self, state: Hashable) -> None:
        """Make `state` unavailable until `restore`. Plans can still start from it."""
        self._dropped.add(self._row_of(state))

    def restore(self, state: Hashable) -> None:
        self._dropped.discard(self._row_of(state))

    def successor_matrix(self) -> np.ndarray:
        """The dense SR (n_states, n_states) of the behaviour in the logs."""
        require_dense_fits("The successor matrix", len(self._rows) ** 2)
        return factorize(self._chain()).solve(np.eye(len(self._rows)))

    def successors(self, state: Hashable) -> dict[Hashable, float]:
        """The discounted number of visits to each state that can follow `state`, largest first."""
        start = 1.0 * (np.arange(len(self._rows)) == self._row_of(state))
        visits, states = factorize(self._chain()).solve(start, "T"), self.states
        return {states[row]: float(visits[row]) for row in np.argsort(-visits, kind="stable") if visits[row] > 0}

    def values(self, rewards: Mapping[Hashable, float]) -> dict[Hashable, float]:
        """`M r`: each state's value under the behaviour in the logs. States left out of `rewards` pay 0."""
        paid = np.zeros(len(self._rows))
        paid[[self._row_of(state) for state in rewards]] = list(rewards.values())
        if not np.isfinite(paid).all():
            raise ValueError("The rewards hold NaN or infinity; give finite numbers.")
        return dict(zip(self._rows, factorize(self._chain()).solve(paid).tolist(), strict=True))

    def plan(self, start: Hashable, goal: Hashable) -> list[Hashable] | None:
        """The shortest route from `start` to `goal`, both included, or None if the logs hold none that is open."""
        route, target, states = [self._row_of(start)], self._row_of(goal), self.states
        onward = breadth_first_order(self._chain().T, target)[1]
        while route[-1] != target:
            if onward[route[-1]] < 0:
                return None
            route.append(onward[route[-1]])
        return [states[row] for row in route]

    def _row_of(self, state: Hashable) -> int:
        if state not in self._rows:
            raise ValueError(f"The state {state!r} was never visited; add a sequence that holds it.")
        return self._rows[state]

    def _chain(self) -> sparse.csr_array:
        n_states = len(self._rows)
        if not n_states:
            raise ValueError("There are no states yet; add a sequence first.")
        steps = sorted((*step, count) for step, count in self._steps.items() if step[1] not in self._dropped)
        sources, arrivals, counts = np.array(steps, np.int64).reshape(-1, 3).T
        visits = np.bincount(sources, counts, n_states) + [self._endings[row] for row in range(n_states)]
        return sparse.csr_array((self.gamma * counts / visits[sources], (sources, arrivals)), (n_states, n_states))
