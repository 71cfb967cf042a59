"""Assessing the current task's policies, and choosing between them."""

from typing import Any

import numpy as np

from sr_agents.agents.parts.active_task import ActiveTask
from sr_agents.agents.parts.assessment import LEAST_SUPPORT, Assessment, Assessor
from sr_agents.agents.parts.specialist import Specialist
from sr_agents.agents.policy import Policy
from sr_agents.data.dataset import Dataset


class Judge:
    """It keeps the model of the latest data for the next task."""

    def __init__(self, active: ActiveTask) -> None:
        self.active = active
        self._kept: Assessor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def assessor(self, data: Dataset, seed: int) -> Assessor:
        kept = self._kept
        if kept is None or kept.n_seen != data.n_seen or not np.shares_memory(kept.data.rows, data.rows):
            self._kept = kept = Assessor(data, self.active.policy.blueprint, seed)
        return kept

    def assess(
        self, assessor: Assessor, policy: Policy, plan: Any, gamma: float, has_episodes: bool = True
    ) -> Assessment:
        def act(states: np.ndarray, memory: np.ndarray) -> np.ndarray:
            actions = policy.act(plan, states, memory, None)
            if policy is self.active.policy:
                self.active.redirect_cut_off(actions, states, memory, None)
            return actions

        return assessor.assess(act, policy.memory_size, self.active.rewards(assessor.data), gamma, has_episodes)

    def decide(self, assessor: Assessor, specialist: Specialist, has_episodes: bool = True) -> None:
        """The specialist acts from now on, unless the data shows that the zero-shot policy is better."""
        plan, gamma = self.active.plan(None, assessor.data, True), specialist.settings.gamma
        zero_shot = self.assess(assessor, self.active.policy, plan, gamma, has_episodes)
        tuned = self.assess(assessor, specialist.policy, None, gamma, has_episodes)
        specialist.is_used = zero_shot.support < LEAST_SUPPORT or tuned.value >= zero_shot.value
        specialist.judged_at = specialist.n_updates
