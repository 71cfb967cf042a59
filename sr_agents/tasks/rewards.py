"""Centring a reward, and regressing it on features."""

import numpy as np


def baseline_of(rewards: np.ndarray, terminates: bool, weights: np.ndarray | None = None) -> float:
    """The constant to take off `rewards`: their median, which would drown the rest of a fit.

    It is 0 where episodes terminate, since there a constant changes the best behaviour.
    """
    if terminates:
        return 0.0
    if weights is None:
        return float(np.median(rewards))
    return float(np.quantile(rewards, [0.5 - 1e-9, 0.5 + 1e-9], weights=weights, method="inverted_cdf").mean())


def typical_size(rewards: np.ndarray) -> float:
    """The root mean square, or 1 if that is 0."""
    return float(np.sqrt(np.square(rewards, dtype=float).mean())) or 1.0


def second_moment(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`E[φ φᵀ]` of `features` (n, d), whose `shares` sum to 1."""
    weighted = features * np.sqrt(shares)[:, None]
    return weighted.T @ weighted


class RewardRegression:
    """Weighted ridge regression. The ridge comes last, since it may depend on `moments`."""

    def __init__(self, features: np.ndarray, rewards: np.ndarray, shares: np.ndarray) -> None:
        self.moments, self._correlations = second_moment(features, shares), (shares * rewards) @ features

    def weights(self, ridge: np.ndarray) -> np.ndarray:
        """The `w` that minimises `E[(φ·w - r)²] + wᵀ ridge w`."""
        return np.linalg.solve(self.moments + ridge, self._correlations)


def stands_out(rewards: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `rewards` lie beyond the `known` ones, by more than the width of their own tails."""
    least, low, high, most = np.quantile(known, [0, 0.001, 0.999, 1])
    return (rewards > 2 * most - high) | (rewards < 2 * least - low)
