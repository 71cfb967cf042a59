"""The base of the agents that can get better at one task."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from sr_agents.agents.base import Agent
from sr_agents.common.limits import step_count
from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset
from sr_agents.data.episodes import Episodes
from sr_agents.networks.limits import MOST_UPDATES
from sr_agents.networks.threads import threads_for
from sr_agents.tasks.task import RewardTask


class TunableAgent(Agent):
    has_specialists = True
    policy: Any

    def finetune(self, n_updates: int | None = None, dataset: Dataset | None = None) -> Self:
        """Train an actor-critic for the current task on stored transitions, relabelled. Other tasks do not change.

        The transitions are `dataset`, or else the replay buffer, or else a loaded model's samples. The new policy
        acts unless `assess` finds the zero-shot one better. `value` and `q_values` stay the zero-shot policy's.
        """
        steps = None if n_updates is None else step_count("n_updates", n_updates)
        self._plan_for(None)  # which refuses a model with no training or no task
        data = self.replay_buffer if dataset is None else self._fitted(dataset)
        if not (has_episodes := len(data) > 0):
            data = _as_dataset((samples := self.trained_samples()).subset(np.flatnonzero(samples.weights)))
        reward = self._active.rewards(self.replay_buffer)
        if not np.ptp(reward.of_rows(data, np.arange(len(data)))) and not data.terminated.any():
            raise ValueError("The task pays the same on every transition of the data, so there is nothing to train on.")
        specialist = self._active.specialise(self.replay_buffer, self.settings, self.fit_seed)
        steps = specialist.default_budget(data) if steps is None else steps
        specialist.offline = True
        with threads_for(specialist.policy):
            if dataset is not None and not specialist.n_updates:
                specialist.policy.fit_limits(data, MOST_UPDATES, self.fit_seed)
            assessor = self._judge.assessor(data, self.fit_seed)
            model, both = assessor.model, data
            logged = model.logged if model.logged.rewards.any() else replace(model.logged, rewards=reward(model.logged))
            if walks := model.widened(specialist.policy.room, self.rng):
                both = _as_dataset(logged.joined(replace(walks, rewards=reward(walks))))
            specialist.fit(both, self.rng)
            sampler = Sampler(both, self.blueprint.actions, self.generator)
            for update in range(steps):
                specialist.step(sampler, 1 - update / steps)
            specialist.require_finite_losses()
            self._judge.decide(assessor, specialist, has_episodes)
        return self


def _as_dataset(made: RewardTask) -> Dataset:
    """Transitions that follow on from each other form episodes again."""
    assert made.previous is not None and made.actions is not None and made.terminated is not None
    columns = (made.previous, made.actions, made.rewards, made.observations, made.terminated)
    return Dataset(Episodes.of_transitions(*columns, made.terminated))
