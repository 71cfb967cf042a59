"""Plans that are made, and kept, one goal at a time."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.common.arrays import row_bytes
from sr_agents.tasks.task import RewardTask


class PlanPerGoal[Plan](Policy[list[Plan]]):
    """A policy whose goals each cost a solve. Its plans are lists: one entry for all rows, or one for each."""

    #: Past this many, the goals' plans are dropped.
    max_kept_goals = 1024

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._kept: dict[bytes, Plan] = {}

    @abstractmethod
    def plan_goal(self, goal: np.ndarray, samples: RewardTask) -> Plan:
        """`goal` is a batch of one."""

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> list[Plan]:
        if len(self._kept) > max(self.max_kept_goals, len(goals)):
            self._kept.clear()
        keys = row_bytes(goals).tolist()
        for row, key in enumerate(keys):
            if key not in self._kept:
                self._kept[key] = self.plan_goal(goals[row : row + 1], samples)
        return [self._kept[key] for key in keys]

    def forget_plans(self) -> None:
        self._kept.clear()


def by_plan[Plan](function: Callable[[Plan, np.ndarray], Any], plans: list[Plan], rows: np.ndarray) -> np.ndarray:
    """`function(plan, its rows)` for each distinct one of `plans`, in the order of `rows`."""
    groups: dict[int, list[int]] = {}
    for row, plan in enumerate(plans):
        groups.setdefault(id(plan), []).append(row)
    if len(groups) == 1:
        return function(plans[0], rows)
    results = np.concatenate([function(plans[group[0]], rows[group]) for group in groups.values()])
    return results[np.argsort(np.concatenate(list(groups.values())))]
