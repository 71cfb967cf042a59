"""Checking what callers pass to an env."""

import operator
from typing import Any

import numpy as np
from gymnasium import spaces


def discrete_action(action: Any, n_actions: int) -> int:
    """An int, a NumPy integer or the 0-d array that SB3's `predict` returns, as an int."""
    try:
        if 0 <= (index := operator.index(action)) < n_actions:
            return index
    except TypeError:
        pass
    raise ValueError(f"{action!r} is not an action of this env. Use one integer from 0 to {n_actions - 1}.")


def box_action(action: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An action of this shape, clipped to [-1, 1]."""
    array = np.asarray(action)
    if array.shape != shape:
        raise ValueError(f"This env's actions have shape {shape}, not {array.shape}. Pass one action at a time.")
    for value in array.tolist():  # far quicker than NumPy on so few numbers
        if not -1 <= value <= 1:
            if np.isnan(array).any():
                raise ValueError(f"The action {array.tolist()} holds NaN. Check that the policy has not diverged.")
            return array.clip(-1, 1)
    return array


def as_batch(observations: Any, space: spaces.Space) -> np.ndarray:
    """One observation of `space`, or many, as an array (n, *space.shape)."""
    array, shape = np.asarray(observations), space.shape or ()
    if shape and array.shape[-len(shape) :] != shape:
        raise ValueError(f"This env's observations have shape {shape}, not {array.shape}. Pass them as it gives them.")
    return array.reshape(-1, *shape)


def as_indices(observations: Any, space: spaces.Discrete) -> np.ndarray:
    """One observation of a Discrete space, or many, as integers (n,)."""
    array = as_batch(observations, space)
    if not (valid := (array >= 0) & (array < space.n) & (array % 1 == 0)).all():
        raise ValueError(f"{array[~valid][0]} is not a state of this env. Use a whole number from 0 to {space.n - 1}.")
    return array.astype(np.intp)


def require_render_mode(render_mode: str | None) -> None:
    """Refuse the modes that need a display."""
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"This env has no render_mode {render_mode!r}. Use 'rgb_array', which needs no display.")


def require_task_number(name: str, task: Any, n_tasks: int) -> None:
    """Refuse anything but 1 to `n_tasks`."""
    if isinstance(task, bool) or not (isinstance(task, int | np.integer) and 1 <= task <= n_tasks):
        raise ValueError(f"This env has no {name} {task!r}. Use an integer from 1 to {n_tasks}.")
