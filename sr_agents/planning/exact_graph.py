"""The landmark graph of data that revisits finitely many states with discrete actions. It needs no approximation."""

import numpy as np

from sr_agents.planning.graph import LandmarkGraph, summed


def exact_graph(
    states: np.ndarray,
    points: np.ndarray,
    origins: np.ndarray,
    actions: np.ndarray,
    arrivals: np.ndarray,
    terminated: np.ndarray,
    gamma: float,
) -> LandmarkGraph:
    """Every one of `states` is a landmark, and every action tried in it a choice with the outcomes that it had.

    `origins` and `arrivals` index `states`, and `actions` count from 0.
    """
    n, n_actions = len(states), int(actions.max()) + 1
    pairs, choice, tries = np.unique(origins * n_actions + actions, return_inverse=True, return_counts=True)
    source, action = np.divmod(pairs, n_actions)
    chances = gamma / tries[choice]
    shape = (len(pairs), n)
    target = summed(choice, arrivals, 1.0, shape).argmax(axis=1)
    # Termination belongs to the transition: its arrival pays, and nothing follows.
    outcomes = summed(choice[~terminated], arrivals[~terminated], chances[~terminated], shape)
    # A state that the data never leaves is worth its own reward.
    never_left = np.setdiff1d(np.arange(n), source)
    source, target = np.r_[source, never_left], np.r_[target, never_left]
    action = np.r_[action, np.full(len(never_left), -1)]
    outcomes.resize((len(source), n))
    occupancy = summed(np.arange(len(source)), source, 1.0, (len(source), 2 * n))
    occupancy += summed(choice[terminated], arrivals[terminated], chances[terminated], occupancy.shape)
    terminal = np.isin(np.arange(n), np.intersect1d(never_left, arrivals[terminated]))
    order = np.argsort(source, kind="stable")
    legs = (source[order], target[order], action[order], outcomes[order], occupancy[order])
    return LandmarkGraph(states, points, terminal, ~terminal, *legs, look_ahead=0.0, spacing=0.0, gamma=gamma)
