"""Exact answers for a known MDP, as plain functions on its transition matrix.

- `transitions` is (n_states, n_actions, n_states), or (n_states, n_states) for a Markov chain. Probability that is
  missing from a row ends the episode, so a terminal state has rows of zeros.
- `policy` is (n_states,) actions, (n_states, n_actions) probabilities, or `None` for a uniform random walk.
- `rewards` is (n_states,), and then `V = M r` counts the current state's own; or (n_states, n_actions), paid on acting.
"""

import math

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sr_agents.common.limits import require_dense_fits
from sr_agents.formulas import reach_discount
from sr_agents.solver import Choices, Solution, solve

ROUNDING = 1e-6  # probabilities may come as float32


def successor_matrix(transitions: ArrayLike, gamma: float, policy: ArrayLike | None = None) -> np.ndarray:
    """The SR `M = (I - γP)^-1` (Dayan 1993): `M[s, s']` is the discounted number of visits to `s'` from `s`."""
    require_discount(gamma)
    chain = policy_transitions(transitions, policy)
    return np.linalg.inv(np.eye(len(chain)) - gamma * chain)


def policy_transitions(transitions: ArrayLike, policy: ArrayLike | None = None) -> np.ndarray:
    """The Markov chain (n_states, n_states) that `policy` makes of the MDP."""
    mdp = as_mdp(transitions)
    return np.einsum("sa,sat->st", _action_probabilities(policy, mdp), mdp)


def policy_values(
    transitions: ArrayLike, rewards: ArrayLike, gamma: float, policy: ArrayLike | None = None
) -> np.ndarray:
    """The value (n_states,) of following `policy`."""
    require_discount(gamma)
    mdp = as_mdp(transitions)
    paid = (_action_probabilities(policy, mdp) * action_rewards(rewards, mdp)).sum(axis=1)
    return np.linalg.solve(np.eye(len(mdp)) - gamma * policy_transitions(mdp, policy), paid)


def optimal_values(transitions: ArrayLike, rewards: ArrayLike, gamma: float) -> np.ndarray:
    """The value (n_states,) of the best policy."""
    return _optimum(as_mdp(transitions), rewards, gamma).values


def optimal_policy(transitions: ArrayLike, rewards: ArrayLike, gamma: float) -> np.ndarray:
    """The best action (n_states,) in each state."""
    mdp = as_mdp(transitions)
    return _optimum(mdp, rewards, gamma).best % mdp.shape[1]


def hitting_discount(transitions: ArrayLike, gamma: float, policy: ArrayLike | None = None) -> np.ndarray:
    """`E[γ^H]` (n_states, n_states), where `H[s, w]` is the time at which `policy` first hits `w` from `s`."""
    visits = successor_matrix(transitions, gamma, policy)
    return reach_discount(visits, np.broadcast_to(visits.diagonal(), visits.shape))


def toy_text_model(env: gym.Env) -> tuple[np.ndarray, np.ndarray]:
    """The `transitions` and (n_states, n_actions) `rewards` of FrozenLake, Taxi, CliffWalking or any env with `P`."""
    table = getattr(env.unwrapped, "P", None)
    if table is None:
        raise ValueError(f"{env.unwrapped} has no table `P`. For a grid, use env.unwrapped.transition_matrix().")
    shape = (len(table), len(table[0]), len(table))
    require_dense_fits("The transition matrix", math.prod(shape))
    transitions, rewards = np.zeros(shape), np.zeros(shape[:2])
    for state, action in np.ndindex(rewards.shape):
        for probability, next_state, reward, terminated in table[state][action]:
            transitions[state, action, next_state] += 0.0 if terminated else probability
            rewards[state, action] += probability * reward
    return transitions, rewards


def require_discount(gamma: float) -> None:
    """Refuse a discount for which the SR is not finite."""
    if not 0 < gamma < 1:
        raise ValueError(f"gamma must lie strictly between 0 and 1, not {gamma}; try 0.99.")


def as_mdp(transitions: ArrayLike) -> np.ndarray:
    """Check `transitions` and return them as (n_states, n_actions, n_states). A chain has one action."""
    if sparse.issparse(transitions):
        raise ValueError("The exact tools take dense transitions; call .toarray(), or use the SR agent.")
    mdp = np.asarray(transitions, dtype=np.float64)
    if mdp.ndim not in (2, 3) or mdp.shape[0] != mdp.shape[-1] or not mdp.size:
        raise ValueError(f"transitions has shape {mdp.shape}; give (states, actions, states) or (states, states).")
    mdp = mdp.reshape(len(mdp), -1, len(mdp))
    invalid = np.argwhere(~((mdp.min(axis=2) >= 0) & (mdp.sum(axis=2) <= 1 + ROUNDING)))
    if len(invalid):
        state, action = invalid[0]
        raise ValueError(f"The transitions of state {state}, action {action} must be at least 0 and sum to at most 1.")
    return mdp


def discounted_choices(mdp: np.ndarray, gamma: float) -> Choices:
    """Every action of every state as the solver's choices: choice `s * n_actions + a` is `a` in `s`."""
    require_discount(gamma)
    n_states, n_actions, _ = mdp.shape
    return Choices(np.repeat(np.arange(n_states), n_actions), gamma * sparse.csr_array(mdp.reshape(-1, n_states)))


def _optimum(mdp: np.ndarray, rewards: ArrayLike, gamma: float) -> Solution:
    return solve(discounted_choices(mdp, gamma), action_rewards(rewards, mdp).ravel())


def action_rewards(rewards: ArrayLike, mdp: np.ndarray) -> np.ndarray:
    """Check `rewards` and return them as (n_states, n_actions)."""
    paid = np.asarray(rewards, dtype=np.float64)
    if paid.shape not in (mdp.shape[:1], mdp.shape[:2]) or not np.isfinite(paid).all():
        raise ValueError(f"rewards of shape {paid.shape} must be finite, of shape {mdp.shape[:1]} or {mdp.shape[:2]}.")
    return np.broadcast_to(paid.reshape(len(mdp), -1), mdp.shape[:2])


def _action_probabilities(policy: ArrayLike | None, mdp: np.ndarray) -> np.ndarray:
    n_states, n_actions, _ = mdp.shape
    if policy is None:
        return np.full((n_states, n_actions), 1 / n_actions)
    table = np.asarray(policy)
    if table.shape == (n_states,):
        table = table[:, None] == np.arange(n_actions)
    if table.shape != (n_states, n_actions) or table.min() < 0 or not np.allclose(table.sum(axis=1), 1, atol=ROUNDING):
        raise ValueError(
            f"policy must give each of {n_states} states an action below {n_actions}, "
            f"or {n_actions} probabilities that sum to 1."
        )
    return table.astype(np.float64)
