"""Keeping another env's rewards out of training, with no loss of the transitions that they came with."""

import warnings
from dataclasses import replace

import numpy as np

from sr_agents.agents.parts.points import EstimatedReward, Points
from sr_agents.agents.policy import Blueprint
from sr_agents.common.arrays import in_chunks, row_bytes
from sr_agents.data.dataset import Dataset
from sr_agents.tasks.task import RewardTask

_MOST_ROWS, _MOST_PROBES = 20_000, 1024
_FIRST_CHECK, _NEIGHBOURS, _LEAST_EVIDENCE = 128, 8, 8


class Relabeller:
    """Holds earlier rewards against the env's, each time that the env's transitions have doubled."""

    def __init__(self, data: Dataset, blueprint: Blueprint) -> None:
        self.data, self.blueprint = data, blueprint
        self._start, self._due, self._differs = data.n_seen, _FIRST_CHECK, False

    def is_due(self) -> bool:
        is_due = self.data.n_seen - self._start >= self._due and len(self.data) > self.data.n_foreign
        self._due *= 1 + is_due
        return is_due

    def contradicts(self, samples: RewardTask) -> bool:
        """Whether the env pays otherwise than a loaded model's `samples` say."""
        old, new = samples.subset(_evenly(np.flatnonzero(samples.weights))), self._own(samples.previous is not None)
        new = replace(new, terminated=None) if old.terminated is None else new
        if differs := _is_paid_differently(old, new, Points(self.blueprint, self.data.states)):
            warnings.warn("The saved model's rewards are not this env's, so it starts on new samples.", stacklevel=2)
        return differs

    def relabel(self) -> bool:
        """If like transitions are paid differently, the foreign ones get what the env's predict. Returns whether so."""
        data, foreign = self.data, np.arange(self.data.n_foreign)
        if not len(foreign):
            return False
        inputs, new = Points(self.blueprint, data.states), self._own()
        if not self._differs:
            self._differs = _is_paid_differently(RewardTask.at(data, _evenly(foreign)), new, inputs)
            if self._differs and data.rewards[foreign].any():
                message = "The replay buffer's earlier rewards are not this env's, so they are replaced by estimates."
                warnings.warn(message, stacklevel=2)
        if self._differs:
            estimate = EstimatedReward(new, inputs)
            estimates = in_chunks(lambda rows: estimate(RewardTask.at(data, rows)), foreign, _MOST_ROWS)
            data.replace_first_rewards(estimates)
        return self._differs

    def _own(self, transitions: bool = True) -> RewardTask:
        return RewardTask.at(self.data, _evenly(np.arange(self.data.n_foreign, len(self.data))), transitions)


def _is_paid_differently(old: RewardTask, new: RewardTask, inputs: Points) -> bool:
    if not old.rewards.any() and np.mean(new.rewards != 0) > 0.5:
        return True  # data with no rewards, however far it lies from the env's
    points, rewards = (inputs(old), inputs(new)), (old.rewards, new.rewards)
    tolerance = 0.01 * np.ptp(np.concatenate(rewards))
    return _repeats_differ(points, rewards, tolerance) or _neighbours_differ(points, rewards, tolerance)


def _repeats_differ(points: tuple[np.ndarray, ...], rewards: tuple[np.ndarray, ...], tolerance: float) -> bool:
    """Whether the same transition is paid differently, where neither side's repeats show any chance in a reward."""
    groups = np.unique(row_bytes(np.concatenate(points)), return_inverse=True)[1]
    sides, paid = np.split(groups, [len(rewards[0])]), np.full((2, groups.max() + 1), np.nan)
    for known, side, own in zip(paid, sides, rewards, strict=True):
        known[side] = own
        if (abs(known[side] - own) > tolerance).any():
            return False
    repeats = np.bincount(sides[1], minlength=paid.shape[1])
    return bool(repeats[abs(paid[0] - paid[1]) > tolerance].sum() >= _LEAST_EVIDENCE)


def _neighbours_differ(points: tuple[np.ndarray, ...], rewards: tuple[np.ndarray, ...], tolerance: float) -> bool:
    """Whether, in several places where the two sides mingle, all that one is paid is far from all that the other is."""
    from sklearn.neighbors import NearestNeighbors

    if min(map(len, rewards)) <= _NEIGHBOURS:
        return False
    old, new = (NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(side) for side in points)
    probes = points[1][np.argsort(rewards[1], kind="stable")[:: 1 + len(rewards[1]) // _MOST_PROBES]]
    gaps, near = old.kneighbors(probes)
    mingles = gaps[:, 0] <= old.kneighbors(points[0][near[:, 0]])[0][:, -1]
    theirs, ours = rewards[0][near], rewards[1][new.kneighbors(probes)[1]]
    apart = np.maximum(ours.min(1) - theirs.max(1), theirs.min(1) - ours.max(1))
    differs = mingles & (apart > tolerance + np.ptp(theirs, axis=1) + np.ptp(ours, axis=1))
    return len(np.unique(near[differs, 0])) >= _LEAST_EVIDENCE


def _evenly(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _MOST_ROWS]
