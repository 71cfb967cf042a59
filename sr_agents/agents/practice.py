"""`learn` after `set_task`: acting for the current task, and training its specialist."""

from copy import deepcopy
from typing import Any

import numpy as np

from sr_agents.agents.core import AgentCore
from sr_agents.agents.learner import Metrics
from sr_agents.agents.parts.exploration import rewards_matter
from sr_agents.agents.parts.specialist import Specialist
from sr_agents.agents.policy import Rng
from sr_agents.data.batches import Sampler

#: A specialist explores, and is first judged, after this many updates.
_LEAST_UPDATES = 1000


class Practice:
    def __init__(self, agent: AgentCore) -> None:
        self.agent = agent
        #: Whether the data shows anything of the task yet. Until then, the agent explores as it would with no task.
        self.is_possible = False
        self._specialist: Specialist | None = None
        self._zero_shot: tuple[Any, Any] | None = None

    def refresh(self) -> None:
        """There are new samples."""
        active, data = self.agent._active, self.agent.replay_buffer
        self._zero_shot, samples = None, active.trained_samples()
        self.is_possible = rewards_matter(active.rewards(data)(samples), data)
        self._specialist = None

    def act(self, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        active = self.agent._active
        if (specialist := active.specialist) and (specialist.is_used or specialist.n_updates >= _LEAST_UPDATES):
            return specialist.policy.act(None, observations, memory, rng)
        # A policy over cells takes its new ones at the update after a fit, and its plan must be over the same.
        if self._zero_shot is None or len({id(getattr(each, "cells", None)) for each in self._zero_shot}) > 1:
            # A plan that is fitted to hidden units only holds for the weights that it was made with.
            pair = (active.policy, active.plan(None, self.agent.replay_buffer, True))
            self._zero_shot = deepcopy(pair) if active.policy.needs_limits else pair
        policy, plan = self._zero_shot
        return policy.act(plan, observations, memory, rng)

    def update(self, sampler: Sampler) -> Metrics:
        agent = self.agent
        if not (self.is_possible and agent.has_specialists):
            return {}
        if self._specialist is None:
            self._specialist = agent._active.specialise(sampler.data, agent.settings, agent.fit_seed)
            self._specialist.offline = False
            self._specialist.fit(sampler.data, agent.rng)
        metrics = self._specialist.step(sampler, agent._current_progress_remaining)
        return {f"task_{name}": value for name, value in metrics.items()}

    def judge(self, is_last: bool) -> None:
        """Until the specialist takes over, it is judged as its updates double, and at the end of a call."""
        if specialist := self.agent._active.specialist:
            specialist.require_finite_losses()
            due = specialist.judged_at + _LEAST_UPDATES if is_last else 2 * specialist.judged_at
            if not specialist.is_used and specialist.n_updates >= max(due, _LEAST_UPDATES):
                judge = self.agent._judge
                judge.decide(judge.assessor(self.agent.replay_buffer, self.agent.fit_seed), specialist)
