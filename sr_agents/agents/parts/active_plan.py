"""The plan for an agent's current task, with what to do where the data shows no way to its goal."""

from collections.abc import Callable

import numpy as np

from sr_agents.agents.parts.support import Support, Verdict
from sr_agents.agents.policy import Policy
from sr_agents.tasks.task import GoalTask, RewardTask, Task


class ActivePlan:
    def __init__(self, policy: Policy, task: Task, samples: RewardTask, support: Callable[[], Support]) -> None:
        self._policy, self._samples = policy, samples
        self._verdict: Verdict | None = None
        if isinstance(task, GoalTask) and not policy.judges_goals:
            self._support = support()
            self._verdict = self._support.verdict(task.goal)
            task = GoalTask(self._verdict.goal)
            if self._verdict.stand_in is not None:
                self._second_best = policy.plan_goals(self._verdict.stand_in, samples)
        self.plan = policy.plan(task, samples)

    def concerns(self) -> list[str]:
        return [*self._policy.concerns(self.plan, self._samples), *(self._verdict.concerns if self._verdict else ())]

    def redirect_cut_off(
        self, actions: np.ndarray, observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> None:
        """Replace the `actions` of rows that cannot reach the goal by those that go as near as they can."""
        if self._verdict is None or self._verdict.cut_off is None:
            return
        if (rows := self._verdict.cut_off[self._support.regions_of(observations)]).any():
            actions[rows] = self._policy.act(self._second_best, observations[rows], memory[rows], rng)
