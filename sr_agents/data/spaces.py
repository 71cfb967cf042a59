"""The spaces that a dataset implies, for an agent that has no env."""

import numpy as np
from gymnasium import spaces

from sr_agents.data.dataset import Dataset


def spaces_of(data: Dataset) -> tuple[spaces.Space, spaces.Space]:
    """An observation space and an action space that `data` fits. Only the actions are bounded by what was logged."""
    states, actions = _batched(data.states), _batched(data.actions)
    if _are_indices(actions):
        return _state_space(states), _discrete(actions)
    # A constant entry keeps its equal bounds, so that a policy gives the one value that the data has tried.
    low, high = actions.min(0).astype(np.float32), actions.max(0).astype(np.float32)
    return _state_space(states), spaces.Box(low, high)


def _state_space(values: np.ndarray) -> spaces.Space:
    if values.dtype.names:
        parts = {key: _state_space(values[key]) for key in values.dtype.names}
        if parts.keys() >= {"observation", "achieved_goal"}:  # a goal env's data, which keeps no desired_goal
            parts.setdefault("desired_goal", parts["achieved_goal"])
        return spaces.Dict(parts)
    if _are_indices(values):
        return _discrete(values)
    if values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float32)


def _batched(values: np.ndarray) -> np.ndarray:
    # A plain real number is a vector of one, as `Buffer.fitted_to` reads it.
    return values[:, None] if values.ndim == 1 and values.dtype.kind == "f" else values


def _are_indices(values: np.ndarray) -> bool:
    return values.ndim == 1 and values.dtype.kind in "iub"


def _discrete(values: np.ndarray) -> spaces.Discrete:
    start = min(int(values.min()), 0)  # envs count from 0, whether or not the data shows it
    return spaces.Discrete(int(values.max()) + 1 - start, start=start)
