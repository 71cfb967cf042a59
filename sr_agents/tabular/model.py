"""The MDP that transition counts describe: its SR, and plans in it. Everything here is sparse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, SuperLU

from sr_agents.common.arrays import group_means, leads_to
from sr_agents.solver import Choices, factorize, solve
from sr_agents.tabular.counts import TransitionCounts


@dataclass(frozen=True)
class Plan:
    """For each row of a model: `q_values` (n, n_actions) and the action to take (n,)."""

    q_values: np.ndarray
    actions: np.ndarray


class EmpiricalModel:
    """A snapshot of `counts`. Row `i` is the state `states[i]`, and `rewards` arguments have an entry per outcome."""

    def __init__(self, counts: TransitionCounts, gamma: float) -> None:
        self.gamma = gamma
        self.states = np.fromiter(counts.rows, np.int64, len(counts.rows))
        self.shape = n_states, n_actions = len(self.states), counts.n_actions
        outcomes = counts.outcomes[: counts.n_outcomes]
        live = np.flatnonzero(outcomes["count"])
        self.rows, self.actions, self.next_rows, self.terminated, self.rewards, self.counts = (
            outcomes[key][live] for key in ("row", "action", "next_row", "terminated", "reward", "count")
        )
        self.tries = counts.pairs["count"][:n_states].copy()
        self._pairs = self.rows * n_actions + self.actions
        self._chances = self.counts / self.tries.ravel()[self._pairs]
        #: (n_states * n_actions, n_states) discount × probability of going on.
        self.steps = self._matrix(self._pairs, gamma * self._chances, ~self.terminated, self.tries.size)

    def rows_of(self, states: np.ndarray) -> np.ndarray:
        """The row of each state, or -1 if it was never met."""
        order, in_order = self._sorted_states
        at = np.searchsorted(in_order, states).clip(max=len(order) - 1)
        return np.where(in_order[at] == states, order[at], -1)

    def expected(self, rewards: np.ndarray) -> np.ndarray:
        """The mean (n_states, n_actions) over each action's outcomes, and 0 for an action never tried."""
        return np.bincount(self._pairs, self._chances * rewards, self.tries.size).reshape(self.shape)

    def arrival_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """The mean reward (n_states,) for arriving in each state, and 0 where nothing arrived."""
        return group_means(self.next_rows, rewards, self.counts, np.zeros(len(self.states)))

    def gains(self, heights: np.ndarray) -> np.ndarray:
        """The expected `heights[s'] - heights[s]` (n_states, n_actions). An untried action is worse than any other."""
        rise = self.expected(heights[self.next_rows] - heights[self.rows])
        return np.where(self.tries > 0, rise, -2 * np.ptp(heights))

    def reaches(self, row: int) -> np.ndarray:
        """Whether the data shows a way from each state (n_states,) to `row` within one episode."""
        usable = ~self.terminated | (self.next_rows == row)
        return leads_to(self._matrix(self.rows, self.counts, usable, len(self.states)), row)

    def optimal_plan(self, rewards: np.ndarray) -> Plan:
        """The best policy among the actions that were tried."""
        n_states, n_actions = self.shape
        paid = self.expected(rewards).ravel()
        # A state that was reached and never left is taken for a trap with the worst reward, so it lures no plan.
        traps = np.flatnonzero(~self.tries.any(axis=1))
        loops = (np.full(len(traps), self.gamma), (traps * n_actions, traps))
        steps = self.steps + sparse.csr_array(loops, self.steps.shape)
        paid[traps * n_actions] = rewards.min()
        is_open = self.tries.ravel() > 0
        is_open[traps * n_actions] = True
        pairs = np.flatnonzero(is_open)
        solution = solve(Choices(pairs // n_actions, steps[pairs]), paid[pairs])
        q_values = (paid + steps @ solution.values).reshape(n_states, n_actions)
        return Plan(self._with_untried(q_values, rewards), pairs[solution.best] % n_actions)

    def cached_plan(self, rewards: np.ndarray, learned: np.ndarray | None = None) -> Plan:
        """One greedy step on `M r`, the value of the policy that gathered the data.

        :param learned: (n_states, n_states) a TD estimate of `M`, to use in place of the closed form.
        """
        paid = self.expected(rewards)
        shares = self.tries / self.tries.sum(axis=1, keepdims=True).clip(1)
        if learned is None:
            ahead = self._factors.solve((shares * paid).sum(axis=1))
        else:
            on_arrival = self.arrival_rewards(rewards)
            by_action = (shares * self.expected(rewards - on_arrival[self.next_rows])).sum(axis=1)
            ahead = (learned @ on_arrival - on_arrival) / self.gamma + learned @ by_action
        q_values = paid + (self.steps @ ahead).reshape(self.shape)
        actions = np.where(self.tries > 0, q_values, -np.inf).argmax(axis=1)
        return Plan(self._with_untried(q_values, rewards), actions)

    def successor_operator(self) -> LinearOperator:
        """The closed-form SR of the policy that gathered the data, as products with it and with its transpose."""
        factors = self._factors
        last_visit = sparse.eye_array(len(self.states)) + self._chain(self._data_shares, self.terminated)

        def forward(vectors: np.ndarray) -> np.ndarray:
            return factors.solve(last_visit @ vectors)

        def backward(vectors: np.ndarray) -> np.ndarray:
            return last_visit.T @ factors.solve(vectors, "T")

        return LinearOperator(last_visit.shape, forward, backward, forward, np.float64, backward)

    def first_arrivals(self, rows: np.ndarray, terminating: bool) -> np.ndarray:
        """The chance (len(rows) * n_actions, n_states) of each next state, with or without the episode ending."""
        pairs = (rows[:, None] * self.shape[1] + np.arange(self.shape[1])).ravel()
        chances = self._matrix(self._pairs, self._chances, self.terminated == terminating, self.tries.size)
        return chances[pairs].toarray()

    def visits_after(self, arrivals: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        """`arrivals @ M` (m, n_states), for the SR of taking `actions`, or with None that of the data's policy."""
        shares = self._data_shares if actions is None else self._chances * (self.actions == actions[self.rows])
        going_on = factorize(self._chain(shares, ~self.terminated)).solve(arrivals.T, "T").T
        return going_on + going_on @ self._chain(shares, self.terminated)

    @cached_property
    def _sorted_states(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.states)
        return order, self.states[order]

    @cached_property
    def _data_shares(self) -> np.ndarray:
        return self.counts / self.tries.sum(axis=1)[self.rows]

    @property
    def _factors(self) -> SuperLU:
        return factorize(self._chain(self._data_shares, ~self.terminated))

    def _chain(self, shares: np.ndarray, kept: np.ndarray) -> sparse.csr_array:
        return self._matrix(self.rows, self.gamma * shares, kept & (shares > 0), len(self.states))

    def _matrix(self, rows: np.ndarray, weights: np.ndarray, kept: np.ndarray, n_rows: int) -> sparse.csr_array:
        places = (rows[kept].astype(np.int32), self.next_rows[kept].astype(np.int32))
        return sparse.csr_array((weights[kept], places), (n_rows, len(self.states)))

    def _with_untried(self, q_values: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Give untried actions the lowest value that any action could have, and 0 where every arrival was the end."""
        lowest = min(rewards.min(), 0.0) / (1 - self.gamma)
        q_values = np.where(self.tries > 0, q_values, lowest)
        goes_on = np.bincount(self.next_rows, ~self.terminated, len(self.states)) > 0
        q_values[~goes_on & ~self.tries.any(axis=1)] = 0.0
        return q_values
