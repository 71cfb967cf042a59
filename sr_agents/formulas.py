"""The switching identities of Stojanovic and Proutiere (2026), as pure functions for NumPy arrays and torch tensors.

A switching policy follows `π_w` until it first hits the subgoal `w`, at time `H`, and follows `π` from then on.
Nothing here broadcasts: an `(n, 1)` beside an `(n,)` would give a wrong answer in silence.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import torch


def reach_discount[Array: (np.ndarray, torch.Tensor)](visits_from_state: Array, visits_from_subgoal: Array) -> Array:
    """`E[γ^H] = M^{π_w}_s(w) / M^{π_w}_w(w)`, clipped to [0, 1] because a learned ratio can leave that range.

    :param visits_from_state: (...) `M^{π_w}_s(w)`; with FB, `F(s, z_w)·z_w`.
    :param visits_from_subgoal: (...) `M^{π_w}_w(w)`; with FB, `F(w, z_w)·z_w`. It is positive unless badly learned.
    """
    assert visits_from_state.shape == visits_from_subgoal.shape
    return (visits_from_state / visits_from_subgoal.clip(1e-12, None)).clip(0.0, 1.0)


def switching_measure[Array: (np.ndarray, torch.Tensor)](
    *, seeking_from_state: Array, seeking_from_subgoal: Array, task_from_subgoal: Array, reach: Array
) -> Array:
    """`M^{π_w→π}_s = M^{π_w}_s + reach (M^π_w - M^{π_w}_w)`, of shape (..., n).

    :param seeking_from_state: (..., n) `M^{π_w}_s`.
    :param seeking_from_subgoal: (..., n) `M^{π_w}_w`.
    :param task_from_subgoal: (..., n) `M^π_w`.
    :param reach: (...) the `reach_discount` from `s` to `w`.
    """
    assert seeking_from_state.shape == seeking_from_subgoal.shape == task_from_subgoal.shape
    assert reach.shape == seeking_from_state.shape[:-1]
    return seeking_from_state + reach[..., None] * (task_from_subgoal - seeking_from_subgoal)


def switching_advantage[Array: (np.ndarray, torch.Tensor)](
    *,
    seeking_from_state: Array,
    seeking_from_subgoal: Array,
    task_from_state: Array,
    task_from_subgoal: Array,
    reach: Array,
    proxy: bool = False,
) -> Array:
    """`A(s, w) = V^{π_w}(s) + reach (V^π(w) - V^{π_w}(w)) - V^π(s)`. All values are for the task's reward.

    :param seeking_from_state: (...) `V^{π_w}(s)`.
    :param seeking_from_subgoal: (...) `V^{π_w}(w)`.
    :param task_from_state: (...) `V^π(s)`.
    :param task_from_subgoal: (...) `V^π(w)`.
    :param reach: (...) the `reach_discount` from `s` to `w`.
    :param proxy: drop `-reach V^{π_w}(w)`, as the authors' implementation does. That counts the time after `H` twice.
    """
    assert reach.shape == seeking_from_state.shape == seeking_from_subgoal.shape
    assert reach.shape == task_from_state.shape == task_from_subgoal.shape
    gain_at_subgoal = task_from_subgoal if proxy else task_from_subgoal - seeking_from_subgoal
    return seeking_from_state + reach * gain_at_subgoal - task_from_state


def advantage_of[Array: (np.ndarray, torch.Tensor)](kind: str, terms: dict[str, Array]) -> Array:
    """The "exact" or "proxy" `switching_advantage` of its arguments `terms`, or the "plain" `V^π(w) - V^π(s)`."""
    if kind == "plain":
        return terms["task_from_subgoal"] - terms["task_from_state"]
    return switching_advantage(**terms, proxy=kind == "proxy")
