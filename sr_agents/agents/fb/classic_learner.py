"""Training the classic FB agent: TD on its own policy's successor measure."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sr_agents.agents.fb.classic_policy import ActionPolicy
from sr_agents.agents.fb.learner import Embedded, LatentLearner, Steps
from sr_agents.agents.fb.settings import FBSettings
from sr_agents.agents.learner import Metrics, Phase
from sr_agents.data.dataset import Dataset
from sr_agents.losses import deterministic_actor_loss, td_loss
from sr_agents.networks.optimizer import Descent

#: A value may pass its bound by this factor, or noise alone would drag down those that belong at the bound.
_SLACK = 1.2


class ActionLearner(LatentLearner):
    policy: ActionPolicy
    settings: FBSettings

    def __init__(self, policy: ActionPolicy) -> None:
        super().__init__(policy, policy.forward_map)
        self.descents["actor"] = Descent(policy.actor.parameters())

    @property
    def phases(self) -> Sequence[Phase]:
        return [Phase("measure", 1.0, self.sample_steps, self.update)]

    def default_budget(self, data: Dataset) -> int:
        return super().default_budget(data) * 3 // 4  # as many as FBPiSwitch's first stage

    def reward_features(self, features: Tensor, steps: Steps) -> Tensor:
        return torch.cat([features, self.policy.action_features(steps.transitions.actions)], 1)

    def update(self, steps: Steps) -> Metrics:
        policy, batch, d, taken = self.policy, self.embed(steps), self.policy.d, steps.transitions.actions
        policy.cloning = self.offline and self.settings.bc_weight > 0
        with torch.no_grad():
            onward = policy.onward(batch.next_states, batch.latents, self.target.network)
            target = (steps.transitions.discounts / self.excess(onward, batch))[:, None] * onward
            summed = steps.arrivals[:, None] * self.reward_features(batch.features, steps) @ policy.precision + target
            returns = (summed * batch.latents).sum(1)
        forward = policy.forward_of(policy.forward_map, batch.states, taken, batch.latents)
        # The entries for the action are plain successor features.
        action_loss = (policy.size - d) * td_loss(forward[..., d:], summed[:, d:].expand(len(forward), -1, -1))
        weights = torch.ones_like(returns)
        metrics = self.descend_on_measure(steps, batch, forward, target, returns, weights, action_loss=action_loss)
        if policy.cloning or not policy.discrete:
            loss = self.actor_loss(batch.states.detach(), taken, batch.latents)
            metrics["actor_loss"] = self.descents["actor"].step(loss)
        return metrics | {"value": returns.mean()}

    def excess(self, onward: Tensor, batch: Embedded) -> Tensor:
        """How many times each row's value exceeds what its best reward could earn, or 1.

        Errors pile up in a maximum, and could otherwise grow without end.
        """
        policy, d = self.policy, self.policy.d
        weights = batch.latents @ policy.precision
        best = (weights[:, :d] @ batch.features.T).amax(1).maximum((weights * batch.latents).sum(1))
        earnings = (onward * batch.latents).sum(1) / (best + weights[:, d:].abs().sum(1)).clamp(min=1e-6)
        return (earnings * (1 - self.settings.gamma) / _SLACK).clamp(min=1)

    def actor_loss(self, states: Tensor, taken: Tensor, latents: Tensor) -> Tensor:
        policy, settings = self.policy, self.settings
        if policy.discrete:
            return -policy.actor.log_likelihood(states, taken).mean()
        unbounded = policy.actor(torch.cat([states, latents], 1))
        values = (policy.forward_of(policy.forward_map, states, unbounded.tanh(), latents).mean(0) * latents).sum(1)
        # In units of what one step's delay costs, so that `bc_weight` means the same for every reward and `gamma`.
        step_cost = (1 - settings.gamma) * values.detach().abs().mean() + 1e-6
        return deterministic_actor_loss(unbounded, values / step_cost, taken, settings.bc_weight * policy.cloning)
