"""Slow coordinates: linear slow features (Wiskott and Sejnowski 2002), the SR's top linear eigenfunctions."""

import numpy as np
from scipy import linalg

MAX_COORDINATES = 8
#: A coordinate is kept if it is at least this share as slow as the slowest.
_SLOWNESS_SHARE = 1 / 3
#: A step this many times longer than the agent's own is a jump, such as a teleport.
JUMP_FACTOR = 6.0
#: A step shorter than this share of a typical one is only jitter.
JITTER = 0.25
#: Past the first, all entries are searched only if there are rows enough. Past the second, they never are.
_MAX_COMPONENTS, _MAX_ENTRIES = 256, 2048
_N_SLOWEST_ENTRIES = 16


def slow_projection(before: np.ndarray, after: np.ndarray, k: int | None = None) -> np.ndarray:
    """The (width, k) map onto the slow coordinates of the steps `before` → `after`, both (n, width) and centred.

    It is scaled so that a typical step has length 1, and does not depend on how the state is rotated or scaled.
    With no `k`, the data chooses it.
    """
    whitening = _whitening(before, after)
    steps = (after - before) @ whitening
    directions = _slow_directions(steps, k)
    lengths = np.linalg.norm(steps @ directions, axis=1)
    if not lengths.any():
        return whitening @ directions
    own = lengths <= JUMP_FACTOR * np.quantile(lengths[lengths > 0], 0.99)
    # Weighted by their squares, the steps of travel count even where the data mostly rests.
    typical = np.quantile(lengths[own], 0.5, weights=lengths[own].astype(float) ** 2, method="inverted_cdf")
    return whitening @ _slow_directions(steps[own & (lengths >= JITTER * typical)], k)


def full_projection(before: np.ndarray, after: np.ndarray, k: int | None = None) -> np.ndarray:
    """Like `slow_projection`, but onto every coordinate that is slower than noise, with equal variances."""
    whitening = _whitening(before, after)
    steps = (after - before) @ whitening
    squared_speeds, directions = linalg.eigh(steps.T @ steps / len(steps))
    k = k or int(np.clip((squared_speeds < 1).sum(), 1, MAX_COORDINATES))
    return whitening @ directions[:, :k] / np.sqrt(max(squared_speeds[:k].sum(), 1e-9))


def _whitening(states: np.ndarray, after: np.ndarray) -> np.ndarray:
    n, width = states.shape
    if width > _MAX_COMPONENTS and (width > _MAX_ENTRIES or n < 8 * width):
        from sklearn.utils.extmath import randomized_svd

        # Principal components would miss a few slow entries among many of noise, so the slowest join them.
        spreads = states.var(0)
        speeds = np.where(spreads > 0, (after - states).var(0) / spreads.clip(1e-30), np.inf)
        entries = np.arange(width)[:, None] == np.argsort(speeds, kind="stable")[:_N_SLOWEST_ENTRIES]
        basis = linalg.orth(np.c_[randomized_svd(states, _MAX_COMPONENTS, n_iter=2, random_state=0)[2].T, entries])
        variances, axes = linalg.eigh(np.cov(states @ basis, rowvar=False, ddof=0))
        axes = basis @ axes
    else:
        variances, axes = linalg.eigh(np.atleast_2d(np.cov(states, rowvar=False, ddof=0)))
    varying = variances > max(1e-11 * variances.max(), 1e-12)  # below that is float32 rounding
    return axes[:, varying] / np.sqrt(variances[varying]) if varying.any() else axes[:, :1]


def _slow_directions(steps: np.ndarray, k: int | None) -> np.ndarray:
    squared_speeds, directions = linalg.eigh(steps.T @ steps / len(steps))
    # What never changes within an episode, such as a target's position, is no place to go.
    changing = squared_speeds > 1e-9
    if not changing.any():
        return directions[:, :1]
    speeds, directions = np.sqrt(squared_speeds[changing]), directions[:, changing]
    slow = speeds * _SLOWNESS_SHARE <= speeds[0]
    # The short side of a long, narrow space counts too, unless it is as quick as noise.
    slow[1:2] |= speeds[1:2] < 0.5
    k = min(k or int(slow.sum()), len(speeds), MAX_COORDINATES)
    return directions[:, :k] / (speeds[:k] * np.sqrt(k))
