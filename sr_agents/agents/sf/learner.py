"""How `SF` trains: temporal differences on ψ, for the training reward and for randomly drawn tasks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.sf.policy import SFPolicy
from sr_agents.agents.sf.settings import SFSettings
from sr_agents.agents.sf.universal import best_actions, evaluate, rewards_of
from sr_agents.data.batches import Sampler, Transitions
from sr_agents.data.dataset import Dataset
from sr_agents.losses import deterministic_actor_loss, td_loss, universal_td_losses
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.targets import StatisticsSchedule, TargetNetwork

#: Each update trains on this many goals and this many random rewards.
_N_GOALS, _N_MIXTURES = 40, 24
#: Env steps for each update, except for the training reward with Box actions, where every step gets one.
_STEPS_PER_UPDATE = 4
_FIRST_N_STEPS, _LAST_N_STEPS, _UPDATES_PER_SHORTENING = 5, 2, 500
_TARGET_NOISE = 0.1


class SFLearner(Learner):
    def __init__(self, policy: SFPolicy, settings: SFSettings) -> None:
        super().__init__()
        self.policy, self.settings, self.features = policy, settings, policy.features
        self.actions, actor_critic = policy.blueprint.actions, policy.actor_critic
        self.train_freq = _STEPS_PER_UPDATE if self.actions.discrete else 1
        self.modules["actor_critic"] = self.critic_target = TargetNetwork(actor_critic.critic)
        self.modules["universal"] = self.universal_target = TargetNetwork(policy.universal)
        self.descents["reward"] = Descent([*actor_critic.critic.parameters(), *policy.encoder.parameters()])
        self.descents["transfer"] = Descent([*policy.universal.parameters(), *self.features.parameters()])
        if actor_critic.actor is not None:
            self.descents["actor"] = Descent(actor_critic.actor.parameters())
        self.schedule = StatisticsSchedule([*policy.encoder.whitener.buffers(False), *self.features.statistics()])

    @property
    def phases(self) -> Sequence[Phase]:
        if not self.features.rewarded:
            interval = _STEPS_PER_UPDATE // self.train_freq
            return [Phase("transfer", 1, self.sample_tasks, self.update_transfer, interval)]
        return [
            Phase("reward", 3, self.sample_returns, self.update_reward),
            Phase("transfer", 1, self.sample_tasks, self.update_transfer, self.settings.transfer_interval),
        ]

    def default_budget(self, data: Dataset) -> int:
        return 12_000 if data.rewards.any() else 3_000

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        with self.schedule.refitting(at_once=not (self.critic_target.n_updates or self.universal_target.n_updates)):
            self.policy.encoder.whitener.fit(data.states)
            self.features.fit(data)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        self.features.note_kinds(data)

    def sample_returns(self, sampler: Sampler) -> tuple[Transitions, Tensor]:
        """Transitions, and noise for the actions that follow them."""
        # Longer returns spread a reward fast, but they follow the data's actions. Only Discrete ones, online, are
        # mostly the policy's own, and less so as the buffer fills with those of its earlier selves.
        early = _FIRST_N_STEPS - int(self.critic_target.n_updates) // _UPDATES_PER_SHORTENING
        n_steps = self.settings.choose(
            "n_steps", max(early, _LAST_N_STEPS) if self.actions.discrete and not self.offline else 1
        )
        batch = sampler.transitions(sampler.indices(self.settings.batch_size), self.settings.gamma, n_steps)
        return batch, sampler.normal(*batch.actions.shape)

    def update_reward(self, sampled: tuple[Transitions, Tensor]) -> Metrics:
        """Double Q-learning (van Hasselt et al. 2016), with a delayed actor for Box actions (Fujimoto et al. 2018)."""
        (batch, noise), encoder, actor_critic = sampled, self.policy.encoder, self.policy.actor_critic
        with torch.no_grad():
            there = encoder.once_each(batch.next_observations)
            actions = actor_critic(there)
            if not self.actions.discrete:
                actions = actions.add(noise, alpha=_TARGET_NOISE).clamp(-1, 1)
            ahead = self.critic_target.network(there, actions)[:, 0]
            targets = batch.rewards / self.features.reward_scale + batch.discounts * ahead
        here = encoder.once_each(batch.observations)
        if self.actions.discrete:
            # Advantage learning (Bellemare et al. 2016): near the best value, noise would swamp the actions' gaps.
            with torch.no_grad():
                values = self.critic_target.network(here)[..., 0]
                gaps = values.amax(1) - values.gather(1, batch.actions[:, None])[:, 0]
                targets -= self.settings.gap_weight * gaps
        loss = td_loss(actor_critic.critic(here, batch.actions)[:, 0], targets)
        metrics = {"reward_loss": self._descend("reward", loss, self.critic_target)}
        if actor_critic.actor is not None and int(self.critic_target.n_updates) % 2 == 0:
            unbounded = actor_critic.actor(here := here.detach())
            values = actor_critic.critic(here, unbounded.tanh())[:, 0]
            loss = deterministic_actor_loss(unbounded, values, batch.actions, self.offline * self.settings.bc_weight)
            metrics["actor_loss"] = self.descents["actor"].step(loss)
        return metrics

    def sample_tasks(self, sampler: Sampler) -> tuple[Transitions, Tensor, Tensor]:
        """Transitions, the weights of random rewards, and for each task another reward to value its policy by."""
        features = self.features
        weights = sampler.normal(_N_MIXTURES, features.size)
        weights[:, 0] *= features.rewarded
        probes = functional.pad(functional.normalize(sampler.normal(_N_MIXTURES + _N_GOALS, features.size)), (0, 1))
        return sampler.transitions(sampler.indices(self.settings.batch_size), self.settings.gamma), weights, probes

    def update_transfer(self, sampled: tuple[Transitions, Tensor, Tensor]) -> Metrics:
        """Q-learning on every pair of a transition and a task. A random probe `ψ·w` stands for the rest of ψ."""
        (batch, mixtures, probes), features, universal = sampled, self.features, self.policy.universal
        here, there, phi, losses = features.of_batch(batch)
        with torch.no_grad():
            goals = phi[:_N_GOALS, features.learned]
            tasks = torch.cat([features.reward_tasks(mixtures), features.goal_tasks(goals)])
            weights = torch.stack([rewards_of(tasks), probes[: len(tasks)]])
            paid = (phi @ weights[..., :-1].mT).transpose(0, 1).contiguous()  # (n, 2, tasks)
            paid[:, 0, len(mixtures) :] += features.at_goals(phi[:, features.learned], goals)
            target = self.universal_target.network
            ahead = (target.of_states(there) @ target.of_tasks(tasks, weights).flatten(0, 1).T).unflatten(2, (2, -1))
            ahead = evaluate(ahead, best_actions(ahead[:, :, :1], self.actions), self.actions)
            targets = paid + batch.discounts[:, None, None] * ahead
        states, factors = universal.of_states(here), universal.of_tasks(tasks, weights).flatten(0, 1).T
        sums = (evaluate(states, batch.actions.view(len(here), -1, 1), self.actions) @ factors).view_as(targets)
        losses["mixture_loss"], losses["goal_loss"], losses["successor_loss"] = universal_td_losses(
            sums, targets, len(mixtures)
        )
        self._descend("transfer", torch.stack(list(losses.values())).sum(), self.universal_target)
        return {name: loss.detach() for name, loss in losses.items()}

    def _descend(self, name: str, loss: Tensor, target: TargetNetwork) -> Tensor:
        loss = self.descents[name].step(loss, self.settings.max_grad_norm)
        target.update(self.settings.tau, self.settings.target_update_interval)
        self.schedule.advance()
        return loss
