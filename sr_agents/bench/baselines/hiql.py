"""Goal-conditioned behaviour cloning, and HIQL (Park et al. 2023) in its form whose subgoals are whole states.

Both reach goals only. Given a reward, they head for the sample state that pays most. The sizes, learning rate and
multi-step targets suit minutes on a CPU; the goal sampling, expectile and temperatures are OGBench's.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sr_agents.agents.base import Agent
from sr_agents.agents.learner import Descent, Learner, Metrics, Phase
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.sf.updates import Target
from sr_agents.bench.baselines.goal_policies import CloningSettings, GoalPolicy, HierarchicalPolicy, HIQLSettings, pair
from sr_agents.data.dataset import Dataset
from sr_agents.data.sampling import Sampler
from sr_agents.losses import advantage_weighted_loss, expectile_weights, value_loss

_LOG_WEIGHT_CAP = float(np.log(100))
_SAME_STATE_SHARE, _RANDOM_STATE_SHARE = 0.2, 0.3


class ValueBatch(NamedTuple):
    states: Tensor
    later: Tensor
    goals: Tensor
    #: The steps from `states` to `later`, and whether `later` is the goal.
    steps: Tensor
    arrived: Tensor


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
        return [Phase("low_level", 1.0, self.sample_actions, self.update_actors)]

    def default_budget(self, data: Dataset) -> int:
        return 20_000

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        self.policy.whitener.fit(data.states)

    def state_after(self, sampler: Sampler, index: Tensor, steps: Tensor | int) -> Tensor:
        return self.policy.whitener(sampler.next_observations(sampler.ahead(index, steps)))

    def sample_actions(self, sampler: Sampler) -> ActorBatch:
        """Goals are drawn uniformly from the rest of the episode."""
        index = sampler.indices(self.settings.batch_size)
        to_goal = 1 + (sampler.uniform(len(index)) * sampler.steps_left(index)).long()
        to_subgoal = to_goal.clamp(max=getattr(self.settings, "subgoal_steps", 1))
        later = (self.state_after(sampler, index, steps) for steps in (to_goal, 1, to_subgoal))
        return ActorBatch(self.policy.whitener(sampler.observations(index)), sampler.actions(index), *later)

    def update_actors(self, batch: ActorBatch) -> Metrics:
        log_likelihood = self.policy.low_level.log_likelihood(pair(batch.states, batch.goals), batch.actions)
        return {"low_level_loss": self.descents["low_level"].step(-log_likelihood.mean())}


class HIQLLearner(CloningLearner):
    """The critic learns `γ^steps`. That is `1 + (1 - γ) V` for the usual `V`, whose reward is -1 until the goal."""

    policy: HierarchicalPolicy

    def __init__(self, policy: HierarchicalPolicy) -> None:
        super().__init__(policy)
        self.descents["high_level"] = Descent(policy.high_level.parameters())
        self.descents["value"] = Descent(policy.critic.parameters())
        self.modules["target"] = self.target = Target(policy.critic)

    @property
    def phases(self) -> list[Phase]:
        return [
            Phase("all", 1.0, lambda sampler: (self.sample_values(sampler), self.sample_actions(sampler)), self.update)
        ]

    def update(self, batches: tuple[ValueBatch, ActorBatch]) -> Metrics:
        return {**self.update_value(batches[0]), **self.update_actors(batches[1])}

    def sample_values(self, sampler: Sampler) -> ValueBatch:
        settings, n = self.settings, self.settings.batch_size
        index, kind = sampler.indices(n), sampler.uniform(n)
        is_same, is_random, left = kind < _SAME_STATE_SHARE, kind > 1 - _RANDOM_STATE_SHARE, sampler.steps_left(index)
        to_goal = sampler.geometric(n, 1 / (1 - settings.gamma)).minimum(left)
        steps = torch.where(is_random, left, to_goal).clamp(max=settings.n_steps)
        states, later = self.policy.whitener(sampler.observations(index)), self.state_after(sampler, index, steps)
        goals = self.state_after(sampler, torch.where(is_random, sampler.indices(n), index), to_goal)
        goals = torch.where(is_same[:, None], states, goals)
        at_goal = (states == goals).all(1)
        return ValueBatch(states, later, goals, steps * ~at_goal, at_goal | (later == goals).all(1))

    def update_value(self, batch: ValueBatch) -> Metrics:
        with torch.no_grad():
            ahead = self.target.network(pair(batch.later, batch.goals))[:, 0].clamp(0, 1)
            target = self.settings.gamma**batch.steps * torch.where(batch.arrived, 1, ahead)
        values = self.policy.critic(pair(batch.states, batch.goals)).T
        loss = value_loss(values, target, expectile_weights(target - values[0].detach(), self.settings.expectile))
        loss = self.descents["value"].step(loss)
        self.target.follow(self.settings.tau, 1)
        return {"value_loss": loss}

    def update_actors(self, batch: ActorBatch) -> Metrics:
        policy, (states, actions, goals, next_states, subgoals) = self.policy, batch
        to_subgoal, to_goal = pair(states, subgoals), pair(states, goals)
        with torch.no_grad():
            inputs = torch.cat([to_subgoal, to_goal, pair(next_states, subgoals), pair(subgoals, goals)])
            before, after = policy.critic(inputs).view(2, 2, -1) / (1 - self.settings.gamma)
        log_likelihoods = {
            "low_level": policy.low_level.log_likelihood(to_subgoal, actions),
            "high_level": -0.5 * (states + policy.high_level(to_goal) - subgoals).square().sum(1),
        }
        return {
            f"{name}_loss": self.descents[name].step(
                advantage_weighted_loss(log_likelihood, advantage, self.settings.temperature, _LOG_WEIGHT_CAP)
            )
            for (name, log_likelihood), advantage in zip(log_likelihoods.items(), after - before, strict=True)
        }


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

    def subgoal(self, observation: np.ndarray) -> np.ndarray:
        """The high level's proposal, for observations that are vectors."""
        return self._query(self.policy.subgoal, observation)
