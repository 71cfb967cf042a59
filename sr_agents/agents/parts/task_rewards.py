"""What a task of any form pays on any transitions, for whatever trains on it or judges it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from sr_agents.agents.parts.points import EstimatedReward, Points
from sr_agents.agents.parts.support import Support
from sr_agents.agents.policy import Policy
from sr_agents.common.arrays import in_chunks
from sr_agents.data.dataset import Dataset
from sr_agents.data.goals import tolerance_for
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.tasks.requests import TaskRequest
from sr_agents.tasks.task import GoalTask, PartialGoal, RewardTask

_ROWS_AT_ONCE = 25_000


class TaskRewards:
    """A function is called, a goal pays 1 within its tolerance, and labels are extended by regression."""

    def __init__(self, request: TaskRequest, samples: RewardTask, policy: Policy) -> None:
        self.request, self.samples, self.policy = request, samples, policy

    def __call__(self, transitions: RewardTask) -> np.ndarray:
        if self.request.label:
            return self.request.label(transitions).rewards
        if isinstance(self.request.task, GoalTask | PartialGoal):
            goal, space, radius = self._goal
            return 1.0 * (goal.gaps(space(transitions.observations)) <= radius)
        return self._estimate(transitions)

    def of_rows(self, data: Dataset, index: np.ndarray) -> np.ndarray:
        if not self.request.is_given and data.rewards.any():
            return data.rewards[index].astype(float)
        return in_chunks(lambda rows: self(RewardTask.at(data, rows)), index, _ROWS_AT_ONCE)

    @cached_property
    def _goal(self) -> tuple[PartialGoal, Callable[[np.ndarray], np.ndarray], float]:
        goal, states = self.request.task, self.samples.observations
        space: Callable[[np.ndarray], np.ndarray] | None = self.request.space or self.policy.blueprint.goals
        if isinstance(goal, GoalTask):
            # A whole observation is reached where the agent itself sees no difference.
            embedding = getattr(self.policy, "embedding", None) if distinct_states(states) is None else None
            space = embedding or Points(self.policy.blueprint, states).of_states
            goal = PartialGoal(space(goal.goal), np.zeros(()))
        assert isinstance(goal, PartialGoal) and space is not None
        return goal, space, goal.radius_among(space(states))

    @cached_property
    def _estimate(self) -> EstimatedReward:
        labels, samples = self.request.task or self.samples, self.samples
        assert isinstance(labels, RewardTask)
        if labels.terminated is None and not labels.starts_with(samples):
            labels = Support(samples, self.policy.blueprint.observations).completed(labels)
            if np.ptp(labels.rewards) == 0:  # only the states that pay were given
                labels = self._with_unpaid_samples(labels)
        return EstimatedReward(labels, Points(self.policy.blueprint, samples.observations))

    def _with_unpaid_samples(self, paying: RewardTask) -> RewardTask:
        states, points = self.samples.observations, Points(self.policy.blueprint, self.samples.observations).of_states
        gaps = KDTree(points(paying.observations)).query(points(states))[0]
        rewards = paying.rewards[0] * (gaps <= max(tolerance_for(points(states)), gaps.min()))
        return replace(self.samples, rewards=rewards, previous=None, actions=None)
