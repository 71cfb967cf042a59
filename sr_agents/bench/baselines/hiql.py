"""Goal-conditioned behaviour cloning, and HIQL (Park et al. 2023) in its form whose subgoals are whole states.

Both reach goals only. Given a reward, they head for the sample state that pays most. The goal sampling and expectile
are OGBench's. The rest, such as training HIQL's three networks one after another, was tuned for minutes on a CPU.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.base import Agent
from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.policy import Blueprint
from sr_agents.bench.baselines.goal_policies import CloningSettings, GoalPolicy, HierarchicalPolicy, HIQLSettings, pair
from sr_agents.data.batches import Sampler, Transitions, mix_goals
from sr_agents.data.dataset import Dataset
from sr_agents.losses import advantage_weighted_loss, expectile_weights, gaussian_log_likelihood, value_loss
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.targets import TargetNetwork

_LOG_WEIGHT_CAP = math.log(100)
#: The value's goals are later states and the current state in these shares of rows, and else random.
_FUTURE_SHARE, _CURRENT_SHARE = 0.5, 0.2


class ActorBatch(NamedTuple):
    states: Tensor
    actions: Tensor
    goals: Tensor
    next_states: Tensor
    subgoals: Tensor


class CloningLearner(Learner):
    def __init__(self, policy: GoalPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self.descents["low_level"] = Descent(policy.low_level.parameters())

    @property
    def phases(self) -> list[Phase]:
        return [Phase("low_level", 1.0, self.sample_actions, self.update_low_level)]

    def default_budget(self, data: Dataset) -> int:
        return 20_000

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        self.policy.whitener.fit(data.states)

    def sample_actions(self, sampler: Sampler) -> ActorBatch:
        """Goals are drawn uniformly from the rest of the episode."""
        index = sampler.indices(self.settings.batch_size)
        to_goal = sampler.steps_to_goals(index)
        to_subgoal = to_goal.clamp(max=getattr(self.settings, "subgoal_steps", 1))
        later = (self.policy.whitener(sampler.observations_after(index, steps)) for steps in (to_goal, 1, to_subgoal))
        return ActorBatch(self.policy.whitener(sampler.observations(index)), sampler.actions(index), *later)

    def update_low_level(self, batch: ActorBatch) -> Metrics:
        log_likelihood = self.policy.low_level.log_likelihood(pair(batch.states, batch.goals), batch.actions)
        return {"low_level_loss": self.descents["low_level"].step(-log_likelihood.mean())}


class HIQLLearner(CloningLearner):
    """The critic learns `γ^steps`. That is `1 + (1 - γ) V` for the usual `V`, whose reward is -1 until the goal."""

    policy: HierarchicalPolicy

    def __init__(self, policy: HierarchicalPolicy) -> None:
        super().__init__(policy)
        self.descents["high_level"] = Descent(policy.high_level.parameters())
        self.descents["value"] = Descent(policy.critic.parameters())
        self.modules["target"] = self.target = TargetNetwork(policy.critic)

    @property
    def phases(self) -> list[Phase]:
        low = self.settings.low_level_share
        return [
            Phase("value", 0.55 * (1 - low), self.sample_values, self.update_value),
            Phase("high_level", 0.45 * (1 - low), self.sample_actions, self.update_high_level),
            Phase("low_level", low, self.sample_actions, self.update_low_level),
        ]

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        super().fit(data, rng)
        before, after = map(self.policy.whitener.of_array, data.ends(rng.integers(len(data), size=10_000)))
        pace = np.abs(after - before).mean(0)
        pace[pace == 0] = 1
        self.policy.stride.copy_(torch.from_numpy(pace * self.settings.subgoal_steps / 2))

    def sample_values(self, sampler: Sampler) -> tuple[Transitions, Tensor]:
        """Transitions and their goals. None runs past a goal that was drawn from its own future."""
        settings, index = self.settings, sampler.indices(self.settings.batch_size)
        to_goal = sampler.steps_to_goals(
            first := index[: math.ceil(_FUTURE_SHARE * len(index))], 1 / (1 - settings.gamma)
        )
        until = functional.pad(to_goal, (0, len(index) - len(first)), value=settings.n_steps)
        batch = sampler.transitions(index, settings.gamma, settings.n_steps, until)
        return batch, mix_goals(sampler.observations_after(first, to_goal), batch.observations, _CURRENT_SHARE)

    def update_value(self, sampled: tuple[Transitions, Tensor]) -> Metrics:
        batch = sampled[0]
        states, later, goals = map(self.policy.whitener, (batch.observations, batch.next_observations, sampled[1]))
        with torch.no_grad():
            ahead = torch.where((later == goals).all(1), 1, self.target.network(pair(later, goals))[:, 0].clamp(0, 1))
            target = torch.where((states == goals).all(1), 1, self.settings.gamma**batch.steps * ahead)
        values = self.policy.critic(pair(states, goals)).T
        loss = value_loss(values, target, expectile_weights(target - values[0].detach(), self.settings.expectile))
        loss = self.descents["value"].step(loss)
        self.target.update(self.settings.tau)
        return {"value_loss": loss}

    def update_high_level(self, batch: ActorBatch) -> Metrics:
        proposed = self.policy.high_level(pair(batch.states, batch.goals))
        log_likelihood = gaussian_log_likelihood(proposed, self._offsets(batch))
        advantage = self._steps_gained(batch.states, batch.subgoals, batch.goals)
        return self._regress("high_level", log_likelihood, advantage)

    def update_low_level(self, batch: ActorBatch) -> Metrics:
        inputs = torch.cat([batch.states, self._offsets(batch)], 1)
        log_likelihood = self.policy.low_level.log_likelihood(inputs, batch.actions)
        advantage = self._steps_gained(batch.states, batch.next_states, batch.subgoals)
        return self._regress("low_level", log_likelihood, advantage)

    def _regress(self, level: str, log_likelihood: Tensor, advantage: Tensor) -> Metrics:
        loss = advantage_weighted_loss(log_likelihood, advantage, self.settings.temperature, _LOG_WEIGHT_CAP)
        return {f"{level}_loss": self.descents[level].step(loss)}

    def _offsets(self, batch: ActorBatch) -> Tensor:
        return (batch.subgoals - batch.states) / self.policy.stride

    @torch.no_grad()
    def _steps_gained(self, before: Tensor, after: Tensor, goals: Tensor) -> Tensor:
        values = self.policy.critic(pair(torch.cat([before, after]), goals.repeat(2, 1))).view(2, -1)
        return (values[1] - values[0]) / (1 - self.settings.gamma)


class GCBC(Agent):
    settings_class = CloningSettings

    def _build(self, blueprint: Blueprint) -> tuple[GoalPolicy, Learner]:
        policy = GoalPolicy(blueprint, self.settings).to(blueprint.device)
        return policy, CloningLearner(policy)


class HIQL(Agent):
    settings_class = HIQLSettings
    policy: HierarchicalPolicy

    def _build(self, blueprint: Blueprint) -> tuple[GoalPolicy, Learner]:
        policy = HierarchicalPolicy(blueprint, self.settings).to(blueprint.device)
        return policy, HIQLLearner(policy)

    def _rate_at(self, progress_remaining: float) -> float:
        return super()._rate_at(self.learner.left_of_phase(progress_remaining))  # the schedule runs once in each phase

    def subgoal(self, observation: np.ndarray) -> np.ndarray:
        """The high level's proposal, for observations that are vectors."""
        return self._query(self.policy.subgoal, observation)
