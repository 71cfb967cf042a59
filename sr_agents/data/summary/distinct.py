"""Telling whether data keeps revisiting a finite set of states, however they are written."""

import numpy as np

from sr_agents.common.arrays import row_bytes

#: Observations that are not indices count as finite up to this many distinct ones.
MAX_DISTINCT = 50_000
_SHORT = 2_000


def distinct_rows(states: np.ndarray) -> np.ndarray:
    """The distinct states: indices in their own order, and any others in that of their first visits."""
    if states.ndim == 1 and states.dtype.kind == "i":
        return np.unique(states)
    return states[np.sort(np.unique(row_bytes(states), return_index=True)[1])]


def distinct_states(states: np.ndarray, *, must_repeat: bool = False) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct states and each row's index among them, or None if states hardly ever repeat.

    Unless they `must_repeat`, a short walk over whole numbers counts too, since it has had no time to.
    """
    if states.ndim == 1 and states.dtype.kind == "i":
        return np.unique(states, return_inverse=True)
    is_short_walk = not must_repeat and len(states) <= _SHORT and states.dtype.kind in "fu"
    # Past 2**24 every float32 is whole.
    is_short_walk = is_short_walk and not (states % 1).any() and states.max(initial=0) < 2**24
    limit = MAX_DISTINCT if states.dtype.kind == "i" or is_short_walk else min(MAX_DISTINCT, 0.7 * len(states))
    keys, seen = row_bytes(states), dict[bytes, int]()
    ids = np.empty(len(states), np.int64)
    for start in range(0, len(states), 4096):
        ids[start : start + 4096] = [seen.setdefault(key, len(seen)) for key in keys[start : start + 4096].tolist()]
        if len(seen) > limit:
            return None
    rows = np.empty(len(seen), np.int64)
    rows[ids] = np.arange(len(ids))
    return states[rows], ids
