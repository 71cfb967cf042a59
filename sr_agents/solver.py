"""The exact solver for sparse semi-MDPs, shared by the tabular agent, eigenoptions and landmark plans."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import SuperLU, splu

# A gain counts when it passes this share of the terms that sum to the state's own value, so tiny values stay exact.
TOLERANCE = 1e-12
FIRST_SWEEPS, MOST_SWEEPS = 10, 512  # between evaluations; they grow while the policy keeps changing
USUAL_SHARE = 0.1  # of the choices must pay the same rate for it to count as the usual reward


@dataclass(frozen=True)
class Choices:
    """What can be done in each state: an action, an option, an edge of a graph.

    :param source: (n_choices,) the state in which each choice is open, in ascending order.
    :param outcomes: (n_choices, n_states) discount × probability of going on from each state.
        A row sums to less than 1, and termination is missing mass.
    """

    source: np.ndarray
    outcomes: sparse.csr_array

    def __post_init__(self) -> None:
        n_choices, n_states = self.outcomes.shape
        if self.source.shape != (n_choices,):
            raise ValueError(f"source has shape {self.source.shape}; give one state for each of {n_choices} choices.")
        if n_choices and (self.source[0] < 0 or self.source[-1] >= n_states or (np.diff(self.source) < 0).any()):
            raise ValueError(f"source must hold states from 0 to {n_states - 1} in ascending order; sort the choices.")
        if not ((self.outcomes.data >= 0).all() and (self.outcomes.sum(axis=1) < 1).all()):
            raise ValueError("Each row of outcomes must be non-negative and sum to under 1; use a discount below 1.")


@dataclass(frozen=True)
class Solution:
    """`values` (n_states,) and each state's `best` choice (n_states,). A state with no choice has 0 and -1.

    Act on `best`: it also respects differences that are too small to show in `values` beside a constant.
    """

    values: np.ndarray
    best: np.ndarray


def solve(choices: Choices, rewards: np.ndarray, initial_values: np.ndarray | None = None) -> Solution:
    """Solve `V(s) = max over the choices of s of rewards + outcomes @ V` by policy iteration.

    :param rewards: (n_choices,) the expected discounted reward gathered during each choice.
    :param initial_values: (n_states,) a guess, such as the last solution. It only affects the time taken.
    """
    rewards = np.asarray(rewards, dtype=np.float64)
    if rewards.shape != choices.source.shape or not np.isfinite(rewards).all():
        raise ValueError(f"rewards must be {len(choices.source)} finite numbers, one for each choice.")
    n_states = choices.outcomes.shape[1]
    values, best = np.zeros(n_states), np.full(n_states, -1)
    if len(rewards):
        problem = _Problem(choices, rewards)
        if initial_values is None:
            policy = problem.likeliest_routes()
        else:
            policy = problem.first_best(problem.backup(initial_values[problem.states] - problem.baseline))
        values[problem.states], best[problem.states] = problem.iterate(policy)
    return Solution(values, best)


def factorize(steps: sparse.sparray) -> SuperLU:
    """LU factors of `I - steps`, for discounted transitions `steps`. Their `solve(r)` is `M r` for the SR `M`."""
    system = sparse.eye_array(steps.shape[0], format="csc") - steps.tocsc()
    # The system is diagonally dominant. Without pivoting no signs mix, so a value of 1e-200 keeps all its digits.
    return splu(system, diag_pivot_thresh=0.0, relax=1, panel_size=1, options={"SymmetricMode": True})


class _Problem:
    """An equivalent problem with no state that lacks a choice, no self-loop and no constant in its values."""

    def __init__(self, choices: Choices, rewards: np.ndarray) -> None:
        opens_state = np.diff(choices.source, prepend=-1) > 0
        self.starts = np.flatnonzero(opens_state)
        self.states = choices.source[self.starts]
        self.source = np.cumsum(opens_state) - 1
        outcomes = sparse.csr_array(choices.outcomes[:, self.states], dtype=np.float64)
        self.baseline, rewards = _without_baseline(rewards, 1 - outcomes.sum(axis=1))

        # Repeating a choice until it leaves its state has the same optimum, and spares sweeps a slow geometric series.
        rows = np.repeat(np.arange(len(rewards)), np.diff(outcomes.indptr))
        loops = outcomes.indices == self.source[rows]
        leaving = 1 - np.bincount(rows[loops], outcomes.data[loops], len(rewards))
        outcomes.data = np.where(loops, 0.0, outcomes.data / leaving[rows])
        outcomes.eliminate_zeros()
        self.outcomes, self.rewards = outcomes, rewards / leaving

    def backup(self, values: np.ndarray) -> np.ndarray:
        worth = self.outcomes @ values
        worth += self.rewards
        return worth

    def first_best(self, worth: np.ndarray) -> np.ndarray:
        tops = np.flatnonzero(worth == np.maximum.reduceat(worth, self.starts)[self.source])
        return tops[np.searchsorted(tops, self.starts)]

    def likeliest_routes(self) -> np.ndarray:
        """A first policy that follows the best single path to a reward. Sweeps would need one pass for each step."""
        greedy = self.first_best(self.rewards)
        paying = np.flatnonzero(self.rewards > 0)
        if not len(paying):
            return greedy
        # The nodes are the states, the choices and a root. Edges run backward in time, with lengths of -log(weight).
        n_states, root = len(self.states), sum(self.outcomes.shape)
        arrivals = self.outcomes.tocsc()
        log_rewards = np.log(self.rewards[paying])
        lengths = np.concatenate([-np.log(arrivals.data), np.zeros(len(self.source)), log_rewards.max() - log_rewards])
        heads = np.concatenate([n_states + arrivals.indices, self.source, n_states + paying])
        offsets = np.concatenate([arrivals.indptr, arrivals.nnz + 1 + np.arange(len(self.source)), [len(heads)]])
        graph = sparse.csr_array((lengths, heads.astype(np.int32), offsets.astype(np.int32)), (root + 1, root + 1))
        via = dijkstra(graph, indices=root, return_predecessors=True)[1][:n_states]
        return np.where(via >= 0, via - n_states, greedy)

    def iterate(self, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Alternate exact evaluation with sweeps of value iteration, until no choice gains."""
        sweeps = FIRST_SWEEPS
        seen = set()
        while True:
            paid = self.rewards[policy]
            values, magnitude = factorize(self.outcomes[policy]).solve(np.column_stack([paid, np.abs(paid)])).T
            margin = TOLERANCE * magnitude + np.finfo(np.float64).tiny
            worth = self.backup(values)
            ahead = np.maximum.reduceat(worth, self.starts)
            # Only rounding can bring a policy back, so one that recurs is as good as any.
            if (ahead <= worth[policy] + margin).all() or policy.tobytes() in seen:
                return values + self.baseline, policy
            seen.add(policy.tobytes())
            for _ in range(sweeps):
                worth = self.backup(ahead)
                behind, ahead = ahead, np.maximum.reduceat(worth, self.starts)
                if (ahead <= behind + margin).all():
                    break
            policy = np.where(ahead > worth[policy] + margin / 2, self.first_best(worth), policy)
            sweeps = min(sweeps + sweeps // 4, MOST_SWEEPS)


def _without_baseline(rewards: np.ndarray, lost_mass: np.ndarray) -> tuple[float, np.ndarray]:
    """Split off the value of earning the usual reward for ever, beside which a distant goal would round away."""
    baseline = float(np.quantile(rewards / lost_mass, 0.5, method="lower"))
    rest = rewards - baseline * lost_mass
    usual = np.abs(rest) <= 32 * np.finfo(np.float64).eps * abs(baseline)
    if np.mean(rewards == 0) > USUAL_SHARE or usual.mean() < USUAL_SHARE:
        return 0.0, rewards
    return baseline, np.where(usual, 0.0, rest)
