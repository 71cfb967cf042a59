"""How `SF` acts: greedily for the training reward or a goal, and by GPI for a new reward."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.sf_features import Features
from sr_agents.agents.sf_generalist import Generalist, best_actions, evaluate, rewards_of
from sr_agents.agents.sf_networks import Specialist
from sr_agents.agents.sf_settings import SFSettings
from sr_agents.networks import Actor
from sr_agents.tasks import RewardTask


@dataclass(frozen=True)
class SFPlan:
    """The reward is `φ·weights` plus `pay` at each of `goals`. A row is for all observations, or for one each."""

    #: (1, size)
    weights: Tensor
    #: (rows, k, d) and (k,)
    goals: Tensor
    pay: Tensor
    #: (rows, policies, size + 1): the tasks whose policies GPI compares.
    tasks: Tensor
    #: (rows, rank, policies): each one's factor for the value of this reward.
    factors: Tensor
    concerns: list[str] = field(default_factory=list)


class SFPolicy(Policy[SFPlan | RewardTask]):
    """The plan for the training reward, which has a network of its own, is just the samples that it labels."""

    def __init__(self, blueprint: Blueprint, settings: SFSettings) -> None:
        super().__init__(blueprint)
        self.settings = settings
        self.features = Features(blueprint, settings)
        self.generalist = Generalist(self.features.encoder.width, self.features.size, blueprint.actions, settings)
        self.encoder = blueprint.encoder(settings)
        self.specialist = Specialist(self.encoder.width, blueprint.actions, settings)

    @property
    def transfer_gamma(self) -> float:
        # A greedy choice among Discrete actions is lost once one step changes the value by less than its error.
        gamma = self.settings.gamma
        return self.settings.transfer_gamma or (min(gamma, 0.95) if self.blueprint.actions.discrete else gamma)

    @torch.no_grad()
    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> SFPlan:
        places = self.features.of_goals(goals)
        tasks = self.features.goal_tasks(places)
        factors = self.generalist.of_tasks(tasks, rewards_of(tasks))
        weights = places.new_zeros(1, self.features.size)
        return SFPlan(weights, places[:, None], places.new_ones(1), tasks[:, None], factors[..., None])

    @torch.no_grad()
    def plan_reward(self, task: RewardTask, samples: RewardTask) -> SFPlan | RewardTask:
        if task is samples or _is_training_reward(task, samples):
            return samples
        # GPI compares the best policy for `φ·weights` with those that go to the best-paid states.
        features = self.features
        goals = features.best_paid(task, self.settings.n_policies - 1)
        weights, pay, explained = features.regress(task, samples, goals)
        tasks = torch.cat([features.reward_tasks(weights), features.goal_tasks(goals)])
        rewards = torch.cat(
            [features.decisive(weights).expand(len(tasks), -1), functional.pad(pay, (1, 0))[:, None]], 1
        )
        factors = self.generalist.of_tasks(tasks, rewards).T
        return SFPlan(weights, goals[None], pay, tasks[None], factors[None], features.concerns(task, explained))

    def concerns(self, plan: SFPlan | RewardTask) -> list[str]:
        return plan.concerns if isinstance(plan, SFPlan) else []

    def act(
        self, plan: SFPlan | RewardTask, observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        discrete = self.blueprint.actions.discrete
        with torch.inference_mode():
            if isinstance(plan, SFPlan):
                actions = self._improve(plan, self._states(observations))[0].numpy(force=True)
                actions = actions[:, 0] if discrete else actions
            else:
                actions = self.specialist(self.encoder(self.tensor(observations))).numpy(force=True)
        if rng is None or discrete:
            return actions
        return (actions + Actor.NOISE * rng.standard_normal(actions.shape, np.float32)).clip(-1, 1)

    def value(self, plan: SFPlan | RewardTask, observations: np.ndarray) -> np.ndarray:
        ahead = self.q_values(plan, observations).reshape(len(observations), -1).max(1)
        if isinstance(plan, SFPlan):
            weights, goals, pay, gamma = plan.weights, plan.goals, plan.pay, self.transfer_gamma
        else:
            places = self.features.best_paid(plan, self.settings.n_policies - 1)
            arrivals = RewardTask(plan.observations, plan.rewards, plan.weights)
            weights, pay, _ = self.features.regress(arrivals, plan, places)
            goals, gamma = places[None], self.settings.gamma
        phi = self.features.of_array(observations)
        at_goals = self.features.at_goals(phi[:, None, -self.settings.n_features :], goals)[:, 0]
        here = phi @ weights[0, self.features.constant :] + at_goals @ pay
        return here.numpy(force=True) + gamma * ahead

    def q_values(self, plan: SFPlan | RewardTask, observations: np.ndarray) -> np.ndarray:
        """(n, actions), or (n,) for the best continuous action."""
        discrete = self.blueprint.actions.discrete
        if not isinstance(plan, SFPlan):
            encoded = self.encoder(self.tensor(observations))
            values = self.specialist.critic(encoded, None if discrete else self.specialist(encoded))[..., 0]
            return (values * self.features.reward_scale).numpy(force=True)
        if discrete:
            values = _for_each_action(self._states(observations) @ plan.factors).amax(2)
        else:
            values = self._improve(plan, self._states(observations))[1]
        constant = (plan.weights - self.features.decisive(plan.weights)).sum()
        return (values + constant / (1 - self.transfer_gamma)).numpy(force=True)

    def successor_features(self, plan: SFPlan | RewardTask, observations: np.ndarray) -> np.ndarray:
        """(n, actions, d), or (n, d) for the best continuous action, under the policy that GPI picks there."""
        features, codec, states = self.features, self.blueprint.actions, self._states(observations)
        axes = torch.eye(features.size, features.size + 1, device=self.blueprint.device)
        if isinstance(plan, SFPlan):
            tasks = plan.tasks.expand(len(states), -1, -1)[torch.arange(len(states)), self._improve(plan, states)[2]]
        else:
            tasks = axes[:1]
        factors = self.generalist.of_tasks(tasks, axes[:, None]).permute(1, 2, 0)
        if codec.discrete:
            successors = _for_each_action(states @ factors)
        else:
            actions = self.tensor(self.act(plan, observations, np.empty(0), None))
            successors = evaluate(states @ factors, actions[..., None], codec)
        return features.in_user_units(successors).numpy(force=True)

    def _states(self, observations: np.ndarray) -> Tensor:
        return self.generalist.of_states(self.features.encoder(self.tensor(observations)))

    def _improve(self, plan: SFPlan, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """GPI (Barreto et al. 2017): the action that is best under any of the policies, its value, and that policy."""
        coefficients, codec = states @ plan.factors, self.blueprint.actions
        actions = best_actions(coefficients, codec)
        values, policies = evaluate(coefficients, actions, codec).max(1)
        return actions.take_along_dim(policies[:, None, None], 2)[..., 0], values, policies


def _for_each_action(coefficients: Tensor) -> Tensor:
    return coefficients[:, :1] + coefficients[:, 1:]


def _is_training_reward(task: RewardTask, samples: RewardTask) -> bool:
    if not (samples.rewards.any() and np.array_equal(task.observations, samples.observations)):
        return False
    return np.allclose(task.rewards, samples.rewards, rtol=1e-4, atol=1e-5 * np.abs(samples.rewards).max())
