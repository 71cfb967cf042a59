"""Transitions as points that are near each other if they are alike."""

from dataclasses import replace
from typing import Any

import numpy as np

from sr_agents.agents.policy import Blueprint
from sr_agents.common.arrays import in_chunks
from sr_agents.networks.encoders import Whitener
from sr_agents.tasks.task import RewardTask

#: Wider observations are compared through a random projection, which keeps equal ones equal.
_MOST_ENTRIES = 64


class Points:
    def __init__(self, blueprint: Blueprint, states: np.ndarray) -> None:
        """`states` set the units."""
        self.blueprint, self.whitener = blueprint, Whitener(blueprint.observations)
        self.whitener.fit(states)
        width, self._projection = self.whitener.width, None
        if width > _MOST_ENTRIES:
            self._projection = np.random.default_rng(0).normal(0, _MOST_ENTRIES**-0.5, (width, _MOST_ENTRIES))

    def of_states(self, states: np.ndarray) -> np.ndarray:
        def of_chunk(chunk: np.ndarray) -> np.ndarray:
            whitened = self.whitener.of_array(chunk)
            return whitened if self._projection is None else whitened @ self._projection

        return in_chunks(of_chunk, states, 2**22 // self.whitener.width)

    def __call__(self, task: RewardTask) -> np.ndarray:
        """For transitions, or mere arrivals."""
        columns = [self.of_states(end) for end in (task.previous, task.observations) if end is not None]
        columns += [] if task.actions is None else [self.blueprint.actions.encode(task.actions)]
        columns += [] if task.terminated is None else [10.0 * task.terminated]
        return np.column_stack(columns).astype(np.float32)


class EstimatedReward:
    """Extremely randomised trees (Geurts et al. 2006) on labelled samples. They give each sample its own label."""

    def __init__(self, labels: RewardTask, points: Points) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

        self._points = points
        self._unused: dict[str, Any] = dict.fromkeys(name for name, part in vars(labels).items() if part is None)
        self._trees = ExtraTreesRegressor(8, random_state=0).fit(points(labels), labels.rewards)

    def __call__(self, transitions: RewardTask) -> np.ndarray:
        return self._trees.predict(self._points(replace(transitions, **self._unused)))
