"""Keeping another env's rewards out of training, with no loss of the transitions that they came with."""

import warnings

import numpy as np

from sr_agents.agents.policy import Blueprint
from sr_agents.common.arrays import in_chunks
from sr_agents.data.dataset import Dataset
from sr_agents.networks.encoders import Whitener

#: Wider transitions are compared through a random projection, which keeps equal ones equal.
_MOST_ENTRIES = 64
_MOST_ROWS, _MOST_PROBES, _BLOCK = 20_000, 1024, 64
_FIRST_CHECK, _LEAST_EVIDENCE = 128, 8


class Relabeller:
    """Holds the buffer's foreign rewards against the env's, each time that the env's transitions have doubled.

    If like transitions are paid differently, the foreign ones get the rewards that the env's predict for them.
    """

    def __init__(self, data: Dataset, blueprint: Blueprint) -> None:
        self.data, self.blueprint = data, blueprint
        self._start, self._due, self._differs = data.n_seen, _FIRST_CHECK, False

    def relabel_if_due(self) -> bool:
        """Whether any reward was replaced."""
        data = self.data
        if not data.n_foreign or data.n_seen - self._start < self._due or len(data) <= data.n_foreign:
            return False
        self._due *= 2
        self._whitener = Whitener(self.blueprint.observations)
        self._whitener.fit(data.states)
        old, new = np.arange(data.n_foreign), np.arange(data.n_foreign, len(data))
        if not self._differs:
            self._differs = self._is_paid_differently(old, new)
            if self._differs and data.rewards[old].any():
                message = "The replay buffer's earlier rewards are not this env's, so they are replaced by estimates."
                warnings.warn(message, stacklevel=2)
        if self._differs:
            from sklearn.ensemble import ExtraTreesRegressor

            new = _evenly(new, _MOST_ROWS)
            trees = ExtraTreesRegressor(8, random_state=0).fit(self._inputs(new), data.rewards[new])
            data.replace_first_rewards(in_chunks(lambda rows: trees.predict(self._inputs(rows)), old, 2**17))
        return self._differs

    def _is_paid_differently(self, old: np.ndarray, new: np.ndarray) -> bool:
        """Whether the new transitions disagree with their nearest old ones far more often than other old ones do."""
        from sklearn.metrics import pairwise_distances_argmin_min

        rewards, is_known = self.data.rewards, old // _BLOCK % 2 == 0
        if not rewards[old].any() and np.mean(rewards[new] != 0) > 0.5:
            return True  # data with no rewards, however far it lies from the env's
        if is_known.all():
            return False
        usual, known = np.median(rewards[old]), _evenly(old[is_known], _MOST_ROWS)
        inputs = self._inputs(known)

        def compared(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = np.union1d(_evenly(rows, _MOST_PROBES), _evenly(rows[rewards[rows] != usual], _MOST_PROBES))
            nearest, gaps = pairwise_distances_argmin_min(self._inputs(rows), inputs)
            return rewards[rows], rewards[known[nearest]], gaps

        controls, probes = compared(old[~is_known]), compared(new)
        radius = np.median(controls[2]) + 1e-3
        tolerance = max(
            2 * np.quantile(abs(controls[0] - controls[1])[controls[2] <= radius], 0.75), 0.01 * np.ptp(rewards)
        )

        def disagreements(own: np.ndarray, other: np.ndarray, gaps: np.ndarray) -> np.ndarray:
            telling = (gaps <= radius) & (np.maximum(abs(own - usual), abs(other - usual)) > tolerance)
            return abs(own - other)[telling] > tolerance

        by_chance, found = disagreements(*controls), disagreements(*probes)
        return bool(found.sum() >= _LEAST_EVIDENCE and found.mean() > by_chance.sum() / max(len(by_chance), 1) + 0.5)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        data, width = self.data, self._whitener.width
        projection = np.eye(width, dtype=np.float32) if width <= _MOST_ENTRIES else _projection(width)

        def of_chunk(chunk: np.ndarray) -> np.ndarray:
            ends = (self._whitener.of_array(end) @ projection for end in data.ends(chunk))
            actions = self.blueprint.actions.encode(data.actions[chunk])
            return np.column_stack([*ends, actions, 10 * data.terminated[chunk]]).astype(np.float32)

        return in_chunks(of_chunk, rows, 2**22 // width)


def _projection(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, _MOST_ENTRIES), np.float32) / _MOST_ENTRIES**0.5


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: 1 + len(rows) // most]
