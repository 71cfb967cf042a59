"""FB π-Switch's two stages with the paper's own losses and sampling (Stojanovic and Proutiere 2026).

The rows of a batch are independent. So each mixture gives fixed rows to each of its parts, and another row's state
serves as a random state, whose `B` is then already known.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sr_agents import losses
from sr_agents.agents.fb.learner import AVERAGING_RATE
from sr_agents.agents.fb.networks import on_sphere
from sr_agents.agents.fb.switch_learner import TwoStageLearner
from sr_agents.agents.learner import Metrics
from sr_agents.data.batches import Sampler, mix_goals
from sr_agents.data.dataset import Dataset

#: A target state or goal is a future state in this share of rows, the current state in that share, and else random.
FUTURE_SHARE, CURRENT_SHARE = 0.5, 0.2


class PaperBatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    terminated: Tensor
    #: For the first half of the rows, a geometrically distant future state: their target state `g`.
    futures: Tensor
    #: For the first quarter, a uniformly drawn future state: their low level's goal.
    goals: Tensor
    #: Standard normal, (n, d).
    noise: Tensor


class PaperLearner(TwoStageLearner):
    log_weight_cap = 5.0

    def budget_of_both_stages(self, data: Dataset) -> int:
        return 1_500_000

    def steps_for(self, data: Dataset, rng: np.random.Generator) -> int:
        return 1

    def sample_steps(self, sampler: Sampler) -> Any:
        self.fit_whitener()
        index = sampler.indices(n := self.settings.batch_size)
        return PaperBatch(
            sampler.observations(index),
            sampler.actions(index),
            sampler.next_observations(index),
            sampler.terminated(index),
            sampler.goals(index[: int(FUTURE_SHARE * n)], 1 / (1 - self.settings.gamma)),
            sampler.goals(index[: int(FUTURE_SHARE * (n // 2))]),
            sampler.normal(n, self.policy.d),
        )

    def update_stage_1(self, batch: PaperBatch) -> Metrics:
        policy, settings, n = self.policy, self.settings, len(batch.actions)
        gamma, ends = settings.gamma, batch.terminated
        states, next_states = policy.encoder(batch.observations), policy.encoder(batch.next_observations)
        features, futures = policy.backward_map(torch.cat([states, policy.encoder(batch.futures)])).split(n)

        with torch.no_grad():
            policy.track_covariance(features.nan_to_num(0.0, 0.0, 0.0), AVERAGING_RATE)
            # z is Gaussian in the even rows, and B of a random state in the odd ones.
            latents = features.roll(2, 0)
            latents[::2] = on_sphere(batch.noise[::2], policy.d)
            # The low level's z is B of a goal in the first half, and Gaussian in the second.
            goals = mix_goals(policy.backward_map(policy.encoder(batch.goals)), features[: n // 2], CURRENT_SHARE)
            actor_latents = torch.cat([goals, on_sphere(batch.noise[1::2], policy.d), latents[: n % 2]])
            targets = mix_goals(batch.futures, batch.observations, CURRENT_SHARE)
            hits = _same(targets, batch.observations) + gamma * ends * _same(targets, batch.next_observations)
            target = gamma * ~ends[:, None] * self.target.network(next_states, latents, policy.shortcut).mean(0)
            final = policy.backward_map(next_states) @ policy.precision if policy.terminates else None

        def next_values(latents: Tensor) -> Tensor:
            forward = policy.forward_of(next_states, latents)
            # After a termination, only the reward of the state itself is left.
            return ((forward if final is None else torch.where(ends[:, None], final, forward)) * latents).sum(1)

        forward = policy.forward_map(states, latents, policy.shortcut)
        with torch.no_grad():
            rewards = (features @ policy.precision * latents).sum(1)
            values = (forward.mean(0) * latents).sum(1)
            returns = rewards + gamma * next_values(latents)
            weights = losses.expectile_weights(returns - values, settings.expectile)
            advantage = next_values(actor_latents) - (policy.forward_of(states, actor_latents) * actor_latents).sum(1)
        target_features = mix_goals(futures, features, CURRENT_SHARE)
        terms = {
            "measure_loss": losses.sampled_measure_loss(forward, target, target_features, hits, weights),
            "orthonormality_loss": losses.orthonormality_loss(features),
        }
        # The preset has neither of these two.
        if settings.value_weight:
            onward = target if final is None else target + gamma * ends[:, None] * final
            target_returns = rewards + (onward * latents).sum(1)
            terms["value_loss"] = losses.value_loss((forward * latents).sum(2), target_returns, weights)
        if settings.smoothness_weight:
            terms["smoothness_loss"] = losses.smoothness_loss(features, policy.backward_map(next_states))
        metrics = self.descend(**terms)
        loss = self.descend_on_low_level(states, actor_latents, batch.actions, advantage)
        return metrics | {"low_level_loss": loss, "value": values.mean()}

    def sample_tasks(self, sampler: Sampler, starts: Tensor, subgoals: Tensor) -> Tensor:
        return sampler.goals(starts[: len(starts) // 2])

    def mixed_latents(self, futures: Tensor, features: Tensor, noise: Tensor) -> Tensor:
        return torch.cat([futures, on_sphere(noise[len(futures) :], self.policy.d)])

    def subgoal_scores(self, advantage: Tensor, terms: dict[str, Tensor]) -> Tensor:
        return advantage


def _same(first: Tensor, second: Tensor) -> Tensor:
    # By value, not by row: in a discrete env another row often holds the same state.
    return (first == second).reshape(len(first), -1).all(1).float()
