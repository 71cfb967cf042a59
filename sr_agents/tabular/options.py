"""Eigenvectors of the SR, and the options that climb them (Machado et al. 2018)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from sr_agents.solver import Choices, solve
from sr_agents.tabular.exact import as_mdp, discounted_choices, successor_matrix

MOST_STATES_DENSE = 1000
NEGLIGIBLE_GAIN = 1e-9  # of the eigenvector's largest entry


@dataclass(frozen=True, eq=False)
class Eigenoption:
    """The optimal policy for the reward `e(s') - e(s)`. Each array has an entry for each observation's index.

    :param eigenvector: `e`, of length 1.
    :param policy: the action to take.
    :param stops: whether the option ends there, because no action has a positive value.
    """

    eigenvector: np.ndarray
    policy: np.ndarray
    stops: np.ndarray

    def placed(self, indices: np.ndarray, size: int) -> Eigenoption:
        """This option with its entries moved to `indices` among `size` observations. It stops in the others."""
        option = Eigenoption(np.zeros(size), np.zeros(size, np.int64), np.ones(size, bool))
        option.eigenvector[indices], option.policy[indices] = self.eigenvector, self.policy
        option.stops[indices] = self.stops
        return option


def eigenvectors(successors: np.ndarray | LinearOperator, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` largest eigenvalues (k,) of the symmetrised SR, and their eigenvectors as columns (n_states, k).

    The first is nearly constant. Each has the sign that makes its largest entry positive.
    """
    n_states = successors.shape[0]
    if successors.shape != (n_states, n_states):
        raise ValueError(f"The successor matrix has shape {successors.shape}; give a square one.")
    if k not in range(1, n_states + 1):
        raise ValueError(f"An SR over {n_states} states has 1 to {n_states} eigenvectors, not {k!r}.")
    if isinstance(successors, LinearOperator) and n_states > max(MOST_STATES_DENSE, 2 * k):
        start = np.random.default_rng(0).normal(size=n_states)
        values, vectors = eigsh((successors + successors.T) / 2, k, which="LA", v0=start)
    else:
        matrix = successors @ np.eye(n_states) if isinstance(successors, LinearOperator) else successors
        values, vectors = scipy.linalg.eigh((matrix + matrix.T) / 2, subset_by_index=(n_states - k, n_states - 1))
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(k)])
    return values[::-1], vectors[:, ::-1]


def eigenoptions(transitions: ArrayLike, k: int, gamma: float = 0.99) -> list[Eigenoption]:
    """The first `k` eigenoptions of a known MDP, from the SR of a random walk."""
    mdp = as_mdp(transitions)
    steps = discounted_choices(mdp, gamma).outcomes

    def gains(vector: np.ndarray) -> np.ndarray:
        return mdp @ vector - mdp.sum(axis=2) * vector[:, None]

    return discover_options(successor_matrix(mdp, gamma), k, steps, gains)


def discover_options(
    successors: np.ndarray | LinearOperator, k: int, steps: sparse.csr_array, gains: Callable[[np.ndarray], np.ndarray]
) -> list[Eigenoption]:
    """`k` options: up and down the second eigenvector, then the third, and so on.

    :param steps: (n_states * n_actions, n_states) discount × probability of going on.
    :param gains: maps `e` to the expected `e(s') - e(s)` (n_states, n_actions).
    """
    most = 2 * (successors.shape[0] - 1)
    if k not in range(1, most + 1):
        raise ValueError(f"{successors.shape[0]} states give 1 to {most} eigenoptions, not {k!r}.")
    _, vectors = eigenvectors(successors, 1 + (k + 1) // 2)
    signed = [sign * vector for vector in vectors.T[1:] for sign in (1, -1)]
    return [_climb(vector, steps, gains(vector)) for vector in signed[:k]]


def _climb(vector: np.ndarray, steps: sparse.csr_array, gains: np.ndarray) -> Eigenoption:
    n_states, n_actions = gains.shape
    # Stopping is one more choice in each state, which pays nothing and leads nowhere.
    source = np.r_[np.repeat(np.arange(n_states), n_actions), np.arange(n_states)]
    order = np.argsort(source, kind="stable")
    outcomes = sparse.vstack([steps, sparse.csr_array((n_states, n_states))], format="csr")
    values = solve(Choices(source[order], outcomes[order]), np.r_[gains.ravel(), np.zeros(n_states)][order]).values
    q_values = gains + (steps @ values).reshape(gains.shape)
    return Eigenoption(vector, q_values.argmax(axis=1), values <= NEGLIGIBLE_GAIN * np.abs(vector).max())
