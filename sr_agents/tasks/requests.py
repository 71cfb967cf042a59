"""From the arguments of `set_task` to a task."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sr_agents.common.arrays import in_chunks
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.goals import GoalSpace, whole_space
from sr_agents.tasks.rewards import stands_out
from sr_agents.tasks.task import MAX_SAMPLES, GoalTask, PartialGoal, RewardTask, Task, most_samples


@dataclass(frozen=True)
class TaskRequest:
    """A task, or the function that makes one. The function is kept in memory to label the samples of later training."""

    task: Task | None = None
    label: Callable[[RewardTask], RewardTask] | None = None
    #: Whether it has yet to be held against the training data, as one that was set before training has.
    needs_check: bool = False
    #: The goal space of a partial goal, if it is not the model's own.
    space: GoalSpace | None = None

    @classmethod
    def of(
        cls,
        codec: ObservationCodec,
        own_space: GoalSpace | None,
        goal: Any,
        reward: Any,
        transition_reward: Any,
        observations: Any,
        rewards: Any,
        achieved_goal: Any,
        tolerance: Any,
    ) -> Self:
        if (observations is None) != (rewards is None):
            raise ValueError("observations and rewards go together; give both.")
        forms = {"goal": goal, "reward": reward, "transition_reward": transition_reward, "observations": observations}
        given = [name for name, value in forms.items() if value is not None]
        if len(given) > 1:
            raise ValueError(f"A task has one form, but {' and '.join(given)} were given; keep one.")
        is_partial = achieved_goal is not None or tolerance is not None
        if is_partial and goal is None:
            raise ValueError("achieved_goal and tolerance describe a goal; give goal= too.")
        if goal is not None and (is_partial or own_space):
            space = (own_space or whole_space(codec)) if achieved_goal is None else GoalSpace(codec, achieved_goal)
            other = None if space == own_space else space
            return cls(PartialGoal.of(goal, space, tolerance), needs_check=True, space=other)
        if goal is not None:
            return cls(GoalTask.of(goal, codec), needs_check=True)
        if observations is not None:
            return cls(RewardTask.of(observations, rewards, codec), needs_check=True)
        if not given:
            return cls()
        if not callable(forms[given[0]]):
            raise ValueError(f"{given[0]} must be a function; for labelled samples, use observations= and rewards=.")
        labelling = RewardTask.labelled_by if reward is not None else RewardTask.labelled_by_transition
        return cls(label=partial(labelling, reward=forms[given[0]], codec=codec), needs_check=True)

    @property
    def is_given(self) -> bool:
        """False for the rewards seen in training."""
        return self.task is not None or self.label is not None

    def for_new_samples(self) -> Self:
        return replace(self, task=None, needs_check=True) if self.label else self

    def labelled(self, samples: RewardTask, data: Dataset) -> Self:
        """With the function's labels. If the samples are only a part of `data`, it is searched for what they missed."""
        if not self.label or self.task is not None:
            return self
        task = self.label(samples)
        if len(data) > len(task.rewards) and (np.ptp(task.rewards) == 0 or len(task.rewards) >= most_samples(data)):
            task = self._with_missed_rewards(task, data)
        return replace(self, task=task)

    def checked(self, data: Dataset) -> Self:
        """Refuse a reward that is zero everywhere, and warn of one that is constant."""
        if isinstance(self.task, RewardTask) and np.ptp(self.task.rewards) == 0:
            self._object_to_constant(self.task, data)
        return replace(self, needs_check=False)

    def _object_to_constant(self, task: RewardTask, data: Dataset) -> None:
        if not task.rewards.any():
            search = " To search all the data, call load_replay_buffer first." if self.label and not len(data) else ""
            raise ValueError(
                f"The reward is zero on all {len(task.rewards):,} sample states, so it says nothing about where to go; "
                f"widen it, use goal=, or give the states that pay with observations= and rewards=.{search}"
            )
        if self.label and not (len(data) and data.terminated.any()):
            message = (
                "The reward is the same in every sample state, so unless episodes terminate, any behaviour is best."
            )
            warnings.warn(message, stacklevel=5)

    def _with_missed_rewards(self, task: RewardTask, data: Dataset) -> RewardTask:
        label, transitions = self.label, task.previous is not None
        assert label is not None
        size = min(most_samples(data), MAX_SAMPLES // 4)
        rewards = in_chunks(
            lambda rows: label(RewardTask.at(data, rows, transitions)).rewards, np.arange(len(data)), size
        )
        missed = np.flatnonzero(stands_out(rewards, task.rewards))[: most_samples(data)]
        return task.joined(label(RewardTask.at(data, missed, transitions))) if len(missed) else task
