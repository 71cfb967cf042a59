"""From a task to the weights of the features."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sr_agents.agents.sf.features import Features
from sr_agents.common.arrays import group_means, row_bytes
from sr_agents.data.batches import to_tensor
from sr_agents.tasks.rewards import RewardRegression
from sr_agents.tasks.task import RewardTask

_N_CANDIDATE_GOALS = 1024
#: The given features are preferred: the learned ones only explain what those leave.
_RIDGE, _LEARNED_RIDGE = 1e-7, 1e-3


@dataclass(frozen=True, eq=False)
class FittedReward:
    """A reward as `φ·weights`, plus `pay` for being at each of a few `goals`, whose peaks φ alone would blur."""

    features: Features = field(repr=False)
    #: (1, size)
    weights: Tensor
    #: (k, d) learned features, and (k,).
    goals: Tensor
    pay: Tensor
    #: The labels that it was fitted to.
    task: RewardTask | None = None

    @classmethod
    def of_goal(cls, features: Features, goal: np.ndarray) -> Self:
        place = features.of_goals(goal)
        return cls(features, place.new_zeros(1, features.size), place, place.new_ones(1))

    @classmethod
    def of(cls, features: Features, task: RewardTask, samples: RewardTask, n_goals: int) -> Self:
        """Least squares, with up to `n_goals` of the best-paid states as goals."""
        device, phi = features.blueprint.device, features.of_array(task.observations)
        goals = _best_paid(features, task, n_goals)
        if len(goals) and np.ptp(task.rewards) == 0 and len(task.rewards) < len(samples.rewards):
            # Only the states that pay were given.
            pay = goals.new_full((len(goals),), task.rewards[0])
            return cls(features, goals.new_zeros(1, features.size), goals, pay, task)
        at_goals = features.at_goals(phi[:, -goals.shape[1] :], goals)
        if task.actions is not None:
            paid = np.pad(samples.rewards, (0, len(task.rewards) - len(samples.rewards))).astype(np.float32)
            actions = features.blueprint.actions.encode(task.actions)
            phi = features.of_transitions(to_tensor(paid, device), to_tensor(actions, device), phi)
        inputs = torch.cat([phi, at_goals], 1).numpy(force=True).astype(float)
        regression = RewardRegression(inputs, task.rewards, task.weights / task.weights.sum())
        ridge = np.full(features.size + len(goals), _RIDGE)
        ridge[features.learned] = _LEARNED_RIDGE
        solution = regression.weights(np.diag(ridge[-inputs.shape[1] :])).astype(np.float32)
        weights = to_tensor(np.pad(solution, (len(ridge) - len(solution), 0)), device)
        return cls(features, weights[None, : features.size], goals, weights[features.size :], task)

    def on_arrival(self, observations: np.ndarray) -> np.ndarray:
        """What arriving in each observation pays: its mean label if it has one, and else the fit."""
        features, phi = self.features, self.features.of_array(observations)
        at_goals = features.at_goals(phi[:, -self.goals.shape[1] :], self.goals)
        fitted = (phi @ self.weights[0, features.constant :] + at_goals @ self.pay).numpy(force=True).astype(float)
        if self.task is None:
            return fitted
        (known, labels), keys = self._labels, row_bytes(observations)
        places = np.searchsorted(known, keys).clip(max=len(known) - 1)
        return np.where(known[places] == keys, labels[places], fitted)

    @cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.task is not None
        known, group = np.unique(row_bytes(self.task.observations), return_inverse=True)
        return known, group_means(group, self.task.rewards, self.task.positive_weights, np.zeros(len(known)))


def _best_paid(features: Features, task: RewardTask, n: int) -> Tensor:
    """The learned features (k, d) of up to `n` states that pay more than most, none of them near another."""
    order = np.argsort(-task.rewards, kind="stable")[:_N_CANDIDATE_GOALS]
    above = task.rewards[order] > np.median(task.rewards)
    left = features.of_goals(task.observations[order[above] if above.any() else order])
    chosen = left[:0]
    while len(left) and len(chosen) < n:
        chosen = torch.cat([chosen, left[:1]])
        left = left[features.at_goals(left, left[:1])[:, 0] < 0.5]
    return chosen
