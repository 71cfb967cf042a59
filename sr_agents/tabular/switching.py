"""Exact switching in a known MDP (Stojanovic and Proutiere 2026). The arguments are those of `exact`.

The switching policy follows `π_w`, the optimal policy for being in the subgoal `w`, until it first hits `w`. From then
on it follows `policy`.
"""

import numpy as np
from numpy.typing import ArrayLike

from sr_agents import formulas
from sr_agents.solver import Choices, factorize, solve
from sr_agents.tabular.exact import action_rewards, as_mdp, discounted_choices, policy_values, successor_matrix


def subgoal_policy(transitions: ArrayLike, subgoal: int, gamma: float) -> np.ndarray:
    """`π_w` (n_states,): the actions that reach `subgoal` soonest and come back to it most."""
    mdp = as_mdp(transitions)
    _require_state(subgoal, len(mdp))
    return _seeking_choices(discounted_choices(mdp, gamma), subgoal) % mdp.shape[1]


def switching_successor_matrix(
    transitions: ArrayLike,
    subgoal: int,
    gamma: float,
    policy: ArrayLike | None = None,
    seeking_policy: ArrayLike | None = None,
) -> np.ndarray:
    """The switching successor measure `M^{π_w→π}` (n_states, n_states). `seeking_policy` replaces `π_w`."""
    task = successor_matrix(transitions, gamma, policy)
    _require_state(subgoal, len(task))
    if seeking_policy is None:
        seeking_policy = subgoal_policy(transitions, subgoal, gamma)
    seeking = successor_matrix(transitions, gamma, seeking_policy)
    return formulas.switching_measure(
        seeking_from_state=seeking,
        seeking_from_subgoal=np.broadcast_to(seeking[subgoal], seeking.shape),
        task_from_subgoal=np.broadcast_to(task[subgoal], seeking.shape),
        reach=formulas.reach_discount(seeking[:, subgoal], np.full(len(task), seeking[subgoal, subgoal])),
    )


def switching_advantages(
    transitions: ArrayLike, rewards: ArrayLike, gamma: float, policy: ArrayLike | None = None, proxy: bool = False
) -> np.ndarray:
    """`A[s, w]` (n_states, n_states): what `s` gains over `policy` by going to `w` first.

    `proxy` gives the approximation that the paper's authors train on.
    """
    mdp = as_mdp(transitions)
    task_values = policy_values(mdp, rewards, gamma, policy)
    choices, n_states = discounted_choices(mdp, gamma), len(mdp)
    paid = action_rewards(rewards, mdp).ravel()
    advantages = np.empty((n_states, n_states))
    for subgoal in range(n_states):
        seeking = _seeking_choices(choices, subgoal)
        factors = factorize(choices.outcomes[seeking])
        values, visits = factors.solve(np.column_stack([paid[seeking], 1.0 * (np.arange(n_states) == subgoal)])).T
        advantages[:, subgoal] = formulas.switching_advantage(
            seeking_from_state=values,
            seeking_from_subgoal=np.full(n_states, values[subgoal]),
            task_from_state=task_values,
            task_from_subgoal=np.full(n_states, task_values[subgoal]),
            reach=formulas.reach_discount(visits, np.full(n_states, visits[subgoal])),
            proxy=proxy,
        )
    return advantages


def best_subgoal(
    transitions: ArrayLike, rewards: ArrayLike, gamma: float, policy: ArrayLike | None = None
) -> np.ndarray:
    """The subgoal (n_states,) with the largest switching advantage from each state."""
    return switching_advantages(transitions, rewards, gamma, policy).argmax(axis=1)


def _seeking_choices(choices: Choices, subgoal: int) -> np.ndarray:
    return solve(choices, choices.source == subgoal).best


def _require_state(subgoal: int, n_states: int) -> None:
    if subgoal not in range(n_states):
        raise ValueError(f"The subgoal {subgoal!r} is not a state; give an index from 0 to {n_states - 1}.")
