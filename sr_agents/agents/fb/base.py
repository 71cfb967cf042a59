"""What `FB` and `FBPiSwitch` share as agents."""

from typing import Any

import numpy as np

from sr_agents.agents.base import Agent
from sr_agents.agents.exploration import Explorer
from sr_agents.agents.fb.cell_policy import CellPolicy
from sr_agents.agents.fb.policy import LatentPolicy
from sr_agents.agents.loop import phase_at
from sr_agents.data.collector import Collector

_STEPS_BETWEEN_PLANS = 500
#: Annealing stops at this share of the learning rate.
_LEAST_RATE = 0.03


class LatentExplorer(Explorer):
    """Plans again at intervals, because the same reward has another `z` once `B` has trained on."""

    _n_steps = 0

    def observe(self, collector: Collector) -> None:
        self._n_steps += len(collector.starts)
        if self._n_steps >= _STEPS_BETWEEN_PLANS:
            self._plan, self._n_steps = None, 0

    def _follow_policy(self, collector: Collector) -> np.ndarray:
        if getattr(self._plan, "cells", None) is not getattr(self.policy, "cells", None):
            self._plan = None
        return super()._follow_policy(collector)


class LatentAgent(Agent):
    explorer_class = LatentExplorer
    policy: LatentPolicy | CellPolicy

    def features(self, observation: Any) -> np.ndarray:
        """`B` of one observation or a batch."""
        observations, _, single = self._encode(observation)
        features = self.policy.features(observations)
        return features[0] if single else features

    def projected_reward(self, observation: Any) -> np.ndarray:
        """The current task's reward for arriving in `observation`, as nearly as `B` can express it."""
        return self._query(self.policy.projected_reward, observation)

    def _setup_lr_schedule(self) -> None:
        super()._setup_lr_schedule()
        if not callable(self.settings.learning_rate) and self.settings.annealing:
            self.lr_schedule = self._annealed_rate

    def _annealed_rate(self, progress_remaining: float) -> float:
        left = phase_at(self.learner.phases, 1 - progress_remaining)[1] if self.learner.offline else progress_remaining
        return self.settings.learning_rate * min(max(left / self.settings.annealing, _LEAST_RATE), 1.0)
