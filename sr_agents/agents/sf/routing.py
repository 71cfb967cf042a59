"""Routing among existing policies by their successor features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.base import Agent
from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.policy import Blueprint, Policy, Rng
from sr_agents.agents.sf.features import Features
from sr_agents.agents.sf.rewards import FittedReward
from sr_agents.agents.sf.settings import SuccessorSettings
from sr_agents.data.batches import Sampler, Transitions, to_array
from sr_agents.data.dataset import Dataset
from sr_agents.losses import td_loss
from sr_agents.networks.critics import Critic
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.targets import StatisticsSchedule, TargetNetwork
from sr_agents.tasks.task import RewardTask


@dataclass
class RouterSettings(SuccessorSettings):
    #: SB3 models, or functions from one observation to an action. They are never changed.
    policies: Sequence[Any] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        is_list = isinstance(self.policies, list | tuple) and len(self.policies) > 0
        if not is_list or not all(hasattr(policy, "predict") or callable(policy) for policy in self.policies):
            raise ValueError("policies must be a list of SB3 models, or of functions from an observation to an action.")


class RouterPolicy(Policy[Tensor]):
    """A plan is the weights (rows, size) of the reward `φ·weights`."""

    def __init__(self, blueprint: Blueprint, settings: RouterSettings) -> None:
        super().__init__(blueprint)
        self.settings, self.features = settings, Features(blueprint, settings)
        self.n_policies = len(settings.policies)
        self.critic = Critic(
            self.features.encoder.width + self.n_policies,
            self.features.size,
            blueprint.actions,
            settings.net_arch,
            settings.activation,
        )

    def proposals(self, observations: np.ndarray) -> np.ndarray:
        """Each policy's action, (n, policies, ...), in the agents' units."""
        codec, batch = self.blueprint.actions, self.blueprint.observations.decode(observations)
        proposed = []
        for place, policy in enumerate(self.settings.policies):
            if hasattr(policy, "predict"):
                actions = policy.predict(batch, deterministic=True)[0]
            elif isinstance(batch, dict):
                actions = [policy(dict(zip(batch, row, strict=True))) for row in zip(*batch.values(), strict=True)]
            else:
                actions = [policy(row) for row in batch]
            proposed.append(codec.encode(codec.field.encode(actions, f"action of policies[{place}]")[0]))
        return np.stack(proposed, 1)

    def successors(self, critic: Any, encoded: Tensor, actions: Tensor) -> Tensor:
        """ψ (n, policies, size) of taking `actions` (n, policies, ...) and then following each policy."""
        which = torch.eye(self.n_policies, device=encoded.device).repeat(len(encoded), 1)
        inputs = torch.cat([encoded.repeat_interleave(self.n_policies, 0), which], 1)
        return critic(inputs, actions.flatten(0, 1)).view(len(encoded), self.n_policies, -1)

    @torch.no_grad()
    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> Tensor:
        # No given policy may ever hit the goal itself, so a state pays for how like the goal's its features are.
        places = self.features.of_goals(goals)
        return functional.pad(places / places.shape[1], (self.features.learned.start, 0))

    @torch.no_grad()
    def plan_reward(self, task: RewardTask, samples: RewardTask) -> Tensor:
        if task is samples:
            return self.features.reward_scale * torch.eye(1, self.features.size, device=self.blueprint.device)
        return FittedReward.of(self.features, task, samples, n_goals=0).weights

    @torch.no_grad()
    def appraise(self, plan: Tensor, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each policy's value (n, policies), and its action."""
        actions = self.proposals(observations)
        encoded = self.features.encoder(self.tensor(observations))
        successors = self.successors(self.critic, encoded, self.tensor(actions))
        values = (successors * self.features.decisive(plan)[:, None]).sum(2)
        return (values + self.features.constant_return(plan, self.settings.gamma)).numpy(force=True), actions

    def act(self, plan: Tensor, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        values, actions = self.appraise(plan, observations)
        return actions[np.arange(len(actions)), values.argmax(1)]

    def value(self, plan: Tensor, observations: np.ndarray) -> np.ndarray:
        here = (self.features.of_array(observations) * plan[:, self.features.constant :]).sum(1).numpy(force=True)
        return here + self.settings.gamma * self.appraise(plan, observations)[0].max(1)


class RouterLearner(Learner):
    train_freq = 4

    def __init__(self, policy: RouterPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self.modules["target"] = self.target = TargetNetwork(policy.critic)
        self.descents["successor"] = Descent(policy.parameters())
        self.schedule = StatisticsSchedule(policy.features.statistics())

    @property
    def phases(self) -> Sequence[Phase]:
        return [Phase("successor", 1, self.sample, self.update)]

    def default_budget(self, data: Dataset) -> int:
        return 4_000

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        with self.schedule.refitting(at_once=not self.target.n_updates):
            self.policy.features.fit(data)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        self.policy.features.note_kinds(data)

    def sample(self, sampler: Sampler) -> Transitions:
        return sampler.transitions(sampler.indices(self.settings.batch_size), self.settings.gamma)

    def update(self, batch: Transitions) -> Metrics:
        """`ψ_k(s, a) ← φ + γ ψ_k(s', π_k(s'))` for every policy `k`, whichever of them gathered the transition."""
        policy = self.policy
        here, there, phi, losses = policy.features.of_batch(batch)
        with torch.no_grad():
            arrivals = to_array(batch.next_observations, policy.blueprint.observations)
            following = policy.tensor(policy.proposals(arrivals))
            ahead = policy.successors(self.target.network, there, following)
            targets = phi[:, None] + batch.discounts[:, None, None] * ahead
        successors = policy.successors(policy.critic, here, batch.actions[:, None].expand_as(following))
        losses["successor_loss"] = td_loss(successors, targets)
        self.descents["successor"].step(torch.stack(list(losses.values())).sum(), self.settings.max_grad_norm)
        self.target.update(self.settings.tau, self.settings.target_update_interval)
        self.schedule.advance()
        return {name: loss.detach() for name, loss in losses.items()}


class Router(Agent):
    """Learns the successor features of each of `policies`, and lets the one best for the task act in each state.

        k(s) = argmax_k ψ_k(s, π_k(s))·w

    With exact ψ and `r = φ·w`, that is no worse than any one of them (Barreto et al. 2017).
    """

    settings_class = RouterSettings
    takes_transition_rewards = True
    policy: RouterPolicy

    def _build(self, blueprint: Blueprint) -> tuple[RouterPolicy, RouterLearner]:
        policy = RouterPolicy(blueprint, self.settings).to(blueprint.device)
        return policy, RouterLearner(policy)

    def policy_values(self, observation: Any) -> np.ndarray:
        """(..., policies): the discounted reward of following each policy from here. The highest one acts."""
        return self._query(lambda plan, observations: self.policy.appraise(plan, observations)[0], observation)
