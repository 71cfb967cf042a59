"""The task that an agent is set to, and the plans that are kept for it."""

import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from sr_agents.agents.parts.exporting import either
from sr_agents.agents.parts.specialist import Specialist
from sr_agents.agents.parts.support import Support, Verdict
from sr_agents.agents.parts.task_rewards import TaskRewards
from sr_agents.agents.policy import Policy, Rng
from sr_agents.common.arrays import RowIndex
from sr_agents.data.dataset import Dataset
from sr_agents.data.goals import GoalSpace
from sr_agents.tasks.concerns import CONFUSED, NARROW_LOGS
from sr_agents.tasks.partial_goals import as_reward
from sr_agents.tasks.requests import TaskRequest
from sr_agents.tasks.task import GoalTask, PartialGoal, RewardTask, Task, task_from_plain, task_to_plain


class ActiveTask:
    """Every method's `data` is the replay buffer, which is searched for a reward that the samples miss."""

    policy: Policy

    def __init__(self) -> None:
        self.request = TaskRequest()
        #: States that stand for the training data, with its rewards. None before training.
        self.samples: RewardTask | None = None
        self._support: Support | None = None
        #: One for each task that was fine-tuned or practised, and the one among them for the current task.
        self.specialists: list[Specialist] = []
        self.specialist: Specialist | None = None
        self._rewards: TaskRewards | None = None
        #: The task's plan, what the data says of its goal, and the plan for where that is out of reach.
        self._plans: tuple[Any, Verdict | None, Any] | None = None
        #: The latest `desired_goal`s as bytes, and their plan. They stay the same for a whole episode.
        self._goal_plan: tuple[bytes, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": None, "_goal_plan": None, "_rewards": None}  # a plan may hold functions

    @property
    def policies(self) -> list[Policy]:
        return [self.policy, *([self.specialist.policy] if self.specialist else [])]

    def rewards(self, data: Dataset) -> TaskRewards:
        samples = self.trained_samples()
        self.task(data)
        if self._rewards is None or self._rewards.request is not self.request or self._rewards.samples is not samples:
            self._rewards = TaskRewards(self.request, samples, self.policy)
        return self._rewards

    def specialise(self, data: Dataset, settings: Any, seed: int) -> Specialist:
        """The current task's specialist, which is made if there is none, ready to sample its rewards."""
        if self.specialist is None:
            self.specialist = Specialist.of(self.rewards(data), settings, seed)
            self.specialist.policy.limits = deepcopy(self.policy.limits)
            self.specialists.append(self.specialist)
        self.specialist.set_reward(self.rewards(data))
        return self.specialist

    def drop_specialists(self, only_current: bool = False) -> None:
        self.specialists = [each for each in self.specialists if only_current and each is not self.specialist]
        self.specialist = None

    def acting(self, goals: np.ndarray | None, data: Dataset, is_training: bool) -> tuple[Any, Any]:
        """The policy that acts for each row's goal or else for the task, and its plan."""
        if goals is None and self.specialist is not None and self.specialist.is_used:
            return self.specialist.policy, None
        return self.policy, self.plan(goals, data, is_training)

    def forget_plans(self) -> None:
        self._plans = self._goal_plan = None
        self.policy.forget_plans()

    def restart(self, samples: RewardTask | None, request: TaskRequest) -> None:
        self.samples, self.request, self._support = samples, request, None
        self.forget_plans()

    def resample(self, samples: RewardTask) -> None:
        """Training has brought new samples."""
        task, old = self.request.task, self.samples
        labels = task if isinstance(task, RewardTask) and not self.request.label else None
        if (
            labels
            and old
            and labels.starts_with(old)
            and RowIndex(labels.observations).find(samples.observations).min() < 0
        ):
            warnings.warn(
                "A checkpoint holds a reward function's labels and not the function, so the states that training has "
                "since reached have none; call set_task with it again.",
                stacklevel=2,
            )
        self.restart(samples, self.request.for_new_samples())

    def prepare(self, data: Dataset) -> None:
        """Do now what the first `predict` would have to: make the plan, and load what acting compiles."""
        samples, policy = self.samples, self.policy
        has_task = self.can_plan(None, data)
        if samples is not None and (has_task or policy.memory_size):
            plan = self.plan(None, data, False) if has_task else policy.plan_goals(samples.observations[:1], samples)
            for rows in (samples.observations[:1], samples.observations[:8]) if policy.memory_size else ():
                policy.act(plan, rows, np.zeros((len(rows), policy.memory_size)), None)

    def trained_samples(self) -> RewardTask:
        if self.samples is None:
            raise ValueError("The model is not trained; call learn or learn_offline first, or load a checkpoint.")
        return self.samples

    def task(self, data: Dataset) -> Task | None:
        if self.samples is not None:
            self.request = self.request.labelled(self.samples, data)
        return self.request.task

    def to_plain(self, data: Dataset) -> dict[str, Any]:
        """A goal in a space that is not the model's own becomes the samples' labels."""
        task, space = self.task(data), self.request.space
        if isinstance(task, PartialGoal) and space is not None:
            task = self.samples and as_reward(task, space, self.samples)[0]
        specialists = [each.to_plain() | {"is_current": each is self.specialist} for each in self.specialists]
        return {"samples": task_to_plain(self.samples), "current": task_to_plain(task), "specialists": specialists}

    def load_plain(self, plain: dict[str, Any], settings: Any) -> None:
        self.restart(task_from_plain(plain["samples"]), TaskRequest(task_from_plain(plain["current"])))
        self.drop_specialists()
        for each in plain.get("specialists", ()):
            self.specialists.append(Specialist.from_plain(each, self.policy.blueprint, settings))
            if each["is_current"]:
                self.specialist = self.specialists[-1]

    def adopt(self, request: TaskRequest, data: Dataset) -> None:
        """Check `request` and plan for it, if there are samples to do so with. A refusal leaves the previous task."""
        plans, is_new = None, request is not self.request
        if self.samples is not None:
            request = request.labelled(self.samples, data).checked(data)
            if request.task is not None:
                plan, verdict, _ = plans = self._plans_for(request, self.samples)
                if self.policy.limits and self.policy.limits.is_narrow:
                    warnings.warn(NARROW_LOGS, stacklevel=3)
                for concern in (*self.policy.concerns(plan, self.samples), *(verdict.concerns if verdict else ())):
                    warnings.warn(concern, stacklevel=3)
        if is_new:
            self.specialist = next((each for each in self.specialists if each.serves(request)), None)
        self.request, self._plans = request, plans

    def can_plan(self, goals: np.ndarray | None, data: Dataset) -> bool:
        samples = self.samples
        return samples is not None and (goals is not None or self.task(data) is not None or bool(samples.rewards.any()))

    def plan(self, goals: np.ndarray | None, data: Dataset, is_training: bool) -> Any:
        """The plan for each row's goal, or else for the task."""
        samples = self.trained_samples()
        if goals is not None:
            key = goals.tobytes()
            if self._goal_plan is None or self._goal_plan[0] != key:
                self._goal_plan = (key, self.policy.plan_desired(goals.copy(), samples))
            return self._goal_plan[1]
        if self.request.needs_check and not is_training:  # during training, the data may yet come to cover it
            self.adopt(self.request, data)
        if self._plans is None:
            if not self.can_plan(None, data):
                raise ValueError("The training data had no rewards, so there is no task yet; call set_task first.")
            self._plans = self._plans_for(self.request, samples)
        return self._plans[0]

    def redirect_cut_off(self, actions: np.ndarray, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> None:
        """Replace the `actions` of rows that cannot reach the task's goal by those that go as near as they can."""
        _, verdict, second_best = self._plans or (None, None, None)
        if self._support and verdict and verdict.cut_off is not None:
            rows = verdict.cut_off[self._support.regions_of(observations)]
            if rows.any():
                actions[rows] = self.policy.act(second_best, observations[rows], memory[rows], rng)

    def with_redirect(self, acting: nn.Module) -> nn.Module:
        """The module `acting`, followed by what `redirect_cut_off` does."""
        _, verdict, second_best = self._plans or (None, None, None)
        if self._support and verdict and verdict.cut_off is not None:
            return either(self._support.as_module(verdict.cut_off), self.policy.as_module(second_best), acting)
        return acting

    def _plan_partial_goal(
        self, goal: PartialGoal, other: GoalSpace | None, samples: RewardTask
    ) -> tuple[Any, Verdict]:
        policy, space = self.policy, other or self.policy.blueprint.goals
        assert space is not None
        task, concerns = as_reward(goal, space, samples)
        if policy.confuses(space(samples.observations), samples):
            concerns.append(CONFUSED)
        if policy.knows_goal_space and other is None:
            return policy.plan_desired(goal.point, samples), Verdict(goal.point, concerns)
        return policy.plan(task, samples), Verdict(goal.point, concerns)

    def _plans_for(self, request: TaskRequest, samples: RewardTask) -> tuple[Any, Verdict | None, Any]:
        task = request.task or samples
        if isinstance(task, PartialGoal):
            return *self._plan_partial_goal(task, request.space, samples), None
        if task.starts_with(samples) if isinstance(task, RewardTask) else self.policy.judges_goals:
            return self.policy.plan(task, samples), None, None
        if isinstance(task, RewardTask) and (task.actions is not None or task.terminated is not None):
            # A function labelled these before the model was saved, and they are all that it is known on.
            return self.policy.plan(task, replace(task, rewards=0 * task.rewards)), None, None
        self._support = self._support or Support(samples, self.policy.blueprint.observations)
        if isinstance(task, RewardTask):
            is_table = self.policy.judges_goals and self._support.is_finite  # where no label already means 0
            return self.policy.plan(task if is_table else self._support.completed(task), samples), None, None
        verdict = self._support.verdict(task.goal)
        second_best = None if verdict.stand_in is None else self.policy.plan_goals(verdict.stand_in, samples)
        return self.policy.plan(GoalTask(verdict.goal), samples), verdict, second_best
